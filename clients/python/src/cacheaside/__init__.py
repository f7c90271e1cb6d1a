"""Cache-aside on the cacheaside Redis module, for redis-py.

The logic is written once, as coroutines that do all their waiting through a `Runtime`:
`_reads`, `_loads`, `_coalescer` and `_writes`, on top of `_link`. `_asyncio` awaits them.
`_threads` gives them a runtime that blocks instead of suspending, and needs no event loop.
"""

from ._asyncio import AsyncCache
from ._decorator import Cached
from ._errors import CacheError, InvalidationError, Outdated, Unavailable, WaitTimeout
from ._options import Options
from ._stats import Stats
from ._threads import Cache
from ._values import BYTES, JSON, TEXT, Codec, Entry, Loaded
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
    "Stats",
    "Unavailable",
    "WaitTimeout",
    "Write",
]
