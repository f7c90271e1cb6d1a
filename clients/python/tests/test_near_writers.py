"""Every writer waits for near caches, whether it keeps copies or not."""

import asyncio
import gc
import threading
import time
from contextlib import suppress

import pytest
import redis
from redis.crc import key_slot

from cacheaside import AsyncCache, Cache, InvalidationError, transaction
from cacheaside._connections import Connections
from cacheaside._servers import Servers
from cacheaside._syncs import SYNC, Unsynced
from servers import Proxy, until
from support import FrozenWatcher, Threads, calls, copied, near_info, peek, start


def put(cache, key):
    with cache.writing() as write:
        write.set(key, "new", version=1)


def around(cache, key):
    with cache.writing(key):
        pass


WRITES = {
    "invalidate": lambda cache, key: cache.invalidate("other", key, "{x}third"),
    "soft": lambda cache, key: cache.invalidate(key, soft=True),
    "hold": lambda cache, key: cache.hold(key, time=0.05),
    "writing": around,
    "put": put,
    "tag": lambda cache, key: cache.purge(tags="frozen"),
    "prefix": lambda cache, key: cache.purge(prefixes=key[:-1]),
}


def test_no_copy_outlives_a_write_that_has_returned(flavour, server, key):
    reader, writer = flavour.connect(server), flavour.connect(server)
    for name, write in WRITES.items():
        copied(reader, key + name, "old", tags="frozen")
        write(writer, key + name)
        assert reader.get(key + name, lambda: "new", near=True) == "new", name
        copied(reader, key + name + "own", "old", tags="frozen")
        write(reader, key + name + "own")
        assert reader.get(key + name + "own", lambda: "new", near=True) == "new", name


def test_every_kind_of_write_outlasts_a_frozen_process(cache, server, key):
    def outlasts(name):
        frozen = FrozenWatcher(server, key + name)
        WRITES[name](cache, key + name)
        return not frozen.may_use_its_copy

    for names in ("invalidate", "soft", "hold", "writing", "put"), ("tag", "prefix"):
        runs = {name: start(outlasts, name) for name in names}
        assert [name for name, run in runs.items() if not run.result()] == []
    assert cache.stats.near_waits > 0


def test_a_writing_block_begins_only_when_no_copy_is_left(flavour, standalone, key):
    frozen = FrozenWatcher(standalone, key)
    with flavour.connect(standalone).writing(key):
        assert not frozen.may_use_its_copy


def test_a_commit_waits_for_what_was_deferred_to_it(standalone, key):
    with Cache(standalone.url, timeout=10) as cache:
        with transaction():
            cache.purge(tags="frozen")
            frozen = FrozenWatcher(standalone, key)
        assert not frozen.may_use_its_copy


def test_a_transaction_waits_once_and_only_after_its_commit(standalone, key):
    def syncs():
        return calls(standalone, "sync") + calls(standalone, "syncpurge")

    with Cache(standalone.url, timeout=10) as cache:
        frozen, before = FrozenWatcher(standalone, key), syncs()
        with transaction():
            for write in WRITES.values():
                write(cache, key)
            assert (syncs(), cache.stats.near_waits) == (before, 0)
        assert not frozen.may_use_its_copy
        assert cache.stats.near_waits <= 1 < syncs() - before


def test_writers_that_find_no_free_connection_still_wait(flavour, standalone, key):
    cache = flavour.wrap(flavour.client(standalone, max_connections=1), max_waiting=1)
    frozen = FrozenWatcher(standalone, key)

    def outlasts():
        cache.invalidate(key)
        return not frozen.may_use_its_copy

    assert all(run.result() for run in [start(outlasts) for _ in range(6)])


def test_a_key_stays_in_the_backlog_until_its_retry_is_synced(flavour, own_server):
    with Proxy(own_server) as proxy:
        cache = flavour.connect(proxy)
        own_server.admin.execute_command("ACL", "SETUSER", "default", "-cacheaside.invalidate")
        with pytest.raises(InvalidationError):
            cache.invalidate("a")
        frozen = FrozenWatcher(own_server, "a")
        own_server.admin.execute_command("ACL", "SETUSER", "default", "+@all")
        until(lambda: cache.get_entry("a", lambda: "new").status == "hit")
        assert not frozen.may_use_its_copy


def test_a_copy_is_not_used_while_its_invalidation_is_owed(flavour, own_server):
    cache = flavour.connect(own_server, near=True)
    copied(cache, "a", "old")
    own_server.admin.execute_command("ACL", "SETUSER", "default", "-cacheaside.invalidate")
    with pytest.raises(InvalidationError):
        cache.invalidate("a")
    assert cache.get("a", lambda: "new") == "new"
    assert cache.get_many(["a"], lambda _: {"a": "new"}) == {"a": "new"}


def test_a_writer_that_may_not_sync_waits_out_the_lease_and_says_why(flavour, own_server):
    cache = flavour.connect(own_server)
    frozen = FrozenWatcher(own_server, "a")
    own_server.admin.execute_command("ACL", "SETUSER", "default", "-cacheaside.sync")
    with pytest.raises(InvalidationError, match="took effect"):
        cache.invalidate("a")
    assert not frozen.may_use_its_copy
    with pytest.raises(redis.exceptions.NoPermissionError), cache.writing("a"):
        pytest.fail("the change went ahead")
    cache.get("a", lambda: "new")
    assert peek(own_server, "a") == (b"hit", b'"new"')


def test_a_wait_that_gets_no_answer_ends_with_the_lease(flavour, standalone, key):
    with Proxy(standalone) as proxy:
        cache = flavour.connect(proxy, timeout=600)
        proxy.hold(b"WAIT")
        frozen = FrozenWatcher(standalone, key)
        assert cache.invalidate(key) == 1
        assert not frozen.may_use_its_copy


def test_a_wait_that_cannot_connect_ends_with_the_lease(flavour, standalone, key):
    with Proxy(standalone) as proxy:
        cache = flavour.connect(proxy, timeout=600)
        # A read makes the connection that the write will use, and none for a wait.
        cache.get(key, lambda: "old")
        proxy.hold(b"SETINFO")

        def stalls():
            frozen = FrozenWatcher(standalone, key)
            assert cache.invalidate(key) == 1
            assert not frozen.may_use_its_copy
            return proxy.held

        until(stalls)


def test_a_purge_does_not_wait_for_a_slow_list_of_primaries(flavour, cluster, monkeypatch):
    asked, released = threading.Event(), threading.Event()

    async def find_primaries(servers):
        asked.set()
        while not released.is_set():
            await servers._runtime.sleep(0.01)

    cache, primaries = flavour.connect(cluster), Servers.primaries
    monkeypatch.setattr(Servers, "primaries", lambda servers: primaries(servers)[1:])
    monkeypatch.setattr(Servers, "find_primaries", find_primaries)
    try:
        cache.purge(tags="t")
        assert asked.wait(20)
    finally:
        released.set()


def test_a_hold_that_times_out_is_not_sent_again(cache, server, key, monkeypatch):
    exchange = Connections.exchange

    async def answer_late(*args):
        monkeypatch.undo()
        return [redis.TimeoutError() for _ in await exchange(*args)]

    monkeypatch.setattr(Connections, "exchange", answer_late)
    with cache.writing(key):
        assert calls(server, "hold") == 1


def test_a_cancelled_writer_leaves_no_hold_and_loses_no_invalidation(standalone, key):
    async def main():
        async def cancel_while_it_waits(write):
            FrozenWatcher(standalone, key)
            waits, task = cache.stats.near_waits, asyncio.create_task(write())
            while cache.stats.near_waits == waits and not task.done():
                await asyncio.sleep(0.002)
            task.cancel()
            await asyncio.wait([task])

        async def block():
            async with cache.writing(key, hold=600):
                pass

        async with AsyncCache(standalone.url, timeout=10) as cache:
            for write in block, lambda: cache.invalidate(key):
                await cancel_while_it_waits(write)
                await cache.get(key, lambda: asyncio.sleep(0, "new"))
                assert peek(standalone, key) == (b"hit", b'"new"')

    asyncio.run(main())


def test_a_cache_that_keeps_no_copies_has_one_connection_and_no_thread(own_server):
    until(lambda: own_server.admin.execute_command("CACHEASIDE.SYNC", "a") == 0)
    own_server.admin.execute_command("CACHEASIDE.SET", "a", "1", "FORCE")
    threads = set(threading.enumerate())
    with Threads() as flavour:
        cache = flavour.connect(own_server)
        assert cache.get("a", lambda: 2) == cache.invalidate("a") == 1
        cache.purge(tags="t")
        assert set(threading.enumerate()) <= threads
        assert own_server.admin.info("clients")["connected_clients"] == 2
        assert near_info(own_server, "watchers") == cache.stats.near_waits == 0


def test_a_purge_asks_the_primaries_of_a_cluster_with_no_thread(cluster, monkeypatch):
    started, begin = [], threading.Thread.start
    monkeypatch.setattr(threading.Thread, "start", lambda each: started.append(each) or begin(each))

    def purges_with_none():
        started.clear()
        before = calls(cluster, "syncpurge")
        cache.purge(tags="t")
        return not started and calls(cluster, "syncpurge") == before + len(cluster.nodes)

    with Cache(cluster.url, cluster=True, timeout=10) as cache:
        until(purges_with_none)


def test_a_purge_outlasts_a_frozen_process_though_its_connections_are_stale(flavour, cluster, key):
    cache = flavour.wrap(flavour.client(cluster, client_name=key))
    cache.purge(tags="frozen")
    for node in cluster.nodes:
        for each in node.admin.client_list():
            if each["name"] == key:
                node.admin.client_kill_filter(_id=each["id"])
    frozen = FrozenWatcher(cluster, key)
    cache.purge(tags="frozen")
    assert not frozen.may_use_its_copy


def test_a_loop_that_ends_as_a_wait_begins_leaves_no_coroutine_behind(standalone, key, recwarn):
    async def main():
        def spawn_and_end(*arguments):
            spawn(*arguments)
            for task in asyncio.all_tasks():
                task.cancel()

        async with AsyncCache(standalone.url, timeout=10) as cache:
            runtime = cache._engine().runtime
            spawn, runtime.spawn = runtime.spawn, spawn_and_end
            FrozenWatcher(standalone, key)
            await cache.invalidate(key)

    def ends():
        with suppress(asyncio.CancelledError):
            return asyncio.run(main())
        return True

    gc.collect()
    recwarn.clear()
    until(ends)
    gc.collect()
    assert [each for each in recwarn if "never awaited" in str(each.message)] == []


def test_many_keys_take_one_sync(flavour, own_server):
    until(lambda: own_server.admin.execute_command("CACHEASIDE.SYNC", "a") == 0)
    own_server.admin.config_resetstat()
    flavour.connect(own_server).invalidate(*map(str, range(50)))
    assert calls(own_server, "sync") == 1


def test_many_slots_take_one_wait_for_each_server(flavour, cluster, key):
    cache, keys = flavour.connect(cluster), [f"{key}{n}" for n in range(60)]
    frozen, before = FrozenWatcher(cluster, keys[0]), calls(cluster, "sync")
    cache.invalidate(*keys)
    assert not frozen.may_use_its_copy
    slots = {key_slot(each.encode()) for each in keys}
    assert 0 <= calls(cluster, "sync") - before - len(slots) <= len(cluster.nodes)


@pytest.mark.parametrize("reply", [500, redis.ConnectionError()])
def test_one_slots_wait_does_not_stand_for_a_slot_that_may_be_new(reply):
    unsynced, began = Unsynced(), time.monotonic()
    unsynced.note("node", (SYNC, b"settled"), 100)
    unsynced.note("node", (SYNC, b"new"), reply)
    assert unsynced.waits["node"].command == (SYNC, b"settled", b"WAIT")
    assert unsynced.until >= began + 0.5


def test_a_blocked_event_loop_still_confirms_news(own_server):
    async def confirms():
        async with AsyncCache(own_server.url, timeout=10, near=True) as reader:
            while not reader.stats.near_hits:
                await reader.get("a", lambda: asyncio.sleep(0, "old"))
            # Nothing from here on yields to the loop.
            expired = near_info(own_server, "waits_expired")
            write = own_server.admin.pipeline().execute_command("CACHEASIDE.INVALIDATE", "a")
            _, unconfirmed = write.execute_command(SYNC, "a").execute()
            own_server.admin.execute_command(SYNC, "a", "WAIT")
            return unconfirmed and near_info(own_server, "waits_expired") == expired

    # On a loaded machine a lease can lapse all the same.
    until(lambda: asyncio.run(confirms()))
