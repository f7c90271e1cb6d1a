"""What `Cache` and `AsyncCache` are made of."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, Self, TypeVar, Unpack

from redis import exceptions as errors
from redis.backoff import NoBackoff

from ._link import Link
from ._options import Defaults, Options
from ._reads import Reads
from ._runtime import Runtime
from ._stats import Counters, Stats
from ._values import Seconds, millis
from ._writes import Writes

MAX_FALLBACK_LOADS = 8
MAX_WAITING = 64
HOLD = 10

Client = TypeVar("Client")


class Base(Generic[Client]):
    # Each subclass names its blocking or asyncio kind of these.
    _runtime_class: ClassVar[Callable[..., Runtime]]
    _standalone_class: ClassVar[Any]
    _cluster_class: ClassVar[Any]
    _retry_class: ClassVar[Any]

    def __init__(
        self,
        client: Client,
        *,
        max_fallback_loads: int = MAX_FALLBACK_LOADS,
        max_waiting: int = MAX_WAITING,
        **options: Unpack[Options],
    ) -> None:
        """Uses the client as it is, with its time-outs and retries, and leaves it open."""
        runtime = type(self)._runtime_class(client, max_waiting)
        if max_fallback_loads < 0:
            raise ValueError(f"max_fallback_loads is at least 0, not {max_fallback_loads!r}")
        self._runtime = runtime
        self._defaults = Defaults(options)
        self._counters = Counters()
        self._link = link = Link(runtime, self._counters)
        self._reads = Reads(link, max_fallback_loads)
        self._writes = Writes(link)
        self._owns_client = False

    @classmethod
    def from_url(
        cls,
        url: str,
        *,
        cluster: bool = False,
        timeout: Seconds = 1,
        max_fallback_loads: int = MAX_FALLBACK_LOADS,
        max_waiting: int = MAX_WAITING,
        **options: Unpack[Options],
    ) -> Self:
        """Makes its own client, which takes Redis for down after `timeout`."""
        seconds = millis("timeout", timeout) / 1000
        kind = cls._cluster_class if cluster else cls._standalone_class
        # For a cache, giving up early beats redis-py's many retries.
        retry = cls._retry_class(NoBackoff(), 1, supported_errors=(errors.ConnectionError,))
        client = kind.from_url(
            url, socket_timeout=seconds, socket_connect_timeout=seconds, retry=retry
        )
        cache = cls(
            client, max_fallback_loads=max_fallback_loads, max_waiting=max_waiting, **options
        )
        cache._owns_client = True
        return cache

    @property
    def stats(self) -> Stats:
        return self._counters.snapshot()
