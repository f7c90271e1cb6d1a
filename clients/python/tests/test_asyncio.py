"""What only asyncio has. The other files run against `AsyncCache` too."""

import asyncio
import inspect

import pytest
import redis

from cacheaside import AsyncCache
from servers import until
from support import Asyncio, Threads, blocked, filters, never


@pytest.fixture
def run(server):
    async def main(scenario):
        async with AsyncCache.from_url(server.url, cluster=server.clustered, timeout=10) as cache:
            await scenario(cache)

    return lambda scenario: asyncio.run(main(scenario))


async def value():
    return "value"


async def hanging(cache, key):
    started = asyncio.Event()

    async def hang():
        started.set()
        await asyncio.Future()

    task = asyncio.create_task(cache.get(key, hang, lease=600))
    await started.wait()
    return task


def test_a_cancelled_loader_or_waiter_hands_over(run, server, key):
    async def scenario(cache):
        loader = await hanging(cache, key)
        waiters = [asyncio.create_task(cache.get(key, value)) for _ in range(3)]
        await asyncio.to_thread(until, lambda: blocked(server))
        waiters.pop(0).cancel()
        loader.cancel()
        assert await asyncio.gather(*waiters) == ["value"] * 2
        assert loader.cancelled()

    run(scenario)


def test_a_cancelled_write_still_invalidates(run, key):
    async def scenario(cache):
        async def write():
            async with cache.writing(key, hold=600):
                # Delivered at the next await, which is the invalidation's.
                asyncio.current_task().cancel()

        with pytest.raises(asyncio.CancelledError):
            await asyncio.create_task(write())
        async with asyncio.timeout(20):
            while (await cache.get_entry(key, value)).status != "hit":
                await asyncio.sleep(0.005)

    run(scenario)


def test_a_decorated_coroutine_function_stays_one(run, key):
    async def scenario(cache):
        seen = []

        @cache.cached(key + ":{n}")
        async def double(n):
            seen.append(n)
            return 2 * n

        assert inspect.iscoroutinefunction(double)
        assert await asyncio.gather(*(double(4) for _ in range(200))) == [8] * 200
        assert await double.invalidate(4) == 1
        assert await double(4) == 8
        assert seen == [4, 4]

    run(scenario)


@pytest.mark.parametrize("server", ["standalone"], indirect=True)
def test_a_filter_is_built_from_an_async_iterator(run, key):
    async def scan():
        yield key + "1"

    async def scenario(cache):
        assert await cache.build_filter(key, scan, capacity=100, ttl=60, error_rate=1e-6) == 1
        assert await cache.get(key + "1", value) == "value"
        assert await cache.get(key + "2", never) is None

    run(scenario)


@pytest.mark.parametrize("moment", ["begin", "scan"])
def test_a_cancelled_build_is_aborted(own_server, moment):
    async def scan():
        yield "user:1"
        asyncio.current_task().cancel()
        await asyncio.Future()

    async def build():
        async with AsyncCache.from_url(own_server.url, timeout=10) as cache:
            if moment == "begin":
                # Delivered at the next await, which is for BEGIN's reply.
                asyncio.current_task().cancel()
            await cache.build_filter("user:", scan, capacity=10, ttl=60)

    with pytest.raises(asyncio.CancelledError):
        asyncio.run(build())
    assert filters(own_server) == []


def test_a_blocking_client_is_refused():
    with pytest.raises(TypeError, match="asyncio"):
        AsyncCache(redis.Redis())


@pytest.mark.parametrize("given", ["url", "client"])
def test_one_cache_serves_one_loop_after_another(server, key, given):
    model = server.url if given == "url" else Threads.client(Asyncio, server)
    cache = AsyncCache(model, cluster=server.clustered, timeout=10)
    statuses = [asyncio.run(cache.get_entry(key, value)).status for _ in range(3)]
    assert statuses == ["loaded", "hit", "hit"]
    assert cache.stats.redis_errors == 0


@pytest.mark.parametrize("won", ["at once", "after a wait", "in a batch"])
def test_cancelling_reads_ends_no_other_keys_lease(run, server, key, won):
    def status(key):
        return server.admin.execute_command("CACHEASIDE.GET", key, "LEASE", 600_000)

    async def scenario(cache):
        started = asyncio.Event()

        async def hang(*_):
            started.set()
            await asyncio.Future()

        mine, busy = f"{{{key}}}mine", f"{{{key}}}busy"
        status(busy)
        token = status(mine)[2] if won == "after a wait" else None
        read = cache.get_many([mine], hang) if won == "in a batch" else cache.get(mine, hang)
        loader = asyncio.create_task(read)
        if token:
            await asyncio.to_thread(until, lambda: blocked(server))
            server.admin.execute_command("CACHEASIDE.RELEASE", mine, token)
        await started.wait()
        # At every point of a read's way, blocked or not.
        for turns in range(40):
            for other in (busy, f"{{{key}}}{turns}"):
                task = asyncio.create_task(cache.get(other, hang))
                for _ in range(turns):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
        assert status(mine)[0] == b"wait"
        for turns in range(40):
            assert await cache.get(f"{{{key}}}{turns}", value, wait=5) == "value"
        loader.cancel()

    run(scenario)


@pytest.mark.parametrize("server", ["standalone"], indirect=True)
def test_more_loads_than_connections_run_at_once_on_one_timer(run, key):
    async def scenario(cache):
        everyone = asyncio.Barrier(501)
        done = asyncio.Event()

        async def load():
            await everyone.wait()
            await done.wait()
            return 1

        reads = asyncio.gather(*(cache.get(f"{key}{n}", load) for n in range(500)))
        await everyone.wait()
        assert len(asyncio.all_tasks()) < 600
        done.set()
        assert await reads == [1] * 500
        assert cache.stats.fallback_loads == 0

    run(scenario)
