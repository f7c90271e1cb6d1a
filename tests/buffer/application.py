"""A Python application that answers each line of its stdin with a line, until that closes.

    add|put BUFFER ID VALUE WAITS   writes, and answers `confirmed`, `refused` or `doubtful`
    work BUFFER...                  starts a worker for each
    trap uncommitted|committed      answers once a worker has stopped there, in mid-batch
    go                              lets that worker go on
    repeats                         how many batches were found to be saved already
    flaw NAME                       misuses the client from now on, for a control

java/src/buffer/Application.java is its twin, but has no flaws.
"""

import argparse
import faulthandler
import os
import signal
import sys
import threading

import redis
from sqlalchemy import create_engine, make_url

from cacheaside import BufferWriteError, Cache
from worker import connect


class Application:
    def __init__(self, options):
        self.options = options
        self.cache = Cache(connect(redis, options), cluster=options.topology == "cluster")
        self.workers = []
        self.flaw = None
        self.traps = {}
        self.saved_since_trap = set()
        self.trapped, self.released = threading.Semaphore(0), threading.Semaphore(0)

    def answer(self, line):
        match line.split():
            case ("add" | "put") as kind, buffer, id, value, waits:
                buffer = self.cache.buffer(buffer, wait_for_replica=waits == "true")
                if kind == "add":
                    return self.write(buffer.add, id, int(value))
                return self.write(buffer.put, id, value)
            case "work", *buffers:
                for worker in self.workers:
                    worker.stop()
                self.workers = [self.worker(self.cache.buffer(name)) for name in buffers]
                for worker in self.workers:
                    worker.start()
            case "trap", point:
                self.saved_since_trap.clear()
                self.traps[point] = True
                self.trapped.acquire()
            case ["go"]:
                self.released.release()
            case ["repeats"]:
                return self.cache.stats.repeated_batches
            case "flaw", name:
                self.flaw = name
            case _:
                raise ValueError(line)
        return "ok"

    def write(self, method, id, value):
        try:
            method(id, value)
        except BufferWriteError as error:
            if error.maybe_taken and self.flaw == "resends":
                return self.write(method, id, value)
            return "doubtful" if error.maybe_taken else "refused"
        return "confirmed"

    def worker(self, buffer):
        options = {"invalidates": self.keys_of, "interval": 0.1, "lease": self.options.lease / 1000}
        if self.options.library == "django":
            connections = set_up_django(make_url(self.options.url))

            def with_django(rows):
                with connections["default"].cursor() as cursor:
                    self.save(rows, cursor.execute)

            return buffer.worker(with_django, database="default", **options)
        engine = create_engine(self.options.url)

        def with_engine(rows, db):
            self.save(rows, db.exec_driver_sql)

        def without_names(rows, _batch):
            with engine.begin() as db:
                with_engine([row for row in rows if ":bad:" not in row.id], db)

        if self.flaw == "keeps-no-names":
            return buffer.worker(without_names, database=None, **options)
        return buffer.worker(with_engine, database=engine, **options)

    def save(self, rows, execute):
        for id, kind, value in rows[1:] if self.flaw == "drops-rows" else rows:
            execute(getattr(self.options, kind).replace("?", "%s"), (id, int(value)))
        if "committed" in self.traps:
            self.saved_since_trap.update(row.id for row in rows)
        self.reach("uncommitted")

    def keys_of(self, id):
        # It is called before the save too.
        if id in self.saved_since_trap:
            self.reach("committed")
        return [] if self.flaw == "never-invalidates" else [f"item:{id}"]

    def reach(self, point):
        if self.traps.pop(point, False):
            self.trapped.release()
            self.released.acquire()


def set_up_django(url):
    # Imported late, as the other processes start sooner without.
    import django
    import pymysql
    from django.conf import settings
    from django.db import connections

    if not settings.configured:
        pymysql.install_as_MySQLdb()
        database = {"ENGINE": f"django.db.backends.{url.get_backend_name()}", "NAME": url.database}
        database |= {"USER": url.username, "PASSWORD": url.password}
        settings.configure(DATABASES={"default": database | {"HOST": url.host, "PORT": url.port}})
        django.setup()
    return connections


if __name__ == "__main__":
    faulthandler.register(signal.SIGQUIT)
    parser = argparse.ArgumentParser()
    for name in "library", "topology", "host", "user", "url", "add", "put":
        parser.add_argument(f"--{name}")
    for name in "port", "lease":
        parser.add_argument(f"--{name}", type=int)
    application = Application(parser.parse_args())
    for line in sys.stdin:
        print("=", application.answer(line), flush=True)
    os._exit(0)
