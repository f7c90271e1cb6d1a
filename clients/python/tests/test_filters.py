import asyncio
import json
import sqlite3
import threading
import time
import weakref
from collections import Counter
from functools import partial

import pytest
import redis
from sqlalchemy import create_engine, text
from sqlalchemy.orm import Session

from cacheaside import AsyncCache, Cache, CacheError, _filters
from servers import Cluster, until
from support import Asyncio, Loader, Threads, answering, filters, never

SIZE = {"capacity": 10_000, "ttl": 600, "error_rate": 1e-9}


def test_a_filter_keeps_unknown_keys_from_the_source(cache, server, key):
    def scan():
        server.admin.execute_command("CACHEASIDE.INVALIDATE", f"{key}:inserted")
        yield from (f"{key}:{n}" for n in range(7500))

    assert cache.build_filter(key, scan, capacity=10_000, ttl=60, error_rate=1e-6) == 7500
    for n in range(20):
        assert cache.get(f"{key}:absent{n}", never) is None
    for name in ("0", "4999", "5000", "7499", "inserted"):
        assert cache.get(f"{key}:{name}", lambda: "row") == "row"
    cache.drop_filter(key)
    for n in range(20):
        assert cache.get(f"{key}:absent{n}", lambda: "row") == "row"


def test_a_half_built_filter_hides_nothing(flavour, standalone, key):
    cache = flavour.connect(standalone)

    def scan():
        yield from (f"{key}:{n}" for n in range(6000))
        raise OSError("connection lost")

    with pytest.raises(OSError, match="connection lost"):
        cache.build_filter(key, scan, capacity=10_000, ttl=60)
    with pytest.raises(TypeError, match="function"):
        cache.build_filter(key, [f"{key}:1"], capacity=10, ttl=60)
    assert cache.get(f"{key}:7000", lambda: "row") == "row"


@pytest.mark.parametrize("fault", ["scan", "encoding", "add", "commit"])
def test_a_failed_build_is_aborted(flavour, own_server, fault):
    def scan():
        yield from (f"user:{n}" for n in range(6000))
        assert len(filters(own_server)) == 1
        if fault == "scan":
            raise OSError("connection lost")
        yield {"encoding": None, "add": "outside the prefix", "commit": "user:last"}[fault]

    expected = {"scan": OSError, "encoding": TypeError}.get(fault, redis.ResponseError)
    ttl = 10**15 if fault == "commit" else 60
    with pytest.raises(expected):
        flavour.connect(own_server).build_filter("user:", scan, capacity=10_000, ttl=ttl)
    assert filters(own_server) == []


def test_an_interrupted_build_is_aborted(own_server):
    scan = Loader(KeyboardInterrupt())
    with Cache.from_url(own_server.url, timeout=10) as cache, pytest.raises(KeyboardInterrupt):
        cache.build_filter("user:", scan, capacity=10, ttl=60)
    assert filters(own_server) == []


def test_a_failed_abort_does_not_hide_the_scans_error(flavour, own_server):
    def scan():
        own_server.stop()
        raise OSError("connection lost")

    with pytest.raises(OSError, match="connection lost") as caught:
        flavour.connect(own_server).build_filter("user:", scan, capacity=10, ttl=60)
    assert "not aborted" in caught.value.__notes__[0]


def test_a_build_that_is_lost_or_has_no_room_raises_the_servers_code(flavour, own_server):
    cache = flavour.connect(own_server)

    def scan():
        own_server.admin.execute_command("CACHEASIDE.FILTER", "DROP", "user:")
        return ["user:1"]

    with pytest.raises(redis.ResponseError, match=r"^NOBUILD "):
        cache.build_filter("user:", scan, capacity=10, ttl=60)
    with pytest.raises(redis.ResponseError, match=r"^FILTERFULL "):
        cache.build_filter("user:", never, capacity=2_000_000_000, ttl=60)


def protected(server, prefix, unlike=()):
    """Waits until every primary has a filter that is none of those, and returns them."""

    def ids():
        found = {answering(node, prefix) for node in server.nodes}
        return found.isdisjoint({None, *unlike}) and found

    return until(ids)


def test_a_scan_in_an_older_transaction_is_refused(standalone, key):
    with Cache(standalone.url, timeout=10) as cache, Session(create_engine("sqlite://")) as db:

        def scan():
            return [f"{key}:{n}" for n in db.scalars(text("SELECT 1"))]

        assert cache.build_filter(key, scan, **SIZE) == 1
        [built] = protected(standalone, key)
        with pytest.raises(CacheError, match="began before the build"):
            cache.build_filter(key, scan, **SIZE)
        assert answering(standalone, key) == built


def test_a_keeper_refuses_a_scan_that_keeps_its_transaction_open(standalone, key, caplog):
    engine = create_engine("sqlite://", connect_args={"check_same_thread": False})
    with Session(engine) as db, Cache(standalone.url, timeout=10) as cache:
        cache.keep_filter(key, lambda: [key + db.scalar(text("SELECT '1'"))], **SIZE)
        protected(standalone, key)
        cache.drop_filter(key)
        until(lambda: "began before the build" in caplog.text)
        assert not answering(standalone, key)


def test_a_keeper_refuses_a_scan_that_is_used_up(standalone, key, caplog):
    keys = (f"{key}:{n}" for n in range(3))
    with Cache(standalone.url, timeout=10) as cache:
        cache.keep_filter(key, lambda: keys, **SIZE)
        protected(standalone, key)
        cache.drop_filter(key)
        until(lambda: "what it had before" in caplog.text)
        assert cache.get(f"{key}:1", lambda: "row") == "row"


@pytest.mark.parametrize("lazy", [lambda keys: (key for key in keys), iter])
def test_a_later_build_refuses_a_scan_that_is_used_up(flavour, standalone, key, lazy):
    keys = lazy([f"{key}:1"])
    cache, scan = flavour.connect(standalone), flavour.function(lambda: keys)
    assert cache.build_filter(key, scan, **SIZE) == 1
    with pytest.raises(CacheError, match="what it had before"):
        cache.build_filter(key, scan, **SIZE)
    assert cache.get(f"{key}:1", lambda: "row") == "row"


def test_a_build_keeps_nothing_of_its_scan_and_takes_an_empty_one(standalone, key):
    rows, cursors = [f"{key}:1"], weakref.WeakSet()

    def scan():
        cursors.add(cursor := (row for row in rows))
        return map(str, cursor)

    with Cache(standalone.url, timeout=10) as cache:
        assert cache.build_filter(key, scan, **SIZE) == 1
        rows.clear()
        assert cache.build_filter(key, scan, **SIZE) == 0
    assert not cursors


def cursor_of(keys):
    db = sqlite3.connect(":memory:", check_same_thread=False)
    db.row_factory = lambda cursor, row: row[0]
    return db.execute("SELECT value FROM json_each(?)", [json.dumps(keys)])


class Slotted:
    __slots__ = ("cursor",)

    def __init__(self, keys):
        self.cursor = iter(keys)

    def __iter__(self):
        return self.cursor


@pytest.mark.parametrize("lazy", [cursor_of, iter, partial(map, lambda key: key), Slotted])
def test_a_later_build_refuses_a_scan_that_is_partly_used(flavour, standalone, key, lazy):
    keys = lazy([f"{key}:1", None, f"{key}:2"])
    cache, scan = flavour.connect(standalone), flavour.function(lambda: keys)
    with pytest.raises(TypeError):
        cache.build_filter(key, scan, **SIZE)
    for _ in range(2):
        with pytest.raises(CacheError, match="what it had before"):
            cache.build_filter(key, scan, **SIZE)
    assert cache.get(f"{key}:1", lambda: "row") == "row"


def test_a_build_refuses_what_is_left_of_a_lost_builds_scan(own_server):
    def named(n):
        if n == 1:
            own_server.admin.execute_command("CACHEASIDE.FILTER", "DROP", "user:")
        return f"user:{n}"

    keys = map(named, range(7000))
    with Cache(own_server.url, timeout=10) as cache:
        with pytest.raises(redis.ResponseError, match=r"^NOBUILD "):
            cache.build_filter("user:", lambda: keys, **SIZE)
        with pytest.raises(CacheError, match="what it had before"):
            cache.build_filter("user:", lambda: keys, **SIZE)
    assert filters(own_server) == []


def test_a_later_build_refuses_a_query_that_remembers_its_rows(flavour, standalone, key):
    class Query:
        def __iter__(self):
            return iter([f"{key}:1"])

    query, cache = Query(), flavour.connect(standalone)
    assert cache.build_filter(key, lambda: query, **SIZE) == 1
    with pytest.raises(CacheError, match="what it had before"):
        cache.build_filter(key, lambda: query, **SIZE)


def test_a_later_build_refuses_a_task_that_has_ended(standalone, key):
    async def build_twice():
        task = asyncio.create_task(asyncio.sleep(0, [f"{key}:1"]))
        async with AsyncCache(standalone.url, timeout=10) as cache:
            assert await cache.build_filter(key, lambda: task, **SIZE) == 1
            with pytest.raises(CacheError, match="what it had before"):
                await cache.build_filter(key, lambda: task, **SIZE)

    asyncio.run(build_twice())


def test_a_later_build_refuses_an_iterator_that_goes_on_after_its_end(standalone, key):
    rows = [f"{key}:1"]

    class Pager:
        def __iter__(self):
            return self

        def __next__(self):
            if rows:
                return rows.pop()
            raise StopIteration

    with Cache(standalone.url, timeout=10) as cache:
        pager = Pager()
        assert cache.build_filter(key, lambda: pager, **SIZE) == 1
        rows.append(f"{key}:2")
        with pytest.raises(CacheError, match="what it had before"):
            cache.build_filter(key, lambda: pager, **SIZE)


@pytest.mark.parametrize("lazy", [lambda keys: (key for key in keys), iter])
def test_two_builds_at_once_do_not_share_an_iterator(standalone, key, lazy):
    keys = lazy([f"{key}:{n}" for n in range(20_000)])

    async def build_both():
        async with AsyncCache(standalone.url, timeout=10) as cache:
            builds = [cache.build_filter(each, lambda: keys, **SIZE) for each in (key, f"{key}:")]
            return await asyncio.gather(*builds, return_exceptions=True)

    results = asyncio.run(build_both())
    results.remove(20_000)
    assert "what it had before" in str(results[0])


def test_a_query_may_be_awaited_for_itself(standalone, key):
    class Query:
        def __await__(self):
            yield
            return self

        def __iter__(self):
            yield f"{key}:1"

    with Asyncio() as flavour:
        assert flavour.connect(standalone).build_filter(key, Query, **SIZE) == 1


@pytest.mark.parametrize("lazy", [cursor_of, iter, Slotted])
def test_a_scan_that_queries_afresh_will_do_after_a_failure(flavour, standalone, key, lazy):
    cache, rows = flavour.connect(standalone), [None]
    scan = flavour.function(lambda: lazy(rows))
    with pytest.raises(TypeError):
        cache.build_filter(key, scan, **SIZE)
    rows[:] = f"{key}:1", f"{key}:2"
    assert [cache.build_filter(key, scan, **SIZE) for _ in range(2)] == [2, 2]


def test_a_build_that_fails_has_closed_its_scan(flavour, standalone, key):
    closed = []

    def scan():
        try:
            yield None
        finally:
            closed.append(True)

    async def scan_async():
        try:
            yield None
        finally:
            await asyncio.sleep(0.05)
            closed.append(True)

    cache = flavour.connect(standalone)
    with pytest.raises(TypeError):
        cache.build_filter(key, scan_async if isinstance(flavour, Asyncio) else scan, **SIZE)
    assert closed


@pytest.mark.parametrize("mistake", [{"capacity": 0}, {"capacity": 1e6}, {"error_rate": 1}])
def test_a_keeper_that_could_never_build_is_refused(standalone, key, mistake):
    with Cache(standalone.url) as cache, pytest.raises(ValueError, match=next(iter(mistake))):
        cache.keep_filter(key, list, **SIZE | mistake)


def test_a_fleet_scans_once_for_each_filter_that_is_lost(server, key):
    scan = Loader([f"{key}:{n}" for n in range(50)])
    with Threads() as threads, Asyncio() as asyncio:
        caches = [each.connect(server) for each in (threads, asyncio) * 2]
        keepers = [cache.keep_filter(key, scan, **SIZE) for cache in caches]
        first = protected(server, key)
        server.nodes[-1].admin.execute_command("CACHEASIDE.FILTER", "DROP", key)
        protected(server, key, unlike=first)
        for keeper in keepers:
            keeper.stop()
        assert len(scan.calls) == sum(cache.stats.filter_builds for cache in caches) == 2
        for n in range(50):
            assert caches[0].get(f"{key}:{n}", lambda: "row") == "row"
            assert caches[1].get(f"{key}:absent{n}", never) is None


def test_a_kept_filter_is_rebuilt_before_its_ttl_and_after_a_restart(own_server):
    with Threads() as threads, Asyncio() as asyncio:
        for prefix, flavour in ("a:", threads), ("b:", asyncio):
            flavour.connect(own_server).keep_filter(prefix, list, capacity=10, ttl=1)
        for prefix, first in [(prefix, protected(own_server, prefix)) for prefix in ("a:", "b:")]:
            protected(own_server, prefix, unlike=first)
        own_server.stop()
        own_server.start()
        assert protected(own_server, "a:") and protected(own_server, "b:")


def test_a_keeper_backs_off_after_a_failed_scan(standalone, key, caplog):
    times = []

    def scan():
        times.append(time.monotonic())
        if len(times) < 3:
            raise OSError("the database is down")
        return []

    with Cache(standalone.url, timeout=10) as cache:
        cache.keep_filter(key, scan, **SIZE)
        protected(standalone, key)
        assert cache.stats.filter_failures == 2
    assert times[1] - times[0] >= 0.75 and times[2] - times[1] >= 1
    assert "the database is down" in caplog.text


def test_a_keeper_outlives_a_scan_that_exits(flavour, standalone, key, caplog):
    cache, scan = flavour.connect(standalone), Loader(SystemExit())
    cache.keep_filter(key, scan, **SIZE)
    until(lambda: f"{key!r} failed: SystemExit" in caplog.text and cache.stats.filter_failures)
    scan.result = []
    protected(standalone, key)


def test_each_keeper_says_what_is_wrong(standalone, key, caplog, monkeypatch):
    monkeypatch.setattr(_filters, "_HEARTBEAT", 0.01)
    monkeypatch.setattr(_filters, "_HUNG_AFTER", 0)

    def hung():
        until(lambda: f"'{key}d' hangs" in caplog.text)
        return []

    with Cache(standalone.url, timeout=10) as cache:
        cache.keep_filter(f"{key}a", list, capacity=2_000_000_000, ttl=60)
        cache.keep_filter(f"{key}b", lambda: 1 / 0, **SIZE)
        cache.keep_filter(f"{key}c", lambda: [f"{key}c1", f"{key}c2"], capacity=1, ttl=60)
        cache.keep_filter(f"{key}d", hung, **SIZE)
        said = "FILTERFULL ", "1 / 0", "past its capacity", f"'{key}d' hangs", "gave no keys"
        until(lambda: all(each in caplog.text for each in said))


def test_a_slow_query_is_not_taken_for_an_abandoned_build(own_server, monkeypatch):
    monkeypatch.setattr(_filters, "_HEARTBEAT", 0.01)

    def scan():
        until(lambda: "cmdstat_cacheaside.filter|add" in map(str.lower, stats()))
        return []

    def stats():
        return own_server.admin.info("commandstats")

    with Cache(own_server.url, timeout=10) as cache:
        assert cache.build_filter("user:", scan, **SIZE) == 0


def test_closing_the_cache_gives_up_a_keepers_build(flavour, own_server):
    scanning = threading.Event()

    def endless():
        while True:
            scanning.set()
            time.sleep(0.05)
            yield "user:1"

    async def endless_async():
        for key in endless():
            await asyncio.sleep(0)
            yield key

    cache = flavour.connect(own_server)
    cache.keep_filter("user:", endless_async if isinstance(flavour, Asyncio) else endless, **SIZE)
    assert scanning.wait(20)
    cache.close()
    assert filters(own_server) == []


def test_a_primary_that_is_down_leaves_the_others_their_filters():
    with Cluster(size=2) as cluster, Threads() as threads, Asyncio() as asyncio:
        caches = {"a:": threads.connect(cluster), "b:": asyncio.connect(cluster)}
        dead, alive = sorted(cluster.nodes, key=lambda node: node.port)
        scans = Counter()

        def scan(prefix):
            scans[prefix] += 1
            dead.stop()
            return [f"{prefix}1"]

        for cache in caches.values():
            cache.drop_filter("a:")
        for prefix, cache in caches.items():
            with pytest.raises(redis.ConnectionError) as caught:
                cache.build_filter(prefix, lambda prefix=prefix: scan(prefix), **SIZE)
            assert "other primaries have" in caught.value.__notes__[-1]
            assert answering(alive, prefix)
            alive.admin.execute_command("CACHEASIDE.FILTER", "DROP", prefix)
            cache.keep_filter(prefix, lambda prefix=prefix: scan(prefix), **SIZE)
        for prefix, cache in caches.items():
            until(lambda cache=cache: cache.stats.filter_failures >= 2)
            assert answering(alive, prefix) and scans[prefix] == 2
