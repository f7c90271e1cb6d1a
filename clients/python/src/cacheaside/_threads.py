"""`Cache`, for code that blocks."""

import inspect
import threading
import time
from collections.abc import (
    AsyncGenerator,
    Callable,
    Hashable,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import Context
from functools import partial
from typing import Any, ClassVar, Self, TypeVar, Unpack, overload
from weakref import WeakSet

import redis

from ._background import Background
from ._base import Base
from ._changes import Changes
from ._codecs import TEXT, Codec
from ._databases import close_django_connections
from ._decorator import Binding, Decorator
from ._engine import Engine
from ._filters import Recipe
from ._handles import Buffer, Running
from ._options import Options
from ._runtime import Command, Event, Job, Runtime, run_blocking
from ._transactions import Awaiter
from ._values import Entry, Key, Keys, Loaded, Seconds, T
from ._writes import HOLD, Write

K = TypeVar("K")


class _Event(threading.Event):
    async def within(self, seconds: float) -> bool:
        return self.wait(seconds)


class _Threads(Runtime):
    linger = 5.0

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._threads: WeakSet[threading.Thread] = WeakSet()

    def event(self) -> _Event:
        return _Event()

    def signal(self, event: Event) -> None:
        event.set()

    async def blocking(self, call: Callable[[], T]) -> T:
        return call()

    async def release_databases(self) -> None:
        close_django_connections()

    async def resolve(self, result: Any) -> Any:
        return result

    async def sleep(self, seconds: float) -> None:
        time.sleep(max(seconds, 0))

    def spawn(self, job: Job[None], context: Context | None = None) -> None:
        run = (Context() if context is None else context).run
        thread = threading.Thread(
            target=run, args=(run_blocking, job), name="cacheaside", daemon=True
        )
        thread.start()
        with self._lock:
            self._threads.add(thread)

    async def shield(self, job: Job[T]) -> T:
        return await job

    async def gather(self, jobs: Sequence[Job[T]]) -> list[T]:
        # Not on an executor, which refuses work once the main thread has ended.
        async def run(job: Job[T], future: Future[T]) -> None:
            try:
                future.set_result(await job)
            except BaseException as error:
                future.set_exception(error)

        futures: list[Future[T]] = [Future() for _ in jobs]
        for job, future in zip(jobs, futures, strict=True):
            await self.spawn_or_run(run(job, future))
        return [future.result() for future in futures]

    async def iterate(self, items: Any) -> AsyncGenerator[Any, None]:
        for item in items:
            yield item

    async def drain(self) -> None:
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            if thread is not threading.current_thread():
                thread.join()

    async def connect(self, connection: Any) -> None:
        connection.connect()

    async def send(self, connection: Any, commands: Sequence[Command]) -> None:
        connection.send_packed_command(connection.pack_commands(commands))

    async def send_packed(self, connection: Any, parts: list[bytes]) -> None:
        connection.send_packed_command(parts)

    async def has_input(self, connection: Any) -> bool:
        return bool(connection.can_read(0))

    async def receive(self, connection: Any, seconds: float) -> Any:
        if not connection.can_read(seconds):
            return None
        return connection.read_response(disable_decoding=True)

    async def disconnect(self, connection: Any) -> None:
        connection.disconnect()

    async def close(self, client: Any) -> None:
        client.close()


class Cache(Base[redis.Redis | redis.RedisCluster]):
    """Cache-aside on redis-py. One object serves all threads, and survives a fork."""

    _redis: ClassVar[Any] = redis

    def _engine(self) -> Engine:
        return self._engine_at(None)

    def _new_background(self) -> Background:
        return Background(lambda: None, _Threads)

    def _new_runtime(self, place: Hashable) -> Runtime:
        return _Threads()

    @staticmethod
    def _run_apart(job: Callable[[Runtime], Job[None]]) -> None:
        run_blocking(job(_Threads()))

    def _send_later(self, changes: Changes, awaiter: Awaiter | None) -> None:
        run_blocking(self._engine().writes.send(changes, committed=True))

    def _start_retrying(self) -> None:
        _Threads().spawn(self._backlog.run(self._engine))

    @overload
    def get(self, key: Key, loader: Callable[[], Loaded[T]], **options: Unpack[Options]) -> T: ...
    @overload
    def get(
        self, key: Key, loader: Callable[[], Loaded[T] | None], **options: Unpack[Options]
    ) -> T | None: ...
    @overload
    def get(self, key: Key, loader: Callable[[], T], **options: Unpack[Options]) -> T: ...
    def get(self, key: Key, loader: Callable[[], Any], **options: Unpack[Options]) -> Any:
        """The key's value, from `loader` if need be. None means "no such row", and is cached."""
        plan, tags = self._defaults.split(options, loader)
        reads = self._engine_at(None).reads
        if plan.near and (entry := reads.from_copy(key, plan)):
            return entry.value
        return run_blocking(reads.get(key, loader, plan, tags)).value

    @overload
    def get_entry(
        self, key: Key, loader: Callable[[], Loaded[T]], **options: Unpack[Options]
    ) -> Entry[T]: ...
    @overload
    def get_entry(
        self, key: Key, loader: Callable[[], Loaded[T] | None], **options: Unpack[Options]
    ) -> Entry[T | None]: ...
    @overload
    def get_entry(
        self, key: Key, loader: Callable[[], T], **options: Unpack[Options]
    ) -> Entry[T]: ...
    def get_entry(
        self, key: Key, loader: Callable[[], Any], **options: Unpack[Options]
    ) -> Entry[Any]:
        """`get`, with the value's status, version and age."""
        plan, tags = self._defaults.split(options, loader)
        reads = self._engine().reads
        if plan.near and (entry := reads.from_copy(key, plan)):
            return entry
        return run_blocking(reads.get(key, loader, plan, tags))

    @overload
    def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Mapping[K, Loaded[T] | None]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T]: ...
    @overload
    def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Mapping[K, T | None]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T]: ...
    def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Mapping[K, Any]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, Any]:
        """The ids that have rows, loading the misses in one call. Without `key`, ids are keys."""
        plan = self._batch_plan(options, loader, key)
        return run_blocking(self._engine().reads.get_many(ids, loader, key, plan))

    def preload(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Mapping[K, object]],
        *,
        key: Callable[[K], Key] | None = None,
        batch_size: int = 500,
        **options: Unpack[Options],
    ) -> int:
        """Loads the ids, cached or not, except those being loaded. Returns how many it stored."""
        plan = self._batch_plan(options, loader, key)
        return run_blocking(self._engine().reads.preload(ids, loader, key, batch_size, plan))

    def cached(
        self,
        key: str | Callable[..., Key],
        *,
        ignore: Iterable[str] = (),
        **options: Unpack[Options],
    ) -> Decorator:
        """Makes a function its own loader. `key` and `tags` are templates over its parameters."""

        def decorate(function: Callable[..., Any]) -> Any:
            if inspect.iscoroutinefunction(function):
                raise TypeError("an async function needs AsyncCache.cached")
            binding = Binding(function, key, ignore, self._defaults, options)

            def read(*args: Any, **kwargs: Any) -> Any:
                name, plan = binding.key_of(args, kwargs), binding.plan(self._defaults, args)
                reads = self._engine_at(None).reads
                if plan.near and (entry := reads.from_copy(name, plan)):
                    return entry.value
                loader = partial(function, *args, **kwargs)
                return run_blocking(reads.get(name, loader, plan, binding.tags(args, kwargs))).value

            return binding.wrap(read, self.invalidate)

        return decorate

    @contextmanager
    def writing(self, *keys: Key, hold: Seconds = HOLD) -> Iterator[Write]:
        """Goes around a change: holds the keys before it, and invalidates them after its commit."""
        writes, write = self._engine().writes, Write(self._defaults)
        run_blocking(writes.begin(write, keys, hold))
        try:
            yield write
        except BaseException as error:
            run_blocking(writes.finish(write, error))
            raise
        run_blocking(writes.finish(write))

    def invalidate(self, *keys: Key, soft: bool = False, version: int | None = None) -> int:
        """Returns how many of the keys had a value or a load, or 0 if it waits for a commit."""
        return run_blocking(self._engine().writes.invalidate(keys, soft, version))

    def hold(self, *keys: Key, time: Seconds) -> None:
        """Invalidates now, stores nothing for `time`, then invalidates again."""
        run_blocking(self._engine().writes.hold(keys, time))

    def purge(self, *, tags: Keys = (), prefixes: Keys = (), soft: bool = False) -> None:
        """Invalidates every entry with one of the tags or prefixes, on every node."""
        run_blocking(self._engine().writes.purge(tags, prefixes, soft))

    def build_filter(
        self,
        prefix: Key,
        scan: Callable[[], Iterable[Key]],
        *,
        capacity: int,
        ttl: Seconds,
        error_rate: float = 0.01,
    ) -> int:
        """Keys under `prefix` that `scan` does not yield then read as None. Returns its count."""
        recipe = Recipe(prefix, scan, capacity, ttl, error_rate)
        return run_blocking(self._engine().filters.build(recipe))

    def keep_filter(
        self,
        prefix: Key,
        scan: Callable[[], Iterable[Key]],
        *,
        capacity: int,
        ttl: Seconds,
        error_rate: float = 0.01,
    ) -> Running:
        """Starts a thread that builds the filter when it is due, unless another process does."""
        keeper = self._keeper(Recipe(prefix, scan, capacity, ttl, error_rate))
        running = Running(self._background, keeper)
        running.start()
        return running

    def drop_filter(self, prefix: Key) -> None:
        run_blocking(self._engine().filters.drop(prefix))

    def buffer(
        self,
        name: Key,
        *,
        codec: Codec = TEXT,
        binary_ids: bool = False,
        wait_for_replica: bool = False,
    ) -> Buffer:
        """A write-behind buffer. `codec` is for the values of `put`."""
        return Buffer(self._background, self._writer(name, codec, binary_ids, wait_for_replica))

    def close(self) -> None:
        """Stops its workers and keepers, waits for background refreshes, and disconnects."""
        run_blocking(self._background.stop())
        self._backlog.stop(self._engines.get(None))
        for engine in self._take_engines(None):
            run_blocking(engine.close())
        self._near.stop()
        self._near.join()
        self._backlog.report()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
