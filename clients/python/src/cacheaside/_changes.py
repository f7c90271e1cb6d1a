"""What the cache must be told after a change in the source, as data that can wait."""

from dataclasses import dataclass, field, replace

from ._options import each, versioned
from ._runtime import Command


@dataclass(frozen=True, slots=True)
class Invalidation:
    key: bytes
    soft: bool = False
    version: int | None = None
    hold: bytes | None = None

    @property
    def command(self) -> Command:
        hold = () if self.hold is None else (b"HOLD", self.hold)
        soft = (b"SOFT",) if self.soft else ()
        return ("CACHEASIDE.INVALIDATE", self.key, *soft, *versioned(self.version), *hold)


@dataclass(frozen=True, slots=True)
class Purge:
    tags: tuple[bytes, ...]
    prefixes: tuple[bytes, ...]
    soft: bool

    @property
    def command(self) -> Command:
        targets = each(b"TAG", self.tags) + each(b"PREFIX", self.prefixes)
        return ("CACHEASIDE.PURGE", *targets, *([b"SOFT"] if self.soft else []))

    @property
    def reach(self) -> tuple[bytes, ...]:
        """The prefixes of the keys that it may affect. Any key may have a tag."""
        return (b"",) if self.tags else self.prefixes


@dataclass(slots=True)
class Changes:
    """Sent in the order of the fields, so that an invalidation fences a store that it outdates."""

    holds: list[Command] = field(default_factory=list)
    invalidations: list[Invalidation] = field(default_factory=list)
    purges: list[Purge] = field(default_factory=list)
    puts: list[Command] = field(default_factory=list)
    stores: list[Command] = field(default_factory=list)
    """The write-backs of loads, which end no copy."""

    def __bool__(self) -> bool:
        return bool(self.holds or self.invalidations or self.purges or self.puts or self.stores)

    def extend(self, other: "Changes") -> None:
        self.holds += other.holds
        self.invalidations += other.invalidations
        self.purges += other.purges
        self.puts += other.puts
        self.stores += other.stores

    def in_doubt(self) -> "Changes":
        """What is right even if the change was never committed: no version, and no value."""
        invalidations = [replace(each, version=None) for each in self.invalidations]
        return Changes([], invalidations, self.purges)

    def interim(self) -> "Changes":
        """What to send while the commit that these changes wait for may still be to come."""
        invalidations = [Invalidation(each.key, each.soft) for each in self.invalidations]
        return Changes([], invalidations, self.purges)
