"""What `Cache` and `AsyncCache` are made of."""

from typing import Any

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


class Base:
    def __init__(self, runtime: Runtime, max_fallback_loads: int, options: Options) -> None:
        if max_fallback_loads < 0:
            raise ValueError(f"max_fallback_loads is at least 0, not {max_fallback_loads!r}")
        self._runtime = runtime
        self._defaults = Defaults(options)
        self._counters = Counters()
        self._link = link = Link(runtime, self._counters)
        self._reads = Reads(link, max_fallback_loads)
        self._writes = Writes(link)
        self._owns_client = False

    @property
    def stats(self) -> Stats:
        return self._counters.snapshot()


def impatient(timeout: Seconds, retry_class: Any) -> dict[str, Any]:
    """Client settings for a cache, where giving up early beats redis-py's many retries."""
    seconds = millis("timeout", timeout) / 1000
    return {
        "socket_timeout": seconds,
        "socket_connect_timeout": seconds,
        "retry": retry_class(NoBackoff(), 1, supported_errors=(errors.ConnectionError,)),
    }
