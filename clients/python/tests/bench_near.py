"""The near cache, beside our remote hit and redis-py's client-side cache: one caller, loopback.

Short rounds of the things compared alternate, so that a busy machine slows all alike, and each
figure is the median round. The argument, if any, is a folder with an earlier client to compare.
"""

import asyncio
import importlib.util
import json
import sys
from contextlib import ExitStack, suppress
from time import perf_counter

import redis
from pydantic import BaseModel
from redis.backoff import NoBackoff
from redis.cache import CacheConfig
from redis.retry import Retry

import cacheaside
from cacheaside import JSON, TEXT, AsyncCache, Cache, Codec
from servers import HOST, Proxy, Server, until
from support import copied, from_copies, near_info, never
from timing import CALLS, SECONDS, awaited, micros, table, timed

WRITES = 1000
SILENCE = 3.0


class Item(BaseModel):
    id: int
    name: str
    price: float
    note: str


class Order(BaseModel):
    items: list[Item]


class FrozenItem(Item, frozen=True):
    pass


class FrozenOrder(BaseModel, frozen=True):
    items: tuple[FrozenItem, ...]


def values():
    """Each with its codec, and what redis-py's caller must do to get it from the bytes."""
    for size, count in ("200 B", 1), ("20 KB", 100):
        items = [{"id": n, "name": "Tea", "price": 3.5, "note": "v" * 145} for n in range(count)]
        yield "text", size, "v" * 200 * count, TEXT, bytes.decode
        yield "JSON", size, {"items": items}, JSON, json.loads
        for name, kind in ("model", Order), ("frozen model", FrozenOrder):
            yield name, size, kind(items=items), Codec.of(kind), kind.model_validate_json


def tracking(server, **settings):
    return redis.Redis(HOST, server.port, protocol=3, cache_config=CacheConfig(), **settings)


def calls_of(cache, key, codec, near):
    """A plain read and a decorated function's."""

    @cache.cached(key[:-1] + "{number}", codec=codec, near=near)
    def function(number):
        never()

    return lambda: cache.get(key, never, codec=codec, near=near), lambda: function(7)


def hits(server, runner):
    ours, theirs = [], []
    with Cache(server.url) as cache, tracking(server) as peer:
        async_cache = AsyncCache(server.url)
        for name, size, value, codec, decode in values():
            key = f"{name}{size}:7".replace(" ", "")
            copied(cache, key, value, codec=codec)
            peer.set(f"plain:{key}", codec.encode(value))
            local = timed(lambda key=key, decode=decode: decode(peer.get(f"plain:{key}")))
            small = size == "200 B"
            goal = {"text": "at least 15x", "JSON": "at least 5x"}.get(name, "") if small else ""
            for flavour, each, time in (
                ("sync", cache, timed),
                ("asyncio", async_cache, lambda call: awaited(runner, call)),
            ):
                near = map(time, calls_of(each, key, codec, True))
                remote = map(time, calls_of(each, key, codec, False))
                for how, *runs in zip(("", ", decorator"), near, remote, strict=True):
                    from_copies(each, runs[0], len(CALLS))
                    mine, far, other = micros(*runs, local)
                    what = f"Python near hit, {size} {name}, {flavour}{how}"
                    ours.append((what, f"{mine:.2f}", f"{far:.1f}", f"{far / mine:.1f}x", goal))
                    # redis-py has no such cache for asyncio.
                    if flavour == "sync":
                        aim = "at least 10x" if small and name == "text" else goal
                        figures = f"{mine:.2f}", f"{other:.1f}", f"{other / mine:.1f}x"
                        theirs.append((f"{what}, against redis-py", *figures, aim))
        runner.run(async_cache.aclose())
    table(("read", "near hit µs", "remote hit µs", "sooner", "goal"), ours)
    table(("read", "near hit µs", "redis-py's local hit µs", "sooner", "goal"), theirs)


def staleness(server):
    """Each reader holds a copy when another client, in this process, changes the value."""
    with ExitStack() as stack:
        proxy = stack.enter_context(Proxy(server))
        writer = stack.enter_context(Cache(server.url))
        source = [0]

        def ours(target):
            cache = stack.enter_context(Cache(target.url, near=True))

            def read():
                return cache.get("counter", lambda: source[0])

            return read, lambda: from_copies(cache, read), lambda: writer.invalidate("counter")

        def theirs(target):
            peer = stack.enter_context(
                tracking(target, socket_timeout=1, retry=Retry(NoBackoff(), 0))
            )

            def read():
                return int(peer.get("plain:counter") or 0)

            def write():
                server.admin.set("plain:counter", source[0])

            return read, lambda: until(lambda: read() == source[0]), write

        rows = []
        for name, client in ("cacheaside", ours), ("redis-py's client-side cache", theirs):
            read, hold, write = client(server)
            write()
            stale = 0
            for _ in range(WRITES):
                hold()
                source[0] += 1
                write()
                stale += read() != source[0]

            read, hold, write = client(proxy)
            hold()
            proxy.hold()
            source[0] += 1
            write()
            began = perf_counter()
            silent, old_for = 0, 0.0
            while perf_counter() < began + SILENCE:
                with suppress(redis.RedisError):
                    if read() != source[0]:
                        silent, old_for = silent + 1, perf_counter() - began
            proxy.release()
            rows.append((name, stale, silent, f"{old_for:.1f}"))
    header = f"stale reads right after {WRITES:,} writes", f"in {SILENCE:g} s of silence"
    table(("Python local cache", *header, "seconds until the last"), rows)


def costs(server, runner, folder):
    """What those pay who keep no copies."""
    spec = importlib.util.spec_from_file_location("earlier", f"{folder}/__init__.py")
    earlier = sys.modules["earlier"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(earlier)
    until(lambda: near_info(server, "watchers") == 0)
    server.admin.execute_command("CACHEASIDE.SET", "entry", f'"{"v" * 198}"', "FORCE")
    rows = []
    for flavour, kind, time in (
        ("sync", "Cache", timed),
        ("asyncio", "AsyncCache", lambda call: awaited(runner, call)),
    ):
        caches = [getattr(package, kind)(server.url) for package in (cacheaside, earlier)]
        for name, call, goal in (
            ("remote hit", lambda cache: cache.get("entry", never), "at most 1.05x"),
            ("invalidate", lambda cache: cache.invalidate("other"), "at most 1.3x"),
            ("purge", lambda cache: cache.purge(tags="other"), "at most 1.3x"),
        ):
            runs = [time(lambda call=call, cache=cache: call(cache)) for cache in caches]
            now, before = micros(*runs, seconds=3 * SECONDS)
            what = f"Python {name} with no watcher, {flavour}"
            rows.append((what, f"{now:.1f}", f"{before:.1f}", f"{now / before:.2f}x", goal))
    table(("call", "µs", "µs before", "ratio", "goal"), rows)


with Server() as server, asyncio.Runner() as runner:
    hits(server, runner)
    staleness(server)
    for folder in sys.argv[1:]:
        costs(server, runner, folder)
