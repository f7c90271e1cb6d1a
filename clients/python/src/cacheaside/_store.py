"""The near cache's copies, within a number of bytes, and what finds them when news comes.

First in, first out, so that a lookup changes nothing and needs no lock. Copies are short-lived
anyway, and one that is still wanted comes back with one read. All else needs the caller's lock.

Removing a copy takes far longer than ending its use, and writers wait for that. So a purge only
ends copies, and sweeps remove them a few at a time.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice, takewhile
from math import inf
from operator import attrgetter
from types import NoneType

from cachetools import FIFOCache
from sortedcontainers import SortedList  # type: ignore[import-untyped]

from ._codecs import Codec
from ._sharing import Maker

# Bytes of the objects and table slots behind each, with the tables at their emptiest.
_COPY_OVERHEAD = 800
_TAG_OVERHEAD = 480


@dataclass(slots=True, eq=False)
class Grant:
    """One watcher's right to use copies, and an index of them."""

    until: float = -inf
    """When its lease ends."""
    ended: bool = False
    keys: SortedList = field(default_factory=SortedList)
    """Sorted, so that those with one prefix are together."""
    tagged: dict[bytes, set[bytes]] = field(default_factory=dict)


@dataclass(slots=True, eq=False)
class Copy:
    key: bytes
    grant: Grant
    data: bytes | None
    version: int | None
    born: float
    """When its age was 0."""
    expires: float
    """Set to the past as it ends, also for a reader that has already looked it up."""
    tags: tuple[bytes, ...]
    decodings: int = 0
    codec: Codec | None = None
    make: Maker = NoneType
    """Stands in for decoding with that codec. For a missing row it gives None."""
    value_size: int = 0

    @property
    def size(self) -> int:
        size = _COPY_OVERHEAD + len(self.key) + len(self.data or b"") + self.value_size
        return size + sum(_TAG_OVERHEAD + len(tag) for tag in self.tags)


class Store(FIFOCache[bytes, Copy]):
    def __init__(self, limit: int) -> None:
        super().__init__(limit, attrgetter("size"))
        self.ended: set[bytes] = set()
        """The keys of those that a purge has left for the sweep."""

    def make_room(self, size: int) -> Iterator[None]:
        """Removes one copy at each step."""
        while size <= self.maxsize < self.currsize + size:
            self.popitem()
            yield

    def add(self, copy: Copy) -> None:
        key, grant = copy.key, copy.grant
        self.pop(key, None)
        if copy.size <= self.maxsize:
            grant.keys.add(key)
            for tag in copy.tags:
                grant.tagged.setdefault(tag, set()).add(key)
            self[key] = copy

    def __delitem__(self, key: bytes) -> None:
        copy = self[key]
        copy.expires = -inf
        super().__delitem__(key)
        self.ended.discard(key)
        copy.grant.keys.remove(key)
        tagged = copy.grant.tagged
        for tag in copy.tags:
            tagged[tag].remove(key)
            if not tagged[tag]:
                del tagged[tag]

    def drop(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            self.pop(key, None)

    def _end(self, keys: Iterable[bytes]) -> None:
        fresh = set(keys) - self.ended
        for key in fresh:
            self[key].expires = -inf
        self.ended |= fresh

    def end_tag(self, grant: Grant, tag: bytes) -> None:
        self._end(grant.tagged.get(tag, ()))

    def end_prefix(self, grant: Grant, prefix: bytes) -> None:
        # The first key past all those that have it, if there can be one.
        stem = prefix.rstrip(b"\xff")
        past = stem[:-1] + bytes([stem[-1] + 1]) if stem else None
        self._end(grant.keys.irange(prefix, past, inclusive=(True, False)))

    def end_all(self, grant: Grant) -> None:
        if len(grant.keys) < len(self):
            self._end(grant.keys)
            return
        # With no other watcher's copies to keep, removing them is quick too.
        for copy in self.values():
            copy.expires = -inf
        self.clear()
        self.ended.clear()
        grant.keys.clear()
        grant.tagged.clear()

    def remove_ended(self) -> Iterator[None]:
        """One at each step."""
        while self.ended:
            del self[self.ended.pop()]
            yield

    def sweep(self, now: float, most: int) -> None:
        """One whose time is up early stays until that of those before it is up too."""
        most -= len(list(islice(self.remove_ended(), most)))
        self.drop(list(takewhile(lambda key: self[key].expires <= now, islice(self, most))))
