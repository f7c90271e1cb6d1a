"""Turns values into bytes and back, and refuses those that would come back changed."""

import json
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from functools import lru_cache, partial
from typing import Any

from ._errors import UnsupportedValue


@dataclass(frozen=True, slots=True, eq=False)
class Codec:
    """Turns values into bytes and back. It never sees None, which is stored as a null."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]

    @staticmethod
    def of(kind: Any) -> "Codec":
        """JSON for any type that pydantic knows, such as `list[User]`."""
        try:
            hash(kind)
        except TypeError:
            return _typed(kind)
        return _typed_once(kind)


def _typed(kind: Any) -> Codec:
    # Imported late, as it takes a tenth of a second.
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
    )
    # A dataclass takes a config only as part of another type.
    adapter: TypeAdapter[Any] = TypeAdapter(kind | None, config=config)
    adapter.rebuild(raise_errors=True)
    # By field name, as a field's aliases for reading and writing may differ.
    return Codec(
        partial(adapter.dump_json, by_alias=False, round_trip=True, warnings=False),
        partial(adapter.validator.validate_json, by_alias=False, by_name=True),
    )


_typed_once = lru_cache(1024)(_typed)

_json_encode = json.JSONEncoder(separators=(",", ":")).encode
_json_decode = json.JSONDecoder().raw_decode


def _from_json(data: bytes) -> Any:
    # json.loads sniffs the encoding and runs two regexes, which would add a tenth to a hit.
    text = data.decode().strip()
    value, end = _json_decode(text)
    if end != len(text):
        raise json.JSONDecodeError("Extra data", text, end)
    return value


JSON = Codec(lambda value: _json_encode(value).encode(), _from_json)
TEXT = Codec(str.encode, bytes.decode)
BYTES = Codec(lambda value: memoryview(value).tobytes(), bytes)


def encode(codec: Codec, value: Any) -> bytes:
    """The value's bytes, once they have proved to decode to it."""
    cause = None
    try:
        data = codec.encode(value)
        if isinstance(data, str):
            data = data.encode()
        if _same(value, codec.decode(data)):
            return data
    except Exception as error:
        cause = error
    raise UnsupportedValue(
        f"this {type(value).__name__} would not come back equal from the cache: annotate its"
        " loader with the exact type that it returns, or pass codec=Codec.of(that type)"
    ) from cause


def _same(value: Any, copy: Any) -> bool:
    """Equality, which also lets pass what is never equal to a copy: NaN, or a bare object."""
    kind = type(value)
    try:
        if value == copy:
            return True
    except (TypeError, ValueError):
        # An array's == has no one answer.
        if not isinstance(value, (dict, list, tuple)):
            return kind is type(copy)
    if isinstance(value, dict) and isinstance(copy, dict):
        return value.keys() == copy.keys() and all(_same(value[key], copy[key]) for key in value)
    if kind is not type(copy):
        return False
    if isinstance(value, (list, tuple)):
        return len(value) == len(copy) and all(map(_same, value, copy))
    if is_dataclass(value):
        return all(_same(getattr(value, f.name), getattr(copy, f.name)) for f in fields(value))
    has_equality = any("__eq__" in vars(base) for base in kind.__mro__[:-1])
    return not has_equality or bool(value != value and copy != copy)
