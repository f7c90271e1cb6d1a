"""Calls a filter's scan, and refuses keys that an earlier build has had.

A QuerySet or a task gives what it gave before, and an iterator only what is left. But one cursor
that the scan runs again is as good as new. Nothing is kept alive to be compared, as it may hold a
connection.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from ._errors import CacheError
from ._runtime import Runtime

_USED_UP = "scan returned what it had before, so it would hide rows: query again"

_results: WeakValueDictionary[int, Any] = WeakValueDictionary()
# By id, as a map takes no weak reference. Another object may have the id by now.
_partly_read: set[int] = set()


@asynccontextmanager
async def scanning(
    scan: Callable[[], Any], runtime: Runtime, count: Callable[[], int]
) -> AsyncIterator[AsyncIterator[Any]]:
    """`count` says how many keys have been taken."""
    each: Any
    async with _called(scan, runtime) as keys, aclosing(runtime.iterate(keys)) as each:
        if not isinstance(keys, Iterator | AsyncIterator):
            yield each
            return
        doubtful = id(keys) in _partly_read
        _partly_read.add(id(keys))
        yield each
        if each.ag_frame is not None:
            return
        _partly_read.discard(id(keys))
    if (doubtful or not count()) and not await _is_renewed(keys, scan, runtime):
        raise CacheError(_USED_UP)


async def _is_renewed(ended: Any, scan: Callable[[], Any], runtime: Runtime) -> bool:
    """A scan that queries afresh gives another iterator, or fills this one again."""
    async with _called(scan, runtime) as keys, aclosing(runtime.iterate(keys)) as each:
        return keys is not ended or await anext(each, None) is not None


@asynccontextmanager
async def _called(scan: Callable[[], Any], runtime: Runtime) -> AsyncIterator[Any]:
    keys = _unused(scan())
    if inspect.isawaitable(keys):
        keys = _unused(await runtime.resolve(keys))
    try:
        yield keys
    finally:
        # It may have a transaction open.
        if inspect.isasyncgen(keys):
            await keys.aclose()
        elif inspect.isgenerator(keys):
            keys.close()


def _unused(result: Any) -> Any:
    if not isinstance(result, Collection | Iterator | AsyncIterator):
        if id(result) in _results:
            raise CacheError(_USED_UP)
        with suppress(TypeError):  # It takes no weak reference.
            _results[id(result)] = result
    return result
