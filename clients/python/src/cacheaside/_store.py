"""The near cache's copies, within a number of bytes, and what finds them when news comes.

First in, first out, so that a lookup changes nothing and needs no lock. Copies are short-lived
anyway, and one that is still wanted comes back with one read. All else needs the caller's lock.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import takewhile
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
    """Set to the past as it leaves the store, for a reader that has already looked it up."""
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
        copy.grant.keys.remove(key)
        tagged = copy.grant.tagged
        for tag in copy.tags:
            tagged[tag].remove(key)
            if not tagged[tag]:
                del tagged[tag]

    def drop(self, keys: Iterable[bytes]) -> None:
        for key in keys:
            self.pop(key, None)

    def drop_tag(self, grant: Grant, tag: bytes) -> None:
        self.drop(list(grant.tagged.get(tag, ())))

    def drop_prefix(self, grant: Grant, prefix: bytes) -> None:
        self.drop(list(takewhile(lambda key: key.startswith(prefix), grant.keys.irange(prefix))))

    def drop_all(self, grant: Grant) -> None:
        if len(grant.keys) < len(self):
            self.drop(list(grant.keys))
            return
        # Several times faster than one by one, and writers are waiting.
        for copy in self.values():
            copy.expires = -inf
        self.clear()
        grant.keys.clear()
        grant.tagged.clear()

    def sweep(self, now: float) -> None:
        """One that ends early stays until those that came before it have ended too."""
        self.drop(list(takewhile(lambda key: self[key].expires <= now, self)))
