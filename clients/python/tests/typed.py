"""What a user's type checker infers. mypy checks this file; it is never run."""

from typing import assert_type

import redis
import redis.asyncio

from cacheaside import AsyncCache, Cache, Entry, Loaded, Row, Worker


def plain() -> int | None:
    return None


def wrapped() -> Loaded[str]:
    return Loaded("a")


def optional() -> Loaded[str] | None:
    return None


def names(ids: list[int]) -> dict[int, str]:
    return {}


def rows(ids: list[int]) -> dict[int, Loaded[str]]:
    return {}


def constructors() -> None:
    assert_type(Cache.from_url("redis://", ttl=3), Cache)
    assert_type(AsyncCache.from_url("redis://", cluster=True), AsyncCache)
    Cache(redis.Redis())
    AsyncCache(redis.asyncio.Redis())
    Cache.from_url("redis://", tll=3)  # type: ignore[call-arg]
    Cache(redis.asyncio.Redis())  # type: ignore[arg-type]
    AsyncCache(redis.Redis())  # type: ignore[arg-type]


def threads(cache: Cache) -> None:
    assert_type(cache.get("k", plain, ttl=3), int | None)
    assert_type(cache.get("k", wrapped), str)
    assert_type(cache.get("k", optional), str | None)
    assert_type(cache.get_entry("k", wrapped), Entry[str])
    assert_type(cache.get_many([1], names, key=hex), dict[int, str])
    assert_type(cache.get_many([1], rows, key=hex), dict[int, str])
    assert_type(cache.cached("k")(plain)(), int | None)
    assert_type(cache.cached("k")(optional)(), str | None)
    cache.get("k", plain, tll=3)  # type: ignore[call-overload]
    cache.cached("k")(plain)("extra")  # type: ignore[call-arg]


def buffers(cache: Cache) -> None:
    def with_django(rows: list[Row]) -> None: ...

    def with_a_record(rows: list[Row], batch: str) -> None: ...

    views = cache.buffer("views")
    assert_type(views.worker(with_django, database="default"), Worker)
    views.worker(with_a_record, database=None)
    views.worker(with_django)  # type: ignore[call-arg]


async def tasks(cache: AsyncCache) -> None:
    async def load() -> Loaded[int]:
        return Loaded(1)

    @cache.cached("k:{n}")
    async def name(n: int) -> str:
        return str(n)

    assert_type(await cache.get("k", load), int)
    assert_type(await name(1), str)
    assert_type(await name.invalidate(1), int)
