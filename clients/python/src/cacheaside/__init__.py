"""Cache-aside on the cacheaside Redis module, for redis-py.

The logic is written once, as coroutines that do all their waiting through a `Runtime`. `_asyncio`
awaits them. `_threads` gives them a runtime that blocks instead of suspending, and needs no loop.

A read goes from `_reads` through `_link` to Redis, and on a miss to `_loads`. `_writes` sends
invalidations. Both ask `_views` about the caller's transactions, which `_frameworks` reports.

`_near` keeps copies inside the process, and `_syncs` makes each writer wait for everybody's.
"""

from . import _frameworks
from ._asyncio import AsyncCache
from ._base import Settings
from ._codecs import BYTES, JSON, TEXT, Codec
from ._decorator import Cached
from ._errors import (
    CacheError,
    InvalidationError,
    Outdated,
    Unavailable,
    UnsupportedValue,
    WaitTimeout,
)
from ._options import Options
from ._stats import Stats
from ._threads import Cache
from ._values import Entry, Loaded
from ._views import transaction
from ._writes import Write

__all__ = [
    "BYTES",
    "JSON",
    "TEXT",
    "AsyncCache",
    "Cache",
    "CacheError",
    "Cached",
    "Codec",
    "Entry",
    "InvalidationError",
    "Loaded",
    "Options",
    "Outdated",
    "Settings",
    "Stats",
    "Unavailable",
    "UnsupportedValue",
    "WaitTimeout",
    "Write",
    "transaction",
]

_frameworks.watch()
