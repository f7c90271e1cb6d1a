"""Compares a value with its decoded copy. Equality is not enough: a defaultdict equals a dict."""

from collections import deque
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from datetime import datetime, time, tzinfo
from decimal import Decimal
from typing import Any
from uuid import UUID

SCALARS = frozenset({str, int, float, bool, bytes, Decimal, type(None)})

# What drivers and arithmetic give in place of an annotated type: an empty sum is 0, for one.
_CONVERSIONS = {(int, float), (int, Decimal), (int, bool), (memoryview, bytes), (bytearray, bytes)}


def is_model(value: Any) -> bool:
    return hasattr(type(value), "__pydantic_fields_set__")


def parts_of(value: Any) -> list[Any] | None:
    """What a container holds, in an order that its copy shares."""
    if isinstance(value, (list, tuple, deque)):
        return list(value)
    if isinstance(value, dict):
        return list(value.values())
    if is_model(value):
        declared = map(vars(value).get, type(value).__pydantic_fields__)
        return [*declared, value.__pydantic_extra__, value.__pydantic_private__]
    if is_dataclass(value):
        return [getattr(value, each.name, None) for each in fields(value)]
    return None


def difference(value: Any, copy: Any) -> str | None:
    """Why the copy cannot stand in for the value, if it cannot."""
    kind, name = type(value), type(value).__name__
    if kind is not type(copy):
        # asyncpg has a UUID of its own.
        if ((kind, type(copy)) in _CONVERSIONS or isinstance(value, UUID)) and value == copy:
            return None
        return f"{name} would come back as {type(copy).__name__}"
    if kind not in SCALARS:
        if isinstance(value, (datetime, time)) and _zone(value) != _zone(copy):
            return f"{name} would lose its zone, {value.tzinfo}, so convert it to UTC"
        if is_model(value) and value.model_fields_set != copy.model_fields_set:
            return f"{name} would forget which of its fields were set"
        if (pairs := _pairs(value, copy)) is not None:
            return next(filter(None, (difference(*pair) for pair in pairs)), None)
    if _equal(value, copy):
        return None
    if hasattr(kind, "get_secret_value"):
        return f"{name} is written out only by a codec of your own"
    return f"one {name} would come back changed"


def _pairs(value: Any, copy: Any) -> list[tuple[Any, Any]] | None:
    """Each part with its copy, if it has parts and they match up."""
    if isinstance(value, (set, frozenset)):
        copies = {each: each for each in copy}
        return [(each, copies[each]) for each in value] if value == copy else None
    if isinstance(value, Mapping):
        if value.keys() != copy.keys():
            return None
        keys = {key: key for key in copy}
        return [
            (getattr(value, "default_factory", None), getattr(copy, "default_factory", None)),
            *((key, keys[key]) for key in value),
            *((value[key], copy[key]) for key in value),
        ]
    parts, copied = parts_of(value), parts_of(copy)
    if parts is None or copied is None or len(parts) != len(copied):
        return None
    return list(zip(parts, copied, strict=True))


def _zone(value: datetime | time) -> tzinfo | None:
    """None for a fixed offset, which its text keeps."""
    return value.tzinfo if value.tzinfo and value.tzinfo.utcoffset(None) is None else None


def _equal(value: Any, copy: Any) -> bool:
    """Also lets pass what is never equal to a copy: NaN, or a bare object."""
    if isinstance(value, type):
        return value is copy
    try:
        if value == copy or (value != value and copy != copy):
            return True
    except (TypeError, ValueError):
        # An array's == has no one answer.
        return not isinstance(value, (dict, list, tuple))
    return not any("__eq__" in vars(base) for base in type(value).__mro__[:-1])
