"""What `Cache` and `AsyncCache` are made of: their settings, and the engines that follow them."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, ClassVar, Generic, Self, TypeVar, Unpack, cast
from weakref import WeakSet, finalize

from . import _views as views
from ._background import Background
from ._backlog import Backlog
from ._buffer import Writer
from ._changes import Changes
from ._codecs import JSON, Codec
from ._decorator import codec_behind
from ._engine import Engine, Limits
from ._errors import CacheError
from ._filters import Recipe
from ._keeper import Keeper
from ._keys import Namespace
from ._near import Near, disown_all
from ._options import Defaults, Options, Plan
from ._runtime import Job, Runtime
from ._stats import Counters, Stats
from ._target import Target, target_of
from ._transactions import Awaiter
from ._values import Key, Seconds, millis

Client = TypeVar("Client")


class Settings(Options, total=False):
    """Keywords for a cache."""

    cluster: bool
    timeout: Seconds
    namespace: str | None
    enabled: bool
    max_fallback_loads: int
    max_waiting: int
    near_bytes: int


class Base(ABC, Generic[Client]):
    _redis: ClassVar[Any]
    """The module redis, or redis.asyncio."""

    def __init__(self, client: Client | str | None = None, **settings: Unpack[Settings]) -> None:
        """Takes a URL, or a client whose settings it copies. `configure` can give either later."""
        self.enabled = True
        """While it is False, every read runs its loader, and nothing is sent to Redis."""
        self._model: Client | str | None = None
        self._cluster = False
        self._timeout: float | None = None
        self._target: Target | None = None
        self._limits = Limits()
        self._defaults = Defaults(Namespace(None), {})
        self._counters = Counters()
        self._backlog = Backlog(self._start_retrying)
        self._background = self._new_background()
        self._renew_near()
        self._engines: dict[Hashable, Engine] = {}
        self._idle_engines: dict[Hashable, Engine] = {}
        self._replaced: list[tuple[Hashable, Engine]] = []
        self.configure(client, **settings)
        _caches.add(self)

    @classmethod
    def from_url(cls, url: str, **settings: Unpack[Settings]) -> Self:
        return cls(url, **settings)

    def configure(self, client: Client | str | None = None, **settings: Unpack[Settings]) -> None:
        """Changes what it is given, also for functions that are already decorated."""
        given: dict[str, Any] = dict(settings)
        enabled = given.pop("enabled", self.enabled)
        cluster = given.pop("cluster", self._cluster)
        timeout = self._timeout
        if "timeout" in given:
            timeout = millis("timeout", given.pop("timeout")) / 1000
        names = given.keys() & {"max_fallback_loads", "max_waiting", "near_bytes"}
        limits = replace(self._limits, **{name: given.pop(name) for name in names})
        namespace = self._defaults.namespace
        if "namespace" in given:
            namespace = Namespace(given.pop("namespace"))
        defaults = Defaults(namespace, cast(Options, self._defaults.options | given))

        model = self._model if client is None else client
        before = (self._model, self._cluster, self._timeout, self._limits)
        if (model, cluster, timeout, limits) != before:
            if model is not None:
                self._target = target_of(self._redis, model, cluster, timeout)
            self._model, self._cluster, self._timeout, self._limits = (
                model,
                cluster,
                timeout,
                limits,
            )
            # Calls may still be running on them, so they are closed with the cache.
            engines, self._engines = self._engines, {}
            self._replaced += engines.items()
            self._retire_near()
            self._renew_near()
        self._defaults, self.enabled = defaults, enabled

    @property
    def stats(self) -> Stats:
        store = self._near.store
        return self._counters.snapshot(near_copies=len(store), near_bytes=int(store.currsize))

    def _new_near(self) -> Near:
        return Near(self._limits.near_bytes, self._counters, self._run_apart)

    def _renew_near(self) -> None:
        self._near = self._new_near()
        # Its threads keep it alive, but not this object.
        self._retire_near: Callable[[], object] = finalize(self, self._near.retire)

    def _engine_at(self, place: Hashable) -> Engine:
        """`place` is an event loop, or None for threads."""
        engines = self._engines if self.enabled else self._idle_engines
        return engines.get(place) or engines.setdefault(place, self._new_engine(place))

    def _new_engine(self, place: Hashable) -> Engine:
        if self.enabled and not self._target:
            raise CacheError(
                "this cache has no Redis: call configure(url), or set enabled to False"
            )
        return Engine(
            self._target if self.enabled else None,
            self._limits,
            self._new_runtime(place),
            self._counters,
            self._backlog if self.enabled else Backlog(lambda: None),
            self._near if self.enabled else self._new_near(),
            self._send_later,
            lambda: self._defaults.namespace,
        )

    def _take_engines(self, place: Hashable) -> list[Engine]:
        """For closing. The next call makes a new one."""
        taken = [pair for pair in self._replaced if pair[0] is place]
        for pair in taken:
            self._replaced.remove(pair)
        current = [each.pop(place, None) for each in (self._engines, self._idle_engines)]
        return [engine for _, engine in taken] + [engine for engine in current if engine]

    def _batch_plan(self, options: Options, loader: Callable[..., Any], key_of: object) -> Plan:
        codec = None if "codec" in options else codec_behind(key_of, self._defaults)
        if codec and codec is not JSON:
            options["codec"] = codec
        return self._defaults.plan(options, loader)

    def _writer(self, name: Key, codec: Codec, binary_ids: bool, wait_for_replica: bool) -> Writer:
        def namespace() -> Namespace:
            return self._defaults.namespace

        return Writer(self._engine, namespace, name, codec, binary_ids, wait_for_replica)

    def _keeper(self, recipe: Recipe) -> Keeper:
        # A mistake is raised here, rather than logged by the keeper.
        self._engine().filters.new_build(recipe)
        return Keeper(self._engine, recipe)

    @abstractmethod
    def _engine(self) -> Engine:
        """The caller's."""

    @abstractmethod
    def _new_background(self) -> Background: ...

    @abstractmethod
    def _new_runtime(self, place: Hashable) -> Runtime: ...

    @staticmethod
    @abstractmethod
    def _run_apart(job: Callable[[Runtime], Job[None]]) -> None:
        """Runs a job to its end on the calling thread, with a runtime of its own."""

    @abstractmethod
    def _send_later(self, changes: Changes, awaiter: Awaiter | None) -> None:
        """Sends what waited for a transaction, from the blocking code that ended it."""

    @abstractmethod
    def _start_retrying(self) -> None:
        """Runs the backlog where it outlives the caller."""

    def _after_fork(self) -> None:
        """The child has the parent's locks, queues and sockets, but not the threads behind them."""
        engines = [*self._engines.values(), *self._idle_engines.values()]
        engines += [engine for _, engine in self._replaced]
        for engine in engines:
            engine.disown()
        # Their finalizers would act on connections and event loops that are the parent's.
        _inherited.extend([*engines, self._near])
        self._engines, self._idle_engines, self._replaced = {}, {}, []
        self._counters = Counters()
        self._backlog.after_fork()
        self._background.after_fork()
        self._retire_near()
        self._renew_near()


_caches: WeakSet[Base[Any]] = WeakSet()
_inherited: list[Engine | Near] = []


def _after_fork() -> None:
    views.forget()
    disown_all()
    for cache in list(_caches):
        cache._after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
