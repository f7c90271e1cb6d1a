import asyncio
import subprocess
import sys
import threading
from functools import partial

import pytest

from cacheaside import AsyncCache, Unavailable, WaitTimeout
from servers import HOST, until
from support import Loader, blocked, calls, loading, never, start


def crowd(cache, server, key, loader, size, **options):
    """Starts `size` reads, and returns once the server has turned each away."""
    before = calls(server, "get")
    reads = [start(cache.get, key, loader, **options) for _ in range(size)]
    until(lambda: calls(server, "get") >= before + size and blocked(server))
    return reads


def assert_one_load(cache, server, key):
    loader = Loader(["value"], gated=True)
    reads = crowd(cache, server, key, loader, 200, wait=50)
    loader.open()
    values = [read.result() for read in reads]
    assert values == [["value"]] * 200
    assert len({id(value) for value in values}) == 200
    assert len(loader.calls) == 1
    assert cache.stats.fallback_loads == 0


def test_200_callers_on_a_pool_of_4_finish_with_one_load(flavour, server, key):
    assert_one_load(flavour.wrap(flavour.client(server, max_connections=4)), server, key)


def test_200_callers_on_a_blocking_pool_of_4_finish_with_one_load(flavour, standalone, key):
    pool = flavour.module.BlockingConnectionPool(host=HOST, port=standalone.port, max_connections=4)
    assert_one_load(flavour.wrap(flavour.module.Redis.from_pool(pool)), standalone, key)


def test_200_callers_on_one_socket_finish_with_one_load(flavour, standalone, key):
    client = flavour.client(standalone, single_connection_client=True, max_connections=1)
    cache = flavour.wrap(client)
    assert_one_load(cache, standalone, key)
    assert cache.invalidate(key, key + "2") == 1


def test_readers_that_fill_the_pool_do_not_starve_a_writer(flavour, standalone, key):
    cache = flavour.wrap(flavour.client(standalone, max_connections=2))
    done = threading.Event()

    def read():
        while not done.is_set():
            cache.get(key, lambda: 1)

    readers = [start(read) for _ in range(8)]
    try:
        before = calls(standalone, "get")
        until(lambda: calls(standalone, "get") > before + 100)
        before = calls(standalone, "get")
        for _ in range(20):
            cache.invalidate(key + "a", key + "b")
        overtaken = calls(standalone, "get") - before
    finally:
        done.set()
    assert [reader.result() for reader in readers] == [None] * 8
    # In turn, each write lets about eight reads go first.
    assert overtaken < 20 * 250


def test_callers_past_max_waiting_poll(flavour, standalone, key):
    cache = flavour.connect(standalone, max_waiting=1)
    loads = [loading(cache, f"{key}{n}", n) for n in range(3)]
    before = calls(standalone, "get")
    reads = [start(cache.get, f"{key}{n}", never) for n in range(3)]
    until(lambda: calls(standalone, "get") > before + 6 and blocked(standalone) == 1)
    for loader, _ in loads:
        loader.open()
    assert [read.result() for read in reads] == [0, 1, 2]


def test_a_caller_never_shares_a_read_that_began_before_it_arrived(cache, server, key):
    # The early reader's load is granted while it waits, so its result is good for it alone.
    token = server.admin.execute_command("CACHEASIDE.GET", key)[2]
    old = Loader("old", gated=True)
    [early] = crowd(cache, server, key, old, 1)
    server.admin.execute_command("CACHEASIDE.RELEASE", key, token)
    old.started()

    cache.invalidate(key)
    token = server.admin.execute_command("CACHEASIDE.GET", key)[2]
    before = calls(server, "get")
    late = [start(cache.get, key, never) for _ in range(5)]
    until(lambda: calls(server, "get") >= before + 5)
    old.open()
    assert early.result() == "old"
    server.admin.execute_command("CACHEASIDE.SET", key, '"new"', "TOKEN", token)
    assert [read.result() for read in late] == ["new"] * 5


def test_readers_finish_though_every_load_is_fenced(cache, key):
    source = {"version": 0}

    def load():
        row = source["version"]
        source["version"] += 1
        cache.invalidate(key)
        source["announced"] = row + 1
        return row

    def read():
        floor = source.get("announced", 0)
        return cache.get(key, load) >= floor

    assert all(future.result() for future in [start(read) for _ in range(50)])


def test_a_failing_source_is_tried_once_for_all_who_wait(cache, server, key):
    loader = Loader(ConnectionError("down"), gated=True)
    reads = crowd(cache, server, key, loader, 30, backoff=60)
    loader.open()
    errors = [type(read.exception()) for read in reads]
    assert (errors.count(ConnectionError), errors.count(Unavailable), len(loader.calls)) == (
        1,
        29,
        1,
    )


def test_a_wait_that_times_out_does_not_reach_the_source(cache, key):
    loader, read = loading(cache, key, "slow")
    for wait in (0, 0.05):
        with pytest.raises(WaitTimeout):
            cache.get(key, never, wait=wait)
    loader.open()
    assert read.result() == "slow"


def test_a_wait_may_outlast_the_clients_socket_timeout(flavour, standalone, key):
    loader, _ = loading(flavour.connect(standalone), key, "slow")
    cache = flavour.connect(standalone, timeout=0.9)
    read = start(cache.get, key, never)
    clients = standalone.admin.client_list
    until(lambda: any("b" in each["flags"] and int(each["age"]) >= 2 for each in clients()))
    loader.open()
    assert read.result() == "slow"


def test_the_load_limit_fails_fast_or_queues(cache, server, key, policy):
    policy({"max-loads": 1})
    loader, _ = loading(cache, key + "{a}1", 1)
    with pytest.raises(Unavailable):
        cache.get(key + "{a}2", never)
    [read] = crowd(cache, server, key + "{a}2", lambda: 2, 1, wait_for_slot=True)
    loader.open()
    assert read.result() == 2


def test_a_waiter_takes_over_from_a_killed_process(flavour, standalone, key):
    program = (
        "import sys, cacheaside; cacheaside.Cache.from_url(sys.argv[1], timeout=30)"
        ".get(sys.argv[2], lambda: (print(flush=True), input()), lease=600)"
    )
    command = [sys.executable, "-c", program, standalone.url, key]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        [read] = crowd(flavour.connect(standalone), standalone, key, lambda: "second", 1)
        process.kill()
    assert read.result() == "second"


def test_waiters_past_the_connections_for_waiting_are_released_together(own_server):
    """Each loader's lease keeps the connection that it came on."""
    count = 1000

    async def main():
        first, load = asyncio.Event(), partial(asyncio.sleep, 3)

        async def find_nothing(wait):
            await wait()
            raise KeyError

        async with AsyncCache(own_server.url, timeout=10) as cache:
            reads = [asyncio.create_task(cache.get("a", lambda: find_nothing(first.wait)))]
            await asyncio.to_thread(until, lambda: calls(own_server, "get"))
            for _ in range(count):
                reads += [asyncio.create_task(cache.get("a", lambda: find_nothing(load)))]
            await asyncio.to_thread(until, lambda: calls(own_server, "get") > count + 1)
            first.set()
            return await asyncio.gather(*reads, return_exceptions=True)

    assert {type(result) for result in asyncio.run(main())} == {KeyError}
