"""`Cache`, for code that blocks."""

import inspect
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import copy_context
from typing import Any, Self, TypeVar, Unpack, overload
from weakref import WeakSet

import redis
from redis.retry import Retry

from ._base import HOLD, Base
from ._decorator import Binding, Decorator
from ._link import FAILURES, Answer, FirstTry
from ._options import Options, Plan
from ._reads import Loader, hit_entry, is_plain_hit
from ._runtime import RAW, Command, Job, Runtime
from ._values import Entry, Key, Keys, Loaded, Seconds, T
from ._writes import Write

K = TypeVar("K")


def _run(job: Job[T]) -> T:
    """Nothing in `_Threads` suspends, so a coroutine that uses it ends in its first step."""
    try:
        job.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    raise AssertionError("a blocking call was suspended")


class _Event(threading.Event):
    async def within(self, seconds: float) -> bool:
        return self.wait(seconds)


class _Threads(Runtime):
    event = _Event
    pool_class = redis.ConnectionPool

    def __init__(self, client: Any, max_waiting: int) -> None:
        if not isinstance(client, (redis.Redis, redis.RedisCluster)):
            raise TypeError("Cache takes a redis.Redis or RedisCluster; see also AsyncCache")
        super().__init__(client, max_waiting, clustered=isinstance(client, redis.RedisCluster))
        self._lock = threading.Lock()
        self._threads: WeakSet[threading.Thread] = WeakSet()

    def pool_of(self, key: Key) -> Any:
        client = self.client
        if self.clustered:
            client = client.get_redis_connection(client.get_node_from_key(key))
        return client.connection_pool

    @property
    def pooled(self) -> bool:
        return self.clustered or self.client.connection is None

    async def resolve(self, result: Any) -> Any:
        return result

    async def block(self, key: Key, command: Command, seconds: float) -> Any:
        pool = self.waiting_pool(key)
        connection = pool.get_connection()
        try:
            connection.send_command(*command)
            if not connection.can_read(seconds):
                raise redis.TimeoutError("no answer to a blocked read")
            return connection.read_response(disable_decoding=True)
        except BaseException:
            connection.disconnect()
            raise
        finally:
            pool.release(connection)

    async def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def spawn(self, job: Job[None]) -> None:
        thread = threading.Thread(
            target=copy_context().run, args=(_run, job), name="cacheaside", daemon=True
        )
        thread.start()
        with self._lock:
            self._threads.add(thread)

    async def shield(self, job: Job[T]) -> T:
        return await job

    async def iterate(self, items: Any) -> AsyncIterator[Any]:
        for item in items:
            yield item

    async def drain(self) -> None:
        with self._lock:
            threads = list(self._threads)
        for thread in threads:
            thread.join()


class Cache(Base[redis.Redis | redis.RedisCluster]):
    """Cache-aside through a redis-py client. One object serves all threads."""

    _runtime_class = _Threads
    _standalone_class = redis.Redis
    _cluster_class = redis.RedisCluster
    _retry_class = Retry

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
        return self._get(key, loader, *self._defaults.split(options))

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
        plan, tags = self._defaults.split(options)
        first = self._try(key, plan)
        if is_plain_hit(first):
            return hit_entry(first, plan)
        return _run(self._reads.get(key, loader, plan.tagged(tags), first))

    def _get(self, key: Key, loader: Loader, plan: Plan, tags: Keys) -> Any:
        first = self._try(key, plan)
        if is_plain_hit(first):
            return plan.decode(first[1])
        return _run(self._reads.get(key, loader, plan.tagged(tags), first)).value

    def _try(self, key: Key, plan: Plan) -> FirstTry:
        """Goes straight to the client: the shared logic's layers would add a tenth to a hit."""
        if self._link.down or self._link.queue.waiting:
            return None
        try:
            answer: Answer = self._runtime.client.execute_command(
                "CACHEASIDE.GET", key, *plan.read, **RAW
            )
        except FAILURES as error:
            return error
        return answer

    @overload
    def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Mapping[K, Loaded[T] | None]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T | None]: ...
    @overload
    def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Mapping[K, T]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, T | None]: ...
    def get_many(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Mapping[K, Any]],
        *,
        key: Callable[[K], Key] | None = None,
        **options: Unpack[Options],
    ) -> dict[K, Any]:
        """A value for each id, loading the misses in one call. Without `key`, ids are keys."""
        return _run(self._reads.get_many(ids, loader, key, self._defaults.plan(options)))

    def preload(
        self,
        ids: Iterable[K],
        loader: Callable[[list[K]], Mapping[K, object]],
        *,
        key: Callable[[K], Key] | None = None,
        batch_size: int = 500,
        **options: Unpack[Options],
    ) -> int:
        """Loads the ids, cached or not, except those being loaded. Returns how many it loaded."""
        plan = self._defaults.plan(options)
        return _run(self._reads.preload(ids, loader, key, batch_size, plan))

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
                return self._get(*binding.call(args, kwargs))

            return binding.wrap(read, self.invalidate)

        return decorate

    @contextmanager
    def writing(self, *keys: Key, hold: Seconds = HOLD) -> Iterator[Write]:
        """Goes around a transaction: holds the keys before it, and invalidates them after it."""
        holds = _run(self._writes.begin(keys, hold))
        write = Write(self._defaults)
        try:
            yield write
        except BaseException as error:
            _run(self._writes.abort(holds, write, error))
            raise
        _run(self._writes.commit(holds, write))

    def invalidate(self, *keys: Key, soft: bool = False, version: int | None = None) -> int:
        """Call it after the commit. Returns how many of the keys had a value or a running load."""
        return _run(self._writes.invalidate(keys, soft, version))

    def hold(self, *keys: Key, time: Seconds) -> None:
        """Invalidates now, stores nothing for `time`, then invalidates again."""
        _run(self._writes.hold(keys, time))

    def purge(self, *, tags: Keys = (), prefixes: Keys = (), soft: bool = False) -> None:
        """Invalidates every entry with one of the tags or prefixes, on every node."""
        _run(self._writes.purge(tags, prefixes, soft))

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
        return _run(self._writes.build_filter(prefix, scan, capacity, ttl, error_rate))

    def drop_filter(self, prefix: Key) -> None:
        _run(self._writes.drop_filter(prefix))

    def close(self) -> None:
        """Waits for background refreshes, and closes the connections that this object opened."""
        _run(self._runtime.close())
        if self._owns_client:
            self._runtime.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
