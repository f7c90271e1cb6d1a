"""Counts of what the server cannot see."""

import logging
import threading
from collections import Counter, defaultdict
from dataclasses import dataclass
from time import monotonic
from typing import Literal

log = logging.getLogger("cacheaside")

_LOG_EVERY = 10.0


def described(error: BaseException) -> str:
    """On one line of printable ASCII. The repr of redis-py's errors leaves their message out."""
    return f"{type(error).__name__}: {error}".encode("unicode_escape").decode()[:1000]


class Throttle:
    """For a log line about something that may go on happening."""

    def __init__(self) -> None:
        self._quiet_until = 0.0

    def allows(self) -> bool:
        if allowed := monotonic() >= self._quiet_until:
            self._quiet_until = monotonic() + _LOG_EVERY
        return allowed


@dataclass(frozen=True, slots=True)
class Stats:
    """Totals for one cache object. Hits, misses and write outcomes are in CACHEASIDE.STATS."""

    redis_errors: int = 0
    fallback_loads: int = 0
    loader_errors: int = 0
    decode_errors: int = 0
    stale_on_error: int = 0
    unavailable: int = 0
    coalesced: int = 0
    failed_invalidations: int = 0
    failed_buffer_writes: int = 0
    saved_batches: int = 0
    saved_rows: int = 0
    dead_rows: int = 0
    repeated_batches: int = 0
    worker_failures: int = 0
    filter_builds: int = 0
    filter_failures: int = 0
    near_hits: int = 0
    near_failures: int = 0
    near_waits: int = 0
    near_copies: int = 0
    """How many there are now."""
    near_bytes: int = 0
    """What they take now."""


Name = Literal[
    "redis_errors",
    "fallback_loads",
    "loader_errors",
    "decode_errors",
    "stale_on_error",
    "unavailable",
    "coalesced",
    "failed_invalidations",
    "failed_buffer_writes",
    "saved_batches",
    "saved_rows",
    "dead_rows",
    "repeated_batches",
    "worker_failures",
    "filter_builds",
    "filter_failures",
    "near_failures",
    "near_waits",
]


class Counters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()
        self._throttles: defaultdict[Name, Throttle] = defaultdict(Throttle)
        self.near_hits = 0
        """Counted without the lock, which would add a tenth to each."""

    def add(self, name: Name, count: int = 1) -> None:
        with self._lock:
            self._counts[name] += count

    def warn(self, name: Name, message: str, *arguments: object) -> None:
        """Counts something that may happen to every read, and logs it now and then."""
        self.add(name)
        if self._throttles[name].allows():
            log.warning(message, *arguments)

    def snapshot(self, **gauges: int) -> Stats:
        with self._lock:
            return Stats(**self._counts, **gauges, near_hits=self.near_hits)
