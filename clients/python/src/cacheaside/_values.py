"""What goes into the cache and what comes out."""

import json
from collections.abc import Callable, Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any, Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Key = str | bytes
Keys = Key | Iterable[Key]
Seconds = float | timedelta


@dataclass(frozen=True, slots=True)
class Codec:
    """Turns values into bytes and back. It never sees None, which is stored as a null."""

    encode: Callable[[Any], bytes]
    decode: Callable[[bytes], Any]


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


@dataclass(frozen=True, slots=True)
class Loaded(Generic[T_co]):
    """A loader's result, with what only the loader knows. A value of None is "no such row"."""

    value: T_co
    _: KW_ONLY
    version: int | None = None
    tags: Keys = ()
    ttl: Seconds | None = None
    primary: bool = False
    """It was read from the database's primary, so it is at any version announced before the load.

    This lets the absence of a deleted row, which has no version of its own, be cached.
    """

    def __post_init__(self) -> None:
        check_version(self.version)


class Entry(NamedTuple, Generic[T]):
    """A value and where it came from."""

    value: T
    status: Literal["hit", "stale", "loaded"]
    version: int | None
    age: float
    """Seconds since its load began."""


def check_version(version: int | None) -> None:
    if version is not None and (type(version) is not int or not 0 <= version < 2**63):
        raise ValueError(f"a version is an int from 0 to 2**63 - 1, not {version!r}")


def listed(keys: Keys) -> tuple[Key, ...]:
    """A lone string is one key or tag, not a sequence of letters."""
    return (keys,) if isinstance(keys, (str, bytes)) else tuple(keys)


def millis(name: str, time: Seconds, least: int = 1) -> int:
    seconds = time.total_seconds() if isinstance(time, timedelta) else time
    if not isinstance(seconds, (int, float)) or not least <= seconds * 1000 < 2**63:
        raise ValueError(f"{name} is a timedelta or seconds, from {least / 1000:g}, not {time!r}")
    return round(seconds * 1000)
