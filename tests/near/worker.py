"""A Python application, blocking or asyncio, that reads and writes until its stdin closes.

It reports each read that is below its floor, and each error that it should not get.
java/src/near/Worker.java is its twin.
"""

import argparse
import asyncio
import faulthandler
import inspect
import os
import random
import signal
import sys
import threading
import time
import traceback
from contextlib import asynccontextmanager
from functools import partial

import redis
import redis.asyncio

from board import COUNTERS, FAMILIES, HARNESS, Board, key, prefix
from cacheaside import TEXT, AsyncCache, Cache, InvalidationError, Loaded, Unavailable

ROWS = FAMILIES["row"]
HOLD = 2


async def resolve(result):
    return await result if inspect.isawaitable(result) else result


def tag(id):
    return f"row-{id}"


def version_of(value):
    return int(value.partition(":")[2])


class Threads:
    """Runs the worker's coroutines on threads. They never suspend."""

    module, client = redis, Cache

    @staticmethod
    def loader(load):
        def run(*arguments):
            try:
                load(*arguments).send(None)
            except StopIteration as end:
                return end.value

        return run

    @staticmethod
    async def sleep(seconds):
        time.sleep(seconds)

    @staticmethod
    @asynccontextmanager
    async def entered(block):
        with block:
            yield

    def run(self, jobs):
        for job in jobs:
            threading.Thread(target=self.loader(job)).start()


class Tasks:
    module, client = redis.asyncio, AsyncCache
    sleep = staticmethod(asyncio.sleep)
    loader = entered = staticmethod(lambda same: same)

    @staticmethod
    def run(jobs):
        async def together():
            await asyncio.gather(*(job() for job in jobs))

        threading.Thread(target=asyncio.run, args=[together()]).start()


def connect(module, options):
    user = {"username": options.user, "password": options.user}
    if options.topology == "sentinel":
        return module.Sentinel([(options.host, options.port)]).master_for("main", **user)
    if options.topology == "cluster":
        return f"redis://{options.user}:{options.user}@{options.host}:{options.port}"
    return module.Redis(host=options.host, port=options.port, **user)


class Worker:
    def __init__(self, options):
        self.runtime = Tasks() if options.library == "asyncio" else Threads()
        self.near = options.near == "true"
        self.board = Board(options.board, options.column)
        self.reports = os.open(options.reports, os.O_WRONLY | os.O_APPEND)
        self.seeds = random.Random(options.seed)
        self.cache = self.runtime.client(
            connect(self.runtime.module, options),
            cluster=options.topology == "cluster",
            near=self.near,
            codec=TEXT,
        )
        self.lock = threading.Lock()
        self.begun = self.ended = 0
        self.counted = dict.fromkeys(COUNTERS, 0)
        self.order = self.board["order"][HARNESS]

    def start(self):
        self.board.add("starts")
        # Each has its own thread, so that one that waits for Redis keeps no other from its copies.
        steps = [(self.write, 0.1), (self.count, 0.1)]
        if self.near:
            steps += [
                (self.read_row, 0.004),
                (self.read_derived, 0.015),
                (partial(self.read_any, ["lag"]), 0.02),
                (partial(self.read_any, ["bare", "quiet"]), 0.015),
            ]
        self.runtime.run([partial(self.repeat, *step, self.seeds.random()) for step in steps])

    async def repeat(self, step, pause, seed):
        rng = random.Random(seed)
        while True:
            try:
                await step(rng)
            except (Unavailable, InvalidationError):
                pass
            except Exception as error:
                traceback.print_exc()
                self.report(f"error {error!r}")
            await self.runtime.sleep(rng.uniform(0, 2 * pause))

    def report(self, line):
        os.write(self.reports, f"{line}\n".encode())

    async def count(self, _):
        stats = self.cache.stats
        for name in COUNTERS:
            self.board.add(name, getattr(stats, name) - self.counted[name])
            self.counted[name] = getattr(stats, name)

    def recent_row(self, rng):
        """Mostly one that has just been written, as that is when a copy would be old."""
        if self.board["focused"][HARNESS]:
            return self.board["order row"][HARNESS]
        return rng.choice(self.board["latest"][:6]) if rng.random() < 0.7 else rng.randrange(ROWS)

    async def read_row(self, rng):
        id = self.recent_row(rng)
        if rng.random() < 0.9 or self.board["focused"][HARNESS]:
            await self.judge("row", [id], partial(self.get, "row", id))
        else:
            ids = [id, (id + 1) % ROWS]
            await self.judge("row", ids, partial(self.get_rows, ids))

    async def read_derived(self, rng):
        # With no copy of the derived value, its loader can run while the row's copy is still there.
        id, near = self.recent_row(rng), rng.random() < 0.7
        await self.judge("derived", [id], partial(self.get, "derived", id, near=near))

    async def read_any(self, families, rng):
        family = rng.choice(families)
        id = rng.randrange(FAMILIES[family])
        await self.judge(family, [id], partial(self.get, family, id))

    async def judge(self, family, ids, read):
        floors = {id: self.board.floor(family, id) for id in ids}
        with self.lock:
            ended, self.begun = self.ended, self.begun + 1
        hits = self.cache.stats.near_hits
        try:
            values = await read()
            hits = self.cache.stats.near_hits - hits
        finally:
            with self.lock:
                alone, self.ended = self.begun == ended + 1, self.ended + 1
        # The counter is the whole process's.
        origin = "remote" if hits == 0 else "copy" if alone else "either"
        self.board.add(f"reads {family}")
        self.board.add(f"copies {family}", origin == "copy")
        for id, floor in floors.items():
            assert values[id].startswith(f"{id}:"), f"{key(family, id)} has {values[id]}"
            if (version := version_of(values[id])) < floor:
                self.report(f"old {family} {id} {version} {floor} {origin}")

    async def get(self, family, id, **options):
        loader = self.runtime.loader(partial(self.load, family, id))
        return {id: await resolve(self.cache.get(key(family, id), loader, **options))}

    async def get_rows(self, ids):
        async def load(missing):
            return {id: await self.load("row", id) for id in missing}

        loader = self.runtime.loader(load)
        return await resolve(self.cache.get_many(ids, loader, key=partial(key, "row")))

    async def load(self, family, id):
        if family == "derived":
            value = (await self.get("row", id))[id]
        else:
            value = f"{id}:{self.board.version(family, id)}"
        return Loaded(value, tags=[tag(id)] if family in ("row", "derived") else [])

    async def write(self, rng):
        board = self.board
        board.set("writing", 1)
        try:
            while board["halted"][HARNESS]:
                board.set("writing", 0)
                await self.runtime.sleep(0.005)
                board.set("writing", 1)
            id = rng.randrange(ROWS)
            way = rng.choice(["invalidate", "soft", "writing", "hold", "tag", "soft tag", "prefix"])
            if self.order != (order := board["order"][HARNESS]):
                self.order, id = order, board["order row"][HARNESS]
                way = "tag" if board["order purge"][HARNESS] else "invalidate"
            version = await self.change(id, way, rng)
        finally:
            board.set("writing", 0)
        board.raise_floor("row", id, version)
        if way.endswith("tag"):
            board.raise_floor("derived", id, version)
        board.set("latest", id)
        board.add("writes")

    async def change(self, id, way, rng):
        cache, name = self.cache, key("row", id)
        if way == "writing":
            async with self.runtime.entered(cache.writing(name, hold=HOLD)):
                return self.board.change("row", id)
        version = self.board.change("row", id)
        if way == "hold":
            await resolve(cache.hold(name, time=0.02))
        elif way == "prefix":
            await resolve(cache.purge(prefixes=name if rng.random() < 0.8 else prefix("row")))
        elif way.endswith("tag"):
            await resolve(cache.purge(tags=tag(id), soft=way == "soft tag"))
        else:
            # In a cluster, the other key is in another slot.
            others = [key("row", rng.randrange(ROWS)) for _ in range(rng.randrange(2))]
            await resolve(cache.invalidate(*others, name, soft=way == "soft"))
        return version


if __name__ == "__main__":
    faulthandler.register(signal.SIGQUIT)
    parser = argparse.ArgumentParser()
    for name in "board", "reports", "library", "near", "topology", "host", "user":
        parser.add_argument(f"--{name}")
    for name in "column", "port", "seed":
        parser.add_argument(f"--{name}", type=int)
    Worker(parser.parse_args()).start()
    sys.stdin.read()
    os._exit(0)
