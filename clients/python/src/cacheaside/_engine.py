"""Puts the parts together, for all threads or for one event loop."""

from collections.abc import Callable
from dataclasses import dataclass

from ._backlog import Backlog
from ._coalescer import Coalescer
from ._connections import disown
from ._filters import Filters
from ._keys import Namespace
from ._link import Link, NoLink
from ._loads import Loads
from ._near import Near
from ._reads import Reads
from ._redis_link import RedisLink
from ._runtime import Runtime
from ._stats import Counters
from ._target import Target
from ._transactions import Send
from ._writes import Writes


@dataclass(frozen=True, slots=True)
class Limits:
    max_fallback_loads: int = 8
    max_waiting: int = 64
    near_bytes: int = 64 * 2**20

    def __post_init__(self) -> None:
        for name, least in ("max_fallback_loads", 0), ("max_waiting", 1), ("near_bytes", 1):
            if not isinstance(value := getattr(self, name), int) or value < least:
                raise ValueError(f"{name} is a whole number of at least {least}, not {value!r}")


class Engine:
    def __init__(
        self,
        target: Target | None,
        limits: Limits,
        runtime: Runtime,
        counters: Counters,
        backlog: Backlog,
        near: Near,
        send_later: Send,
        namespace: Callable[[], Namespace],
    ) -> None:
        """With no target, it is that of a cache that is switched off."""
        redis = target and RedisLink(target, runtime, counters, limits.max_waiting, near)
        self._servers = redis and redis.servers
        self.runtime = runtime
        self.counters = counters
        self.link: Link = redis or NoLink()
        link = self.link
        self._loads = loads = Loads(link, runtime, counters, send_later, limits.max_fallback_loads)
        self.writes = writes = Writes(link, runtime, counters, backlog, send_later, namespace)
        coalescer = Coalescer(runtime, counters)
        self.reads = Reads(link, runtime, counters, backlog, loads, writes, coalescer, near)
        self.filters = Filters(link, runtime, namespace)

    async def close(self) -> None:
        await self._loads.close()
        await self.runtime.drain()
        if self._servers:
            await self._servers.close()

    def disown(self) -> None:
        if self._servers:
            disown(self._servers.own_connections())
