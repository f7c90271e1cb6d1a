"""One deployment and one database, with the applications that use them."""

import random
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import redis

from applications import Application
from cacheaside import TEXT, Cache, CacheError
from deployments import PATIENCE, TOPOLOGIES, eventually
from history import History
from judge import Verdict
from processes import user
from proxy import Proxy
from servers import HOST, until
from sql_servers import DATABASES
from worker import connect

# In a cluster, each begins on another primary.
BUFFERS = ["b", "c", "a"]
REPLICAS = user(7)
"""The user by which the proxy knows replication."""
PACE = 0.01


def deployment_of(topology, proxy):
    class Named(TOPOLOGIES[topology]):
        def add(self, *settings, **ports):
            return super().add(f"masteruser {REPLICAS}", "masterauth any", *settings, **ports)

    return Named(proxy)


class Stage(ExitStack):
    def start(self, directory, plan):
        self.rng = random.Random(plan.seed)
        self.history = History(random.Random(self.rng.random()))
        self.buffers, self.family = BUFFERS, None
        """What the writers aim at."""
        self.database = self.enter_context(DATABASES[plan.database]())
        self.database.create()
        self.proxy = Proxy()
        self.deployment = deployment = self.enter_context(deployment_of(plan.topology, self.proxy))
        deployment.start()
        self.database.wait_until_up()
        self.database.query(
            "CREATE TABLE items (id VARCHAR(40) PRIMARY KEY, n BIGINT NOT NULL CHECK (n >= 0))"
        )
        address = SimpleNamespace(
            topology=plan.topology, host=HOST, port=deployment.port, user=user(0)
        )
        self.cache = self.enter_context(
            Cache(connect(redis, address), cluster=plan.topology == "cluster", codec=TEXT, ttl=3600)
        )

        def launch(column, library, role):
            application = Application(column, library, role, directory, deployment, self.database)
            application.start()
            self.callback(application.kill)
            return application

        self.writers = [
            launch(1 + at, each, f"writer {at}") for at, each in enumerate(plan.writers)
        ]
        self.workers = [
            launch(4 + at, each, f"worker {at}") for at, each in enumerate(plan.workers)
        ]
        # The first writer never waits for a replica, and the others mostly do.
        self.waiters = [] if plan.topology == "standalone" else self.writers[1:]
        self._repeats_of_the_dead = self._checked = 0
        self._failures, self._threads = [], []
        self._halted = threading.Event()
        self.callback(self._halted.set)
        for worker in self.workers:
            worker.ask("work", *BUFFERS)

    def resume(self):
        self._halted.clear()
        self._threads = [
            threading.Thread(target=self._write, args=[writer, self.rng.random()], daemon=True)
            for writer in self.writers
        ]
        for thread in self._threads:
            thread.start()
        self.wait_for_writes()

    def _write(self, writer, seed):
        rng = random.Random(seed)
        try:
            while not self._halted.wait(0 if self.family else PACE):
                waits = writer in self.waiters and rng.random() < 0.8
                write = self.history.draw(writer.name, self.buffers, waits, self.family)
                if write.family == "cold" and not self.family:
                    with suppress(CacheError, redis.RedisError):
                        self.cache.get(f"item:{write.id}", lambda: "unsaved")
                words = write.kind, write.buffer, write.id, write.value, str(waits).lower()
                write.fate = writer.ask(*words)
                write.ended = time.monotonic()
        except Exception as error:
            self._failures.append(error)

    def wait(self, condition, what):
        def holds():
            if self._failures:
                raise self._failures[0]
            return condition() or time.sleep(0.015)

        try:
            return until(holds, PATIENCE)
        except AssertionError as error:
            error.add_note(f"waiting for {what}")
            raise

    def wait_for_each(self, writers, condition, what):
        """Until each has begun and ended such a write."""
        start, names = len(self.history.writes), {writer.name for writer in writers}

        def done():
            return {w.writer for w in self.history.writes[start:] if w.fate and condition(w)}

        self.wait(lambda: names <= done(), what)

    def wait_for_writes(self, writers=None):
        self.wait_for_each(
            writers or self.writers,
            lambda write: write.fate == "confirmed" and write.family == "cold",
            "confirmed writes",
        )

    def wait_for_saves(self):
        """Until a write from now on is saved, in each buffer that is being written to."""
        start = len(self.history.writes)

        def is_saved(buffer):
            writes = self.history.writes[start:]
            ids = {write.id for write in writes if write.family == "cold"}
            sql = "SELECT id FROM items WHERE id LIKE :cold"
            return ids & {id for [id] in self.database.query(sql, cold=f"{buffer}:cold:%")}

        for buffer in self.buffers:
            self.wait(lambda buffer=buffer: is_saved(buffer), f"a save from {buffer}")

    @contextmanager
    def aimed_at(self, buffer, family=None):
        """With a family, the writers also go as fast as they can."""
        self.buffers, self.family = [buffer], family
        try:
            yield
        finally:
            self.buffers, self.family = BUFFERS, None

    def owner(self, buffer):
        if self.deployment.topology == "cluster":
            return self.deployment.owner(self.deployment.slot(buffer))
        return self.deployment.primary

    def unsaved(self, buffer):
        [info] = eventually(lambda: [self.owner(buffer).run("CACHEASIDE.BUFINFO", buffer)])
        return dict(zip(info[::2], info[1::2], strict=True))[b"ids"] if info else 0

    def replace(self, worker):
        """With kill -9."""
        self._repeats_of_the_dead += int(worker.ask("repeats"))
        worker.kill()
        worker.start()
        worker.ask("work", *BUFFERS)

    def repeats(self):
        return self._repeats_of_the_dead + sum(int(each.ask("repeats")) for each in self.workers)

    def judge(self, patience=PATIENCE / 4):
        """Halts the writers, and lets the workers drain the buffers."""
        self.wait_for_writes()
        self._halted.set()
        for thread in self._threads:
            thread.join()
        self.wait(lambda: not any(map(self.unsaved, BUFFERS)), "empty buffers")
        items = dict(self.database.query("SELECT id, n FROM items"))
        rows = self.database.query("SELECT row_id, kind, row_value FROM cacheaside_dead_rows")
        dead = [(bytes(id).decode(), kind, bytes(value).decode()) for id, kind, value in rows]
        verdict = Verdict(self.history.writes, items, dead)
        for id in self._still_cached(items, patience):
            verdict.violations.add(("NotInvalidated", f"{id} is saved, and cached as unsaved"))
        verdict.counts["repeated_batches"] = self.repeats()
        [[verdict.counts["batches"]]] = self.database.query(
            "SELECT COUNT(*) FROM cacheaside_batches"
        )
        return verdict

    def _still_cached(self, items, patience):
        """A stale value is given out until its refresh ends, but a missed one stays for an hour."""
        writes, self._checked = self.history.writes[self._checked :], len(self.history.writes)
        ids = [write.id for write in writes if write.family == "cold" and write.id in items]
        deadline = time.monotonic() + patience
        while True:
            values = self.cache.get_many(
                ids, lambda missing: dict.fromkeys(missing, "saved"), key="item:{}".format
            )
            ids = [id for id in ids if values[id] == "unsaved"]
            if not ids or time.monotonic() > deadline:
                return ids
            time.sleep(0.05)
