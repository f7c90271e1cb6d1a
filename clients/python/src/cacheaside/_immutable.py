"""Tells which decoded values callers can share, and how much memory they take."""

from datetime import date, datetime, time, timedelta
from enum import Enum
from functools import lru_cache
from sys import getsizeof
from typing import Any
from uuid import UUID

from ._copies import SCALARS, is_model, parts_of

_ATOMS = SCALARS | {UUID, date, datetime, time, timedelta}


def is_immutable(value: Any) -> bool:
    kind = type(value)
    if kind in _ATOMS or isinstance(value, Enum):
        return True
    if isinstance(value, (tuple, frozenset)):
        return not hasattr(value, "__dict__") and all(map(is_immutable, value))
    # A frozen model's private attributes can still be set, and they come as a dict.
    return _is_frozen(kind) and all(map(is_immutable, _parts(value)))  # type: ignore[arg-type]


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


def size_of(value: Any) -> int:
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
