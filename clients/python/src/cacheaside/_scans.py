"""Calls a filter's scan, and refuses keys that an earlier build has had.

A generator gives nothing the second time, and a QuerySet what it gave the first.
"""

import inspect
from collections import deque
from collections.abc import AsyncIterator, Callable, Collection, Iterator
from contextlib import aclosing, asynccontextmanager, suppress
from typing import Any
from weakref import WeakValueDictionary

from ._errors import CacheError
from ._runtime import Runtime

_used: WeakValueDictionary[int, Any] = WeakValueDictionary()
# For those that take no weak reference, such as a map. One that has ended holds no cursor open.
_ended: deque[Iterator[Any]] = deque(maxlen=64)


@asynccontextmanager
async def scanning(scan: Callable[[], Any], runtime: Runtime) -> AsyncIterator[AsyncIterator[Any]]:
    keys = _unused(scan())
    if inspect.isawaitable(keys):
        keys = _unused(await runtime.resolve(keys))
    try:
        each: Any
        async with aclosing(runtime.iterate(keys)) as each:
            yield each
            if each.ag_frame is None and isinstance(keys, Iterator) and id(keys) not in _used:
                _ended.append(keys)
    finally:
        # It may have a transaction open.
        if inspect.isasyncgen(keys):
            await keys.aclose()
        elif inspect.isgenerator(keys):
            keys.close()


def _unused(keys: Any) -> Any:
    if id(keys) in _used or id(keys) in map(id, _ended.copy()):
        raise CacheError("scan returned what it had before, so it would hide rows: query again")
    if not isinstance(keys, Collection):
        with suppress(TypeError):  # It takes no weak reference.
            _used[id(keys)] = keys
    return keys
