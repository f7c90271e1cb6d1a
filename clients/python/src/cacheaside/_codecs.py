"""Turns values into bytes and back, and refuses those that would come back changed."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from weakref import WeakSet

from ._copies import SCALARS, difference, is_model, parts_of
from ._errors import UnsupportedValue

# After the JSON, one for each field of each model. White space, so that other readers find JSON.
_SET, _UNSET = b" \t"
_MARKS = b"\r"
_ADVICE = (
    "Return another type, annotate its loader with the exact type that it returns, or pass a codec"
)


@dataclass(frozen=True, slots=True, weakref_slot=True, eq=False)
class Codec:
    """Turns values into bytes and back. It never sees None, which is stored as a null."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]
    immutable: bool = False
    """A promise that all callers decode alike and change nothing, so near hits may share it."""

    @staticmethod
    def of(kind: Any) -> "Codec":
        """JSON for any type that pydantic knows, such as `list[User]`."""
        try:
            hash(kind)
        except TypeError:
            return _typed(kind)
        return _typed_once(kind)


# Not a field or a subclass, which `dataclasses.replace` would pass on to another `decode`.
_own: WeakSet[Codec] = WeakSet()


def own_codec(encode: Callable[[Any], bytes], decode: Callable[[bytes], Any]) -> Codec:
    _own.add(codec := Codec(encode, decode))
    return codec


def decodes_alike(codec: Codec) -> bool:
    """For all callers. An application's may decrypt or mask for the caller's tenant, say."""
    return codec.immutable or codec in _own


def _typed(kind: Any) -> Codec:
    # Imported late, as it takes a tenth of a second.
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(
        ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants"
    )
    # A dataclass takes a config only as part of another type.
    adapter: TypeAdapter[Any] = TypeAdapter(kind | None, config=config)
    adapter.rebuild(raise_errors=True)
    validate = adapter.validator.validate_json

    # By field name, as a field's aliases for reading and writing may differ.
    def dump(value: Any) -> bytes:
        # Fields that are not set are stored too, as a default may differ the next time.
        data = adapter.dump_json(value, by_alias=False, round_trip=True, warnings=False)
        marks = bytes(_SET if name in given else _UNSET for given, name in _model_fields([value]))
        return data + _MARKS + marks + _MARKS if _UNSET in marks else data

    def load(data: bytes) -> Any:
        value = validate(data, by_alias=False, by_name=True)
        if data.endswith(_MARKS):
            marks = data.rsplit(_MARKS, 2)[1]
            for (given, name), mark in zip(_model_fields([value]), marks, strict=True):
                if mark == _UNSET:
                    given.discard(name)
        return value

    return own_codec(dump, load)


def _model_fields(values: list[Any]) -> list[tuple[set[str], str]]:
    """Each field of each pydantic model in them, with the names that the model has set."""
    found = []
    for value in values:
        if type(value) not in SCALARS and (parts := parts_of(value)):
            if is_model(value):
                given = value.model_fields_set
                found += [(given, name) for name in type(value).__pydantic_fields__]
            found += _model_fields(parts)
    return found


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


JSON = own_codec(lambda value: _json_encode(value).encode(), _from_json)
TEXT = own_codec(str.encode, bytes.decode)
BYTES = own_codec(lambda value: memoryview(value).tobytes(), bytes)


def encode(codec: Codec, value: Any, advice: str = _ADVICE) -> bytes:
    """The value's bytes, once they have proved to decode to it."""
    cause, reason = None, None
    try:
        data = codec.encode(value)
        if isinstance(data, str):
            data = data.encode()
        if not (reason := difference(value, codec.decode(data))):
            return data
    except UnsupportedValue:
        raise
    except Exception as error:
        cause = error
    raise UnsupportedValue(
        f"this {type(value).__name__} cannot be cached: {reason or 'its codec failed'}. {advice}"
    ) from cause
