"""Cache-aside on the cacheaside Redis module, for redis-py.

The logic is written once, as coroutines that do all their waiting through a `Runtime`. `_asyncio`
awaits them. `_threads` gives them a runtime that blocks instead of suspending, and needs no loop.

A read goes from `_reads` through `_link` to Redis, and on a miss to `_loads`. `_writes` sends
invalidations. Both ask `_views` about the caller's transactions, which `_frameworks` reports.

`_near` keeps copies inside the process, and `_syncs` makes each writer wait for everybody's.

A buffer's write goes from `_buffer` through `_once`. `_worker` claims its batches, and `_saving`
puts each in the database. `_filters` builds a filter, and `_keeper` does so when it is due.
"""

from . import _frameworks
from ._asyncio import AsyncCache
from ._base import Settings
from ._codecs import BYTES, JSON, TEXT, Codec
from ._decorator import Cached
from ._errors import (
    BufferWriteError,
    CacheError,
    InvalidationError,
    Outdated,
    Unavailable,
    UnsupportedValue,
    WaitTimeout,
)
from ._handles import AsyncBuffer, AsyncRunning, AsyncWorker, Buffer, Running, Worker
from ._options import Options
from ._saving import Row
from ._stats import Stats
from ._threads import Cache
from ._values import Entry, Loaded
from ._views import transaction
from ._writes import Write

__all__ = [
    "BYTES",
    "JSON",
    "TEXT",
    "AsyncBuffer",
    "AsyncCache",
    "AsyncRunning",
    "AsyncWorker",
    "Buffer",
    "BufferWriteError",
    "Cache",
    "CacheError",
    "Cached",
    "Codec",
    "Entry",
    "InvalidationError",
    "Loaded",
    "Options",
    "Outdated",
    "Row",
    "Running",
    "Settings",
    "Stats",
    "Unavailable",
    "UnsupportedValue",
    "WaitTimeout",
    "Worker",
    "Write",
    "transaction",
]

_frameworks.watch()
