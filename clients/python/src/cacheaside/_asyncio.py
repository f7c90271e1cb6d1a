"""`AsyncCache`, for asyncio."""

import asyncio
import threading
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Hashable,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing, suppress
from contextvars import Context
from functools import partial
from importlib import import_module
from typing import Any, ClassVar, Self, TypeVar, Unpack, overload

import redis.asyncio as redis

from ._background import Background
from ._base import Base, Settings
from ._changes import Changes
from ._codecs import TEXT, Codec
from ._databases import close_django_connections, uses_django
from ._decorator import AsyncDecorator, Binding
from ._engine import Engine
from ._filters import Recipe
from ._handles import AsyncBuffer, AsyncRunning
from ._options import Options
from ._runtime import Command, Event, Job, Runtime
from ._transactions import Awaiter
from ._values import Entry, Key, Keys, Loaded, Seconds, T
from ._writes import HOLD, Write

K = TypeVar("K")
Scan = Callable[[], AsyncIterable[Key] | Awaitable[Iterable[Key]] | Iterable[Key]]


async def _cancellable(sending: Awaitable[None]) -> None:
    """redis-py sends with wait_for, which before Python 3.12 can swallow a cancellation."""
    task: Any = asyncio.current_task()
    cancellations = task.cancelling()
    await sending
    if task.cancelling() > cancellations:
        raise asyncio.CancelledError


class _Event(asyncio.Event):
    async def within(self, seconds: float) -> bool:
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self.wait()
        return self.is_set()


class _Asyncio(Runtime):
    # A task that is left over gets a warning when its loop is closed.
    linger = 0.0

    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[Any]] = set()
        self._callers: dict[object, object] = {}
        """The task that waits for each isolated one."""

    def event(self) -> _Event:
        return _Event()

    def is_cancelled(self) -> bool:
        task = asyncio.current_task()
        return bool(task and task.cancelling())

    def has_ended(self) -> bool:
        return all(task.done() or task.get_loop().is_closed() for task in list(self._tasks))

    async def isolate(self, job: Job[T]) -> T:
        task = asyncio.create_task(job, name="cacheaside")
        self._callers[task] = asyncio.current_task()
        try:
            return await task
        finally:
            del self._callers[task]

    def own_databases(self) -> AbstractAsyncContextManager[object]:
        if not uses_django():
            return super().own_databases()
        # Outside a request, all tasks' queries would share one thread and its connections.
        return import_module("asgiref.sync").ThreadSensitiveContext()  # type: ignore[no-any-return]

    def signal(self, event: Event) -> None:
        for task in list(self._tasks)[:1]:
            with suppress(RuntimeError):  # Its loop has been closed.
                task.get_loop().call_soon_threadsafe(event.set)

    async def blocking(self, call: Callable[[], T]) -> T:
        def run() -> T:
            try:
                return call()
            finally:
                close_django_connections()

        return await asyncio.to_thread(run)

    async def release_databases(self) -> None:
        if uses_django():
            # Its async queries all run on this one thread.
            await import_module("asgiref.sync").sync_to_async(close_django_connections)()

    async def resolve(self, result: Any) -> Any:
        return await result

    async def sleep(self, seconds: float) -> None:
        await asyncio.sleep(seconds)

    def spawn(self, job: Job[None], context: Context | None = None) -> None:
        self._start(job, Context() if context is None else context)

    async def shield(self, job: Job[T]) -> T:
        return await asyncio.shield(self._start(job))

    def _start(self, job: Job[T], context: Context | None = None) -> asyncio.Task[T]:
        # The event loop keeps only weak references to tasks.
        task = asyncio.create_task(job, name="cacheaside", context=context)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return task

    async def gather(self, jobs: Sequence[Job[T]]) -> list[T]:
        return await asyncio.gather(*jobs)

    async def iterate(self, items: Any) -> AsyncGenerator[Any, None]:
        if isinstance(items, AsyncIterable):
            async for item in items:
                yield item
        else:
            for item in items:
                yield item

    async def drain(self) -> None:
        own = asyncio.current_task()
        while others := self._tasks - {own, self._callers.get(own)}:
            await asyncio.wait(others)

    async def connect(self, connection: Any) -> None:
        await _cancellable(connection.connect())

    async def send(self, connection: Any, commands: Sequence[Command]) -> None:
        await _cancellable(connection.send_packed_command(connection.pack_commands(commands)))

    async def send_packed(self, connection: Any, parts: list[bytes]) -> None:
        await _cancellable(connection.send_packed_command(parts))

    async def has_input(self, connection: Any) -> bool:
        # Renamed in redis-py 8.
        can_read = getattr(connection, "can_read", None) or connection.can_read_destructive
        return bool(await can_read())

    async def receive(self, connection: Any, seconds: float) -> Any:
        return await connection.read_response(disable_decoding=True, timeout=seconds)

    async def disconnect(self, connection: Any) -> None:
        await connection.disconnect(nowait=True)

    async def close(self, client: Any) -> None:
        await client.aclose()


class _SpareLoop:
    """A loop on a thread of its own, for work that the caller's loop cannot be trusted to run."""

    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        self.thread = threading.Thread(target=self._serve, name="cacheaside", daemon=True)
        self._stop = asyncio.Event()
        self.thread.start()

    def _serve(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop) as runner:
            runner.run(self._stop.wait(), context=Context())

    def stop(self) -> None:
        self.loop.call_soon_threadsafe(self._stop.set)
        self.thread.join()


class AsyncCache(Base[redis.Redis | redis.RedisCluster]):
    """`Cache` for redis.asyncio: the same methods, awaited, with async loaders, on any loops."""

    _redis: ClassVar[Any] = redis

    def __init__(
        self,
        client: redis.Redis | redis.RedisCluster | str | None = None,
        **settings: Unpack[Settings],
    ) -> None:
        """See `Cache`."""
        self._closers: dict[Any, AsyncGenerator[None, None]] = {}
        self._spare: _SpareLoop | None = None
        self._lock = threading.Lock()
        super().__init__(client, **settings)

    def _engine(self) -> Engine:
        return self._engine_at(asyncio.get_running_loop())

    def _new_background(self) -> Background:
        return Background(asyncio.get_running_loop, _Asyncio)

    def _new_runtime(self, place: Hashable) -> Runtime:
        for loop in [loop for loop in list(self._closers) if loop.is_closed()]:
            self._closers.pop(loop, None)
            self._take_engines(loop)
        if place not in self._closers:
            closer = self._closers[place] = self._close_with(place)
            with suppress(StopIteration):
                closer.asend(None).send(None)
        return _Asyncio()

    async def _close_with(self, loop: Hashable) -> AsyncGenerator[None, None]:
        """A loop closes its async generators before it ends, and has no other hook for that."""
        try:
            yield
        finally:
            self._closers.pop(loop, None)
            await self._close_engines(loop)

    async def _close_engines(self, loop: Hashable) -> None:
        for engine in self._take_engines(loop):
            await engine.close()

    def _spare_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            self._spare = self._spare or _SpareLoop()
            return self._spare.loop

    @staticmethod
    def _run_apart(job: Callable[[Runtime], Job[None]]) -> None:
        # asyncio.run ends by starting a thread, which an interpreter that is ending refuses.
        with closing(asyncio.new_event_loop()) as loop:
            loop.run_until_complete(job(_Asyncio()))

    def _send_later(self, changes: Changes, awaiter: Awaiter | None) -> None:
        async def send() -> None:
            await self._engine().writes.send(changes, committed=True)

        if awaiter:
            awaiter(send())
        elif self.enabled:
            # A blocking commit holds up the caller's loop, if it has one at all.
            asyncio.run_coroutine_threadsafe(send(), self._spare_loop()).result()

    def _start_retrying(self) -> None:
        # The caller's loop may end with its request.
        job = self._backlog.run(self._engine)
        Context().run(asyncio.run_coroutine_threadsafe, job, self._spare_loop())

    def _after_fork(self) -> None:
        super()._after_fork()
        self._spare, self._lock = None, threading.Lock()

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
        plan, tags = self._defaults.split(options, loader)
        reads = self._engine().reads
        if plan.near and (entry := reads.from_copy(key, plan)):
            return entry.value
        return (await reads.get(key, loader, plan, tags)).value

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
        plan, tags = self._defaults.split(options, loader)
        reads = self._engine().reads
        if plan.near and (entry := reads.from_copy(key, plan)):
            return entry
        return await reads.get(key, loader, plan, tags)

    @overload
    async def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Awaitable[Mapping[K, Loaded[T] | None]]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T]: ...
    @overload
    async def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Awaitable[Mapping[K, T | None]]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T]: ...
    async def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Awaitable[Mapping[K, Any]]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, Any]:
        """See `Cache.get_many`."""
        plan = self._batch_plan(options, loader, key)
        return await self._engine().reads.get_many(ids, loader, key, plan)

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
        plan = self._batch_plan(options, loader, key)
        return await self._engine().reads.preload(ids, loader, key, batch_size, plan)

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
                name, plan = binding.key_of(args, kwargs), binding.plan(self._defaults, args)
                reads = self._engine().reads
                if plan.near and (entry := reads.from_copy(name, plan)):
                    return entry.value
                loader = partial(function, *args, **kwargs)
                return (await reads.get(name, loader, plan, binding.tags(args, kwargs))).value

            return binding.wrap(read, self.invalidate)

        return decorate

    @asynccontextmanager
    async def writing(self, *keys: Key, hold: Seconds = HOLD) -> AsyncIterator[Write]:
        """See `Cache.writing`."""
        writes, write = self._engine().writes, Write(self._defaults)
        await writes.begin(write, keys, hold)
        try:
            yield write
        except BaseException as error:
            await writes.finish(write, error)
            raise
        await writes.finish(write)

    async def invalidate(self, *keys: Key, soft: bool = False, version: int | None = None) -> int:
        """See `Cache.invalidate`."""
        return await self._engine().writes.invalidate(keys, soft, version)

    async def hold(self, *keys: Key, time: Seconds) -> None:
        """See `Cache.hold`."""
        await self._engine().writes.hold(keys, time)

    async def purge(self, *, tags: Keys = (), prefixes: Keys = (), soft: bool = False) -> None:
        """See `Cache.purge`."""
        await self._engine().writes.purge(tags, prefixes, soft)

    async def build_filter(
        self,
        prefix: Key,
        scan: Scan,
        *,
        capacity: int,
        ttl: Seconds,
        error_rate: float = 0.01,
    ) -> int:
        """See `Cache.build_filter`."""
        return await self._engine().filters.build(Recipe(prefix, scan, capacity, ttl, error_rate))

    async def keep_filter(
        self, prefix: Key, scan: Scan, *, capacity: int, ttl: Seconds, error_rate: float = 0.01
    ) -> AsyncRunning:
        """See `Cache.keep_filter`. It starts a task of the caller's loop."""
        keeper = self._keeper(Recipe(prefix, scan, capacity, ttl, error_rate))
        running = AsyncRunning(self._background, keeper)
        await running.start()
        return running

    async def drop_filter(self, prefix: Key) -> None:
        await self._engine().filters.drop(prefix)

    def buffer(
        self,
        name: Key,
        *,
        codec: Codec = TEXT,
        binary_ids: bool = False,
        wait_for_replica: bool = False,
    ) -> AsyncBuffer:
        """See `Cache.buffer`."""
        writer = self._writer(name, codec, binary_ids, wait_for_replica)
        return AsyncBuffer(self._background, writer)

    async def aclose(self) -> None:
        """See `Cache.close`. Other loops close their own connections as they end."""
        loop = asyncio.get_running_loop()
        await self._background.stop()
        with self._lock:
            spare, self._spare = self._spare, None
        if spare:
            await asyncio.to_thread(spare.stop)
        self._backlog.stop(self._engines.get(loop))
        await self._close_engines(loop)
        self._near.stop()
        if self._near.is_running:
            await asyncio.to_thread(self._near.join)
        self._backlog.report()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()
