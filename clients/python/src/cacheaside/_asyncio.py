"""`AsyncCache`, for asyncio."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any, Self, TypeVar, Unpack, overload

import redis.asyncio as redis
from redis.asyncio.retry import Retry

from ._base import HOLD, Base
from ._decorator import AsyncDecorator, Binding
from ._link import FAILURES, Answer, FirstTry
from ._options import Options, Plan
from ._reads import Loader, hit_entry, is_plain_hit
from ._runtime import RAW, Command, Job, Runtime
from ._values import Entry, Key, Keys, Loaded, Seconds, T
from ._writes import Write

K = TypeVar("K")


class _Event(asyncio.Event):
    async def within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.wait()
        return self.is_set()


class _Asyncio(Runtime):
    event = _Event
    pool_class = redis.ConnectionPool

    def __init__(self, client: Any, max_waiting: int) -> None:
        if not isinstance(client, (redis.Redis, redis.RedisCluster)):
            raise TypeError(
                "AsyncCache takes a redis.asyncio.Redis or RedisCluster; see also Cache"
            )
        super().__init__(client, max_waiting, clustered=isinstance(client, redis.RedisCluster))
        self._tasks: set[asyncio.Task[Any]] = set()

    def pool_of(self, key: Key) -> Any:
        return self.client.get_node_from_key(key) if self.clustered else self.client.connection_pool

    @property
    def pooled(self) -> bool:
        return self.clustered or not self.client.single_connection_client

    async def resolve(self, result: Any) -> Any:
        return await result

    async def block(self, key: Key, command: Command, seconds: float) -> Any:
        pool = self.waiting_pool(key)
        connection = await pool.get_connection()
        try:
            await connection.send_command(*command)
            answer = await connection.read_response(disable_decoding=True, timeout=seconds)
            if answer is None:
                raise redis.TimeoutError("no answer to a blocked read")
            return answer
        except BaseException:
            await connection.disconnect(nowait=True)
            raise
        finally:
            await pool.release(connection)

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def spawn(self, job: Job[None]) -> None:
        self._start(job)

    async def shield(self, job: Job[T]) -> T:
        return await asyncio.shield(self._start(job))

    def _start(self, job: Job[T]) -> asyncio.Task[T]:
        # The event loop keeps only weak references to tasks.
        task = asyncio.create_task(job, name="cacheaside")
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def iterate(self, items: Any) -> AsyncIterator[Any]:
        if isinstance(items, AsyncIterable):
            async for item in items:
                yield item
        else:
            for item in items:
                yield item

    async def drain(self) -> None:
        while self._tasks:
            await asyncio.wait(self._tasks)


class AsyncCache(Base[redis.Redis | redis.RedisCluster]):
    """`Cache` for redis.asyncio: the same methods, awaited, with async loaders. One a loop."""

    _runtime_class = _Asyncio
    _standalone_class = redis.Redis
    _cluster_class = redis.RedisCluster
    _retry_class = Retry

    @overload
    async def get(
        self, key: Key, loader: Callable[[], Awaitable[Loaded[T]]], **options: Unpack[Options]
    ) -> T: ...
    @overload
    async def get(
        self,
        key: Key,
        loader: Callable[[], Awaitable[Loaded[T] | None]],
        **options: Unpack[Options],
    ) -> T | None: ...
    @overload
    async def get(
        self, key: Key, loader: Callable[[], Awaitable[T]], **options: Unpack[Options]
    ) -> T: ...
    async def get(
        self, key: Key, loader: Callable[[], Awaitable[Any]], **options: Unpack[Options]
    ) -> Any:
        """See `Cache.get`."""
        return await self._get(key, loader, *self._defaults.split(options))

    @overload
    async def get_entry(
        self, key: Key, loader: Callable[[], Awaitable[Loaded[T]]], **options: Unpack[Options]
    ) -> Entry[T]: ...
    @overload
    async def get_entry(
        self,
        key: Key,
        loader: Callable[[], Awaitable[Loaded[T] | None]],
        **options: Unpack[Options],
    ) -> Entry[T | None]: ...
    @overload
    async def get_entry(
        self, key: Key, loader: Callable[[], Awaitable[T]], **options: Unpack[Options]
    ) -> Entry[T]: ...
    async def get_entry(
        self, key: Key, loader: Callable[[], Awaitable[Any]], **options: Unpack[Options]
    ) -> Entry[Any]:
        """See `Cache.get_entry`."""
        plan, tags = self._defaults.split(options)
        first = await self._try(key, plan)
        if is_plain_hit(first):
            return hit_entry(first, plan)
        return await self._reads.get(key, loader, plan.tagged(tags), first)

    async def _get(self, key: Key, loader: Loader, plan: Plan, tags: Keys) -> Any:
        first = await self._try(key, plan)
        if is_plain_hit(first):
            return plan.decode(first[1])
        return (await self._reads.get(key, loader, plan.tagged(tags), first)).value

    async def _try(self, key: Key, plan: Plan) -> FirstTry:
        """Goes straight to the client: the shared logic's layers would add a tenth to a hit."""
        if self._link.down or self._link.queue.waiting:
            return None
        try:
            answer: Answer = await self._runtime.client.execute_command(
                "CACHEASIDE.GET", key, *plan.read, **RAW
            )
        except FAILURES as error:
            return error
        return answer

    @overload
    async def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Awaitable[Mapping[K, Loaded[T] | None]]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T | None]: ...
    @overload
    async def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Awaitable[Mapping[K, T]]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T | None]: ...
    async def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Awaitable[Mapping[K, Any]]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, Any]:
        """See `Cache.get_many`."""
        return await self._reads.get_many(ids, loader, key, self._defaults.plan(options))

    async def preload(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Awaitable[Mapping[K, object]]],
        *,
        key: Callable[[K], Key] | None = None,
        batch_size: int = 500,
        **options: Unpack[Options],
    ) -> int:
        """See `Cache.preload`."""
        return await self._reads.preload(ids, loader, key, batch_size, self._defaults.plan(options))

    def cached(
        self,
        key: str | Callable[..., Key],
        *,
        ignore: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> AsyncDecorator:
        """See `Cache.cached`."""

        def decorate(function: Callable[..., Any]) -> Any:
            binding = Binding(function, key, ignore, self._defaults, options)

            async def read(*args: Any, **kwargs: Any) -> Any:
                return await self._get(*binding.call(args, kwargs))

            return binding.wrap(read, self.invalidate)

        return decorate

    @asynccontextmanager
    async def writing(self, *keys: Key, hold: Seconds = HOLD) -> AsyncIterator[Write]:
        """See `Cache.writing`."""
        holds = await self._writes.begin(keys, hold)
        write = Write(self._defaults)
        try:
            yield write
        except BaseException as error:
            await self._writes.abort(holds, write, error)
            raise
        await self._writes.commit(holds, write)

    async def invalidate(self, *keys: Key, soft: bool = False, version: int | None = None) -> int:
        """See `Cache.invalidate`."""
        return await self._writes.invalidate(keys, soft, version)

    async def hold(self, *keys: Key, time: Seconds) -> None:
        """See `Cache.hold`."""
        await self._writes.hold(keys, time)

    async def purge(self, *, tags: Keys = (), prefixes: Keys = (), soft: bool = False) -> None:
        """See `Cache.purge`."""
        await self._writes.purge(tags, prefixes, soft)

    async def build_filter(
        self,
        prefix: Key,
        scan: Callable[[], AsyncIterable[Key] | Iterable[Key]],
        *,
        capacity: int,
        ttl: Seconds,
        error_rate: float = 0.01,
    ) -> int:
        """See `Cache.build_filter`."""
        return await self._writes.build_filter(prefix, scan, capacity, ttl, error_rate)

    async def drop_filter(self, prefix: Key) -> None:
        await self._writes.drop_filter(prefix)

    async def aclose(self) -> None:
        """See `Cache.close`."""
        await self._runtime.close()
        if self._owns_client:
            await self._runtime.client.aclose()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
