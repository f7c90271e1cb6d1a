"""A buffer's writes, and a worker that keeps no record. test_saving.py has the databases."""

import asyncio
import time
from contextlib import suppress

import pytest
import redis

from cacheaside import (
    JSON,
    AsyncCache,
    BufferWriteError,
    Cache,
    InvalidationError,
    WaitTimeout,
    _once,
    transaction,
)
from cacheaside._threads import _Threads
from servers import HOST, Proxy, Server, until
from support import Asyncio, Loader, Threads, calls, drained, never, peek, python, start


def test_a_hot_id_is_one_row_and_a_batch_is_at_most_a_thousand(flavour, cache, server, key):
    batches = {}
    views = cache.buffer(key, codec=JSON)
    for n in 1, 5, -2:
        views.add(7, n)
    views.put("seen", {"at": 1})
    views.put("seen", {"at": 2})
    node = server.owner(key) if server.clustered else server
    with node.admin.pipeline(transaction=False) as pipeline:
        for n in range(1000):
            pipeline.execute_command("CACHEASIDE.BUFADD", key, f"cold{n}", 1)
        pipeline.execute()
    save = flavour.function(lambda rows, name: batches.update({name: rows}))
    views.worker(save, database=None).flush()
    first, second = batches.values()
    assert first[:2] == [("7", "add", 4), ("seen", "put", {"at": 2})]
    assert (len(first), len(second)) == (1000, 2)
    assert not server.admin.exists(key)


def test_the_namespace_covers_the_buffer_and_what_it_invalidates(flavour, standalone, key):
    cache = flavour.connect(standalone, namespace="shop")
    cache.get(f"{key}:1", lambda: "old")
    views = cache.buffer(key)
    views.add(1)
    assert standalone.admin.type(f"shop:{key}") == b"cachebuff"
    save = flavour.function(Loader(None))
    views.worker(save, database=None, invalidates=lambda id: [f"{key}:{id}"]).flush()
    assert peek(standalone, f"shop:{key}:1")[0] == b"miss"


def test_many_callers_share_a_few_connections(flavour, standalone, key):
    views = flavour.wrap(flavour.client(standalone, max_connections=2)).buffer(key)
    for caller in [start(lambda: [views.add(1) for _ in range(20)]) for _ in range(10)]:
        caller.result()
    assert drained(standalone, key) == {"1": 200}


@pytest.mark.parametrize("fault", ["cut", "silence"])
def test_a_write_whose_reply_is_lost_is_not_sent_again(flavour, standalone, key, fault):
    with Proxy(standalone) as proxy:
        cache = flavour.connect(proxy, timeout=10 if fault == "cut" else 0.2)
        proxy.hold(b"BUFADD")

        def add():
            with pytest.raises(BufferWriteError) as caught:
                cache.buffer(key).add(1)
            return caught.value.maybe_taken

        # On a loaded machine it may time out while it is connecting.
        write = start(until, add)
        until(lambda: proxy.held)
        if fault == "cut":
            proxy.cut()
        write.result()
    assert drained(standalone, key) == {"1": 1}


def test_a_cancelled_write_is_not_sent_again_and_leaves_no_reply_behind(standalone, key):
    async def scenario(proxy):
        async with AsyncCache(proxy.url, timeout=10) as cache:
            views = cache.buffer(key)
            await views.put("text", "a")
            proxy.hold(b"BUFADD")
            write = asyncio.create_task(views.add(1))
            await asyncio.to_thread(until, lambda: proxy.held)
            write.cancel()
            with pytest.raises(asyncio.CancelledError):
                await write
            proxy.release()
            with pytest.raises(BufferWriteError, match="was not taken"):
                await views.add("text")

    with Proxy(standalone) as proxy:
        asyncio.run(scenario(proxy))
    assert drained(standalone, key) == {"text": "a", "1": 1}


@pytest.mark.parametrize("fault", ["cut", "forget"])
def test_a_connection_that_died_while_idle_costs_no_write(
    flavour, standalone, key, fault, monkeypatch
):
    # One that was closed is noticed at any age, and a silent one once it counts as idle.
    monkeypatch.setattr(_once, "_IDLE", 600 if fault == "cut" else 0)
    with Proxy(standalone) as proxy:
        cache = flavour.wrap(
            flavour.client(proxy, client_name=key), timeout=10 if fault == "cut" else 1
        )
        cache.buffer(key).add(1)
        getattr(proxy, fault)()
        if fault == "cut":
            until(lambda: key not in [each["name"] for each in standalone.admin.client_list()])
        cache.buffer(key).add(1)
    assert drained(standalone, key) == {"1": 2}


def test_a_write_that_is_refused_or_never_sent_is_known_not_to_be_taken(flavour, own_server):
    cache = flavour.connect(own_server)

    def refused(reason):
        with pytest.raises(BufferWriteError, match=f"was not taken: .*{reason}") as caught:
            cache.buffer("views").add(1)
        assert not caught.value.maybe_taken
        assert isinstance(caught.value.__cause__, redis.RedisError)

    own_server.admin.config_set("maxmemory", "1gb", "maxmemory-policy", "allkeys-lru")
    refused("EVICTABLE")
    own_server.admin.config_set("maxmemory", 1, "maxmemory-policy", "noeviction")
    refused("memory")
    own_server.stop()
    refused("connecting")
    assert cache.stats.failed_buffer_writes == 3


def test_a_cache_that_is_switched_off_drops_no_write_silently():
    views = Cache(enabled=False).buffer("views")
    with pytest.raises(BufferWriteError, match="switched off"):
        views.add(1)
    views.worker(Loader(AssertionError()), database=None).flush()


def test_bad_arguments_are_refused_before_anything_is_sent(standalone, key):
    with Cache(standalone.url) as cache:
        for id, n in (None, 1), (True, 1), (b"\xff", 1), (1, 1.5), (1, True), (1, 2**63):
            with pytest.raises((TypeError, ValueError)):
                cache.buffer(key).add(id, n)
        with pytest.raises(TypeError, match="give the buffer a codec"):
            cache.buffer(key).put(1, None)
        with pytest.raises(TypeError):
            cache.buffer(key, binary_ids=True).add("text")
        with pytest.raises(TypeError, match="plain function"):
            cache.buffer(key).worker(print, database=None, invalidates=asyncio.sleep)
    assert not standalone.admin.exists(key)


def test_a_write_is_no_part_of_the_callers_transaction(standalone, key):
    with Cache(standalone.url, timeout=10) as cache, pytest.raises(KeyError), transaction():
        cache.buffer(key).add(1)
        raise KeyError
    assert drained(standalone, key) == {"1": 1}


def test_a_write_can_wait_for_a_replica(own_server):
    own_server.admin.config_set("repl-diskless-sync-delay", 0)
    replica = Server("--replicaof", HOST, str(own_server.port))
    with replica, Threads() as threads, Asyncio() as asyncio:
        until(lambda: replica.admin.info("replication")["master_link_status"] == "up")
        for name, flavour in ("a", threads), ("b", asyncio):
            flavour.connect(own_server).buffer(name, wait_for_replica=True).add(1)
            assert replica.admin.exists(name)
        replica.freeze()
        for name, flavour in ("a", threads), ("b", asyncio):
            views = flavour.connect(own_server, timeout=0.5).buffer(name, wait_for_replica=True)
            with pytest.raises(BufferWriteError, match="no replica") as caught:
                views.add(1)
            assert caught.value.maybe_taken and drained(own_server, name) == {"1": 2}


def test_a_failing_worker_says_why_and_tries_the_same_batch_again(flavour, standalone, key, caplog):
    cache, save = flavour.connect(standalone), Loader(OSError("the database is down"))
    views = cache.buffer(key)
    views.add(1)
    views.worker(flavour.function(save), database=None, lease=600).start()
    until(lambda: cache.stats.worker_failures)
    views.add(1)
    save.result = None
    until(lambda: not standalone.admin.exists(key))
    assert "the database is down" in caplog.text
    assert save.calls[0] == save.calls[-2] != save.calls[-1]


def test_a_batch_is_not_confirmed_until_its_invalidation_is(flavour, standalone, key):
    views = flavour.connect(standalone).buffer(key)
    standalone.admin.set(f"{key}:1", "not an entry")
    views.add(1)
    save = flavour.function(Loader(None))
    worker = views.worker(save, database=None, invalidates=lambda id: f"{key}:{id}")
    with pytest.raises(InvalidationError):
        worker.flush()
    assert standalone.admin.exists(key)
    standalone.admin.delete(f"{key}:1")
    worker.flush(wait=0)
    assert not standalone.admin.exists(key)


def test_stopping_waits_for_the_batch_in_hand_and_flushing_for_anothers(flavour, standalone, key):
    views, save = flavour.connect(standalone).buffer(key), Loader(None, gated=True)
    views.add(1)
    worker, other = (views.worker(flavour.function(save), database=None) for _ in range(2))
    worker.start()
    save.started()
    stopping, flushing = start(worker.stop), start(other.flush)
    with pytest.raises(WaitTimeout):
        other.flush(wait=0.1)
    assert not (stopping.done() or flushing.done())
    save.open()
    stopping.result()
    assert not standalone.admin.exists(key)
    flushing.result()
    assert len(save.calls) == 1


def test_a_flush_waits_for_as_long_as_another_worker_gets_on(standalone, key, monkeypatch):
    call, now = standalone.admin.execute_command, [time.monotonic()]
    for n in range(5):
        call("CACHEASIDE.BUFAPPLY", key, "ADD", f"{1000 + n}-1", n, 1)
    batch, births = call("CACHEASIDE.BUFCLAIM", key), iter(range(2000, 2005))

    async def save_a_batch(runtime, seconds):
        nonlocal batch
        now[0] += 40
        call("CACHEASIDE.BUFSAVED", key, batch[0])
        # As many ids come as go.
        if born := next(births, None):
            call("CACHEASIDE.BUFAPPLY", key, "ADD", f"{born}-1", born, 1)
        batch = call("CACHEASIDE.BUFCLAIM", key)

    monkeypatch.setattr("cacheaside._worker.monotonic", lambda: now[0])
    monkeypatch.setattr(_Threads, "sleep", save_a_batch)
    with Cache(standalone.url, timeout=10) as cache:
        cache.buffer(key).worker(never, database=None).flush(wait=60)
    assert not standalone.admin.exists(key)


def test_a_flush_ends_though_writes_keep_coming(flavour, standalone, key):
    views = flavour.connect(standalone).buffer(key)
    views.add(1)
    views.worker(flavour.function(lambda *_: views.add(1)), database=None).flush()
    assert drained(standalone, key) == {"1": 1}


def test_a_flush_saves_the_writes_of_a_primary_whose_clock_was_ahead(standalone, key):
    for n in range(3):
        generation = f"{int(time.time() + 3600) * 1000 + n}-1"
        standalone.admin.execute_command("CACHEASIDE.BUFAPPLY", key, "ADD", generation, n, 1)
    with Cache(standalone.url, timeout=10) as cache:
        cache.buffer(key).worker(lambda *_: time.sleep(0.01), database=None).flush()
    assert not standalone.admin.exists(key)


def test_switching_the_cache_off_and_on_skips_no_invalidation(standalone, key):
    with Cache(standalone.url, timeout=10) as cache:
        cache.get(f"{key}:1", lambda: "old")
        cache.buffer(key).add(1)

        def save(rows, name):
            cache.enabled = False

        cache.buffer(key).worker(save, database=None, invalidates=lambda id: f"{key}:{id}").flush()
    assert peek(standalone, f"{key}:1")[0] == b"miss" and not standalone.admin.exists(key)


@pytest.mark.parametrize("error", [SystemExit, asyncio.CancelledError])
def test_a_worker_outlives_a_save_that_exits(flavour, standalone, key, error, caplog):
    errors = [error]

    def save(rows, name):
        if errors:
            raise errors.pop()

    async def save_async(rows, name):
        save(rows, name)

    cache = flavour.connect(standalone)
    views = cache.buffer(key)
    views.add(1)
    views.worker(save_async if isinstance(flavour, Asyncio) else save, database=None).start()
    until(lambda: not standalone.admin.exists(key))
    assert cache.stats.worker_failures == 1 and key in caplog.text


def test_a_worker_outlives_a_task_group_that_fails(standalone, key):
    errors = [OSError("the database is down")]

    async def write():
        if errors:
            raise errors.pop()

    async def save(rows, name):
        # Before Python 3.13, this leaves its task marked as cancelled.
        async with asyncio.TaskGroup() as group:
            group.create_task(write())

    with Asyncio() as flavour:
        views = flavour.connect(standalone).buffer(key)
        views.add(1)
        views.worker(save, database=None).start()
        until(lambda: not standalone.admin.exists(key))


def test_a_worker_that_was_cancelled_before_it_ran_can_start_again(standalone, key):
    async def scenario():
        async with AsyncCache(standalone.url, timeout=10) as cache:
            await cache.buffer(key).add(1)
            worker = cache.buffer(key).worker(lambda *_: asyncio.sleep(0), database=None)
            others = asyncio.all_tasks()
            await worker.start()
            [task] = asyncio.all_tasks() - others
            task.cancel()
            await asyncio.wait([task])
            await worker.start()
            await asyncio.to_thread(until, lambda: not standalone.admin.exists(key))

    asyncio.run(scenario())


def test_closing_waits_for_a_worker_that_is_stopping_already(standalone, key):
    async def scenario():
        stopped = asyncio.Event()

        async def save(rows, name):
            await worker.stop()
            stopped.set()
            await asyncio.sleep(0.05)

        async with AsyncCache(standalone.url, timeout=10) as cache:
            await cache.buffer(key).add(1)
            worker = cache.buffer(key).worker(save, database=None)
            await worker.start()
            await stopped.wait()
        assert not standalone.admin.exists(key)

    asyncio.run(scenario())


def test_a_clusters_node_taken_for_a_lone_server_refuses_the_write(flavour, cluster, key):
    other = next(node for node in cluster.nodes if node is not cluster.owner(key))
    with pytest.raises(BufferWriteError, match="was not taken"):
        flavour.connect(other, cluster=False).buffer(key).add(1)


def test_steady_writes_do_not_keep_a_worker_from_pausing(standalone, key):
    def save(rows, name):
        time.sleep(0.01)
        views.add(1)

    with Cache(standalone.url, timeout=10) as cache:
        views = cache.buffer(key)
        views.add(1)
        looks = calls(standalone, "bufinfo")
        with views.worker(save, database=None, interval=600):
            until(lambda: calls(standalone, "bufinfo") >= looks + 2)
            time.sleep(0.05)
        assert cache.stats.saved_batches == 1


def test_a_worker_ends_though_its_cancellation_is_swallowed(standalone, key):
    async def scenario():
        saving = asyncio.Event()

        async def save(rows, name):
            saving.set()
            with suppress(asyncio.CancelledError):
                await asyncio.Future()

        views = AsyncCache(standalone.url, timeout=10).buffer(key)
        await views.add(1)
        await views.worker(save, database=None).start()
        await saving.wait()

    asyncio.run(scenario())
    assert not standalone.admin.exists(key)


def test_a_worker_ends_with_its_loop_and_can_start_on_the_next(standalone, key):
    cache, saved = AsyncCache(standalone.url, timeout=10), []

    async def save(rows, name):
        saved.extend(rows)

    worker = cache.buffer(key).worker(save, database=None, interval=0.01)

    async def scenario(count):
        await worker.start()
        await cache.buffer(key).add(count)
        await asyncio.to_thread(until, lambda: not standalone.admin.exists(key))

    for count in 1, 2:
        asyncio.run(scenario(count))
    assert [row.id for row in saved] == ["1", "2"]


def test_a_forked_child_writes_on_its_own_connections_and_starts_its_own_worker(standalone, key):
    program = """
import os, sys, threading, cacheaside
views = cacheaside.Cache(sys.argv[1], timeout=10).buffer(sys.argv[2])
saved = threading.Event()
def save(rows, name):
    print(os.getpid() == parent, rows[0].value, flush=True)
    saved.set()
parent = os.getpid()
worker = views.worker(save, database=None, interval=600)
views.add(1)
worker.start()
saved.wait()
input()
saved.clear()
child = os.fork()
for _ in range(200):
    views.add(1)
if child:
    os.wait()
else:
    input()
    worker.start()
    saved.wait()
worker.stop()
"""
    before = calls(standalone, "bufadd")
    looks = calls(standalone, "bufinfo")
    with python(program, standalone.url, key) as process:
        assert process.stdout.readline() == "True 1\n"
        # The parent's worker has found nothing more, and sleeps.
        until(lambda: calls(standalone, "bufinfo") >= looks + 2)
        print(file=process.stdin, flush=True)
        until(lambda: calls(standalone, "bufadd") == before + 401)
        assert process.communicate("\n", 30)[0] == "False 400\n"
