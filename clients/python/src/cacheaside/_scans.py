"""Calls a filter's scan, and refuses keys that an earlier build has had.

An iterator gives nothing the second time, and a QuerySet what it gave the first. None is kept
alive to be compared, as it may hold a connection.
"""

import inspect
from collections.abc import AsyncIterator, Callable, Collection, Iterator, MutableMapping
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any

from ._errors import CacheError
from ._runtime import Runtime

_USED_UP = "scan returned what it had before, so it would hide rows: query again"


@asynccontextmanager
async def scanning(
    scan: Callable[[], Any],
    used: MutableMapping[int, Any],
    runtime: Runtime,
    count: Callable[[], int],
) -> AsyncIterator[AsyncIterator[Any]]:
    """`used` has weak references. `count` says how many keys have been taken."""
    async with _called(scan, runtime) as keys:
        if used.get(id(keys)) is keys is not None:
            raise CacheError(_USED_UP)
        if not isinstance(keys, Collection):
            with suppress(TypeError):  # It takes no weak reference.
                used[id(keys)] = keys
        async with aclosing(runtime.iterate(keys)) as each:
            yield each
    if not count() and isinstance(keys, Iterator | AsyncIterator):
        # An empty table gives a new iterator each time.
        async with _called(scan, runtime) as again:
            if again is keys:
                raise CacheError(_USED_UP)


@asynccontextmanager
async def _called(scan: Callable[[], Any], runtime: Runtime) -> AsyncIterator[Any]:
    keys = scan()
    if inspect.isawaitable(keys):
        keys = await runtime.resolve(keys)
    try:
        yield keys
    finally:
        # It may have a transaction open.
        if inspect.isasyncgen(keys):
            await keys.aclose()
        elif inspect.isgenerator(keys):
            keys.close()
