"""Calls a filter's scan, and refuses a lazy result that another build has had.

A QuerySet or a task gives what it gave before, and an iterator only what is left. A cursor that is
run again cannot be told from those. Nothing is kept alive to be compared, as it may hold a
connection.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Collection
from contextlib import aclosing, asynccontextmanager
from typing import Any
from weakref import WeakValueDictionary

from ._errors import CacheError
from ._runtime import Runtime

_used: WeakValueDictionary[int, Any] = WeakValueDictionary()
# Those that take no weak reference, such as a map. Another object may have the id by now.
_partly_read: set[int] = set()


@asynccontextmanager
async def scanning(
    scan: Callable[[], Any], runtime: Runtime, count: Callable[[], int]
) -> AsyncIterator[AsyncIterator[Any]]:
    """`count` says how many keys have been taken."""
    each: Any
    async with _called(scan, runtime) as keys, aclosing(runtime.iterate(keys)) as each:
        is_lazy = not isinstance(keys, Collection)
        doubtful = id(keys) in _partly_read
        if is_lazy and _used.get(id(keys)) is not keys:
            _partly_read.add(id(keys))
        yield each
        if is_lazy and each.ag_frame is None:
            _partly_read.discard(id(keys))
            if doubtful or not count():
                async with _called(scan, runtime):
                    pass  # It raises unless the scan gives another result.


@asynccontextmanager
async def _called(scan: Callable[[], Any], runtime: Runtime) -> AsyncIterator[Any]:
    keys = scan()
    marks = [_mark_used(keys)]
    if inspect.isawaitable(keys) and (result := await runtime.resolve(keys)) is not keys:
        marks.append(_mark_used(keys := result))
    try:
        yield keys
    finally:
        # It may have a transaction open.
        if inspect.isasyncgen(keys):
            await keys.aclose()
        elif inspect.isgenerator(keys):
            keys.close()


def _mark_used(result: Any) -> object:
    """One that takes no weak reference is marked only for as long as the answer is kept."""
    if isinstance(result, Collection):
        return None
    if id(result) in _used:
        raise CacheError("scan returned what it had before, so it would hide rows: query again")
    try:
        mark = _used[id(result)] = result
    except TypeError:
        mark = _used[id(result)] = lambda: result
    return mark
