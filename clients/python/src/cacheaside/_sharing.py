"""Gives each caller a value that no other can change, for less than decoding it again."""

from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from enum import Enum
from functools import lru_cache, partial
from itertools import repeat
from sys import getsizeof
from typing import Any
from uuid import UUID

from ._copies import SCALARS, is_model, parts_of

_ATOMS = SCALARS | {UUID, date, datetime, time, timedelta}
# Bytes of what `_copier` makes for one list or dict, at most.
_COPIER_SIZE = 400

Maker = Callable[[], Any]


def maker_of(value: Any, immutable: bool) -> tuple[Maker, int] | None:
    """What makes the value for each caller, and the bytes that it takes. It keeps the value.

    What is immutable is shared. The lists and dicts around that are copied.
    """
    if immutable or _is_immutable(value):
        return repeat(value).__next__, _size_of(value)
    containers: set[int] = set()
    copier = _copier(value, containers)
    return copier and (copier, _size_of(value) + _COPIER_SIZE * len(containers))


def _copier(value: Any, seen: set[int]) -> Maker | None:
    # One that is there twice, as pickle can make it, would come back as two.
    if type(value) not in (dict, list) or id(value) in seen:
        return None
    seen.add(id(value))
    if type(value) is dict and not all(map(_is_immutable, value)):
        return None
    inner = []
    for place, part in value.items() if type(value) is dict else enumerate(value):
        if not _is_immutable(part):
            if not (copier := _copier(part, seen)):
                return None
            inner.append((place, copier))
    return partial(_copy, value, inner) if inner else value.copy


def _copy(value: Any, inner: list[tuple[Any, Maker]]) -> Any:
    copy = value.copy()
    for place, copier in inner:
        copy[place] = copier()
    return copy


def _is_immutable(value: Any) -> bool:
    kind = type(value)
    if kind in _ATOMS or isinstance(value, Enum):
        return True
    if isinstance(value, (tuple, frozenset)):
        return not hasattr(value, "__dict__") and all(map(_is_immutable, value))
    # A frozen model's private attributes can still be set, and they come as a dict.
    return _is_frozen(kind) and all(map(_is_immutable, _parts(value)))  # type: ignore[arg-type]


@lru_cache(1024)
def _is_frozen(kind: type) -> bool:
    # A subclass of a frozen dataclass takes new attributes, unless it is one itself.
    params = vars(kind).get("__dataclass_params__")
    if not (params.frozen if params else getattr(kind, "model_config", {}).get("frozen")):
        return False
    # What such a property returns stays in the object, and may be a list.
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return not any(type(member).__name__ == "cached_property" for member in members)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, (set, frozenset)):
        return list(value)
    if isinstance(value, dict):
        return [*value, *value.values()]
    return [*(parts_of(value) or ()), *getattr(value, "__dict__", {}).values()]


def _size_of(value: Any) -> int:
    size, seen, left = 0, set(), [value]
    while left:
        if id(each := left.pop()) in seen or isinstance(each, (Enum, type)):
            continue
        seen.add(id(each))
        size += getsizeof(each)
        if type(each) not in _ATOMS:
            left += _parts(each)
            if hasattr(each, "__dict__"):
                size += getsizeof(vars(each))
            if is_model(each):
                size += getsizeof(each.model_fields_set)
    return size
