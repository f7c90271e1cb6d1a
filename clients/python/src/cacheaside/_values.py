"""What goes into the cache and what comes out."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Generic, Literal, NamedTuple, TypeVar

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)

Key = str | bytes
Keys = Key | Iterable[Key]
Seconds = float | timedelta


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


EncodedEntry = Entry[bytes | None]
"""Still encoded, so that callers who share one do not share a mutable object."""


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
