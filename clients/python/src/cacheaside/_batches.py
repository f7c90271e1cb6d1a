"""Turns a batch's ids into keys, and its loader into a `Source`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from ._loads import Source
from ._options import Plan
from ._runtime import Runtime
from ._values import Key

BatchLoader = Callable[[list[Any]], Any]
KeyOf = Callable[[Any], Key] | None


def check_batch(items: Iterable[Any], plan: Plan) -> None:
    if isinstance(items, (str, bytes)):
        raise TypeError("a batch takes several keys, not one string")
    if plan.min_version is not None:
        raise TypeError("min_version is for one key, not for a batch")


def ids_by_key(items: Iterable[Any], key_of: KeyOf, plan: Plan) -> dict[bytes, Any]:
    ids: dict[bytes, Any] = {}
    for item in items:
        key = key_of(item) if key_of else item
        if not isinstance(key, (str, bytes)):
            raise TypeError(f"{key!r} is not a key: pass key= to make keys from ids")
        if (other := ids.setdefault(plan.namespace.add(key), item)) != item:
            raise ValueError(f"{other!r} and {item!r} have the same key, {key!r}")
    return ids


def batch_source(ids: dict[bytes, Any], loader: BatchLoader, runtime: Runtime) -> Source:
    async def source(keys: list[bytes]) -> Mapping[bytes, Any]:
        asked = {ids[key]: key for key in keys}
        rows = await runtime.resolve(loader(list(asked)))
        if not isinstance(rows, Mapping):
            raise TypeError(f"a batch loader returns a mapping, not {type(rows).__name__}")
        # Rows under the wrong ids ("7" for 7) would otherwise be cached as "no such row".
        if strays := [item for item in rows if item not in asked]:
            raise ValueError(f"the loader returned {strays[0]!r}, which it was not asked for")
        return {asked[item]: row for item, row in rows.items()}

    return source
