"""Counts of what the server cannot see."""

import logging
import threading
from collections import Counter
from dataclasses import dataclass
from typing import Literal

log = logging.getLogger("cacheaside")


@dataclass(frozen=True, slots=True)
class Stats:
    """Totals for one cache object. Hits, misses and write outcomes are in CACHEASIDE.STATS."""

    redis_errors: int = 0
    fallback_loads: int = 0
    loader_errors: int = 0
    stale_on_error: int = 0
    unavailable: int = 0
    coalesced: int = 0
    failed_invalidations: int = 0


Name = Literal[
    "redis_errors",
    "fallback_loads",
    "loader_errors",
    "stale_on_error",
    "unavailable",
    "coalesced",
    "failed_invalidations",
]


class Counters:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._counts: Counter[str] = Counter()

    def add(self, name: Name) -> None:
        with self._lock:
            self._counts[name] += 1

    def snapshot(self) -> Stats:
        with self._lock:
            return Stats(**self._counts)
