"""What only asyncio has. The other files run against `AsyncCache` too."""

import asyncio
import inspect

import pytest
import redis

from cacheaside import AsyncCache
from servers import until
from support import blocked, filters, never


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
