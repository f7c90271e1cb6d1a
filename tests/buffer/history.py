"""Draws the writes, such that the database shows what became of each.

A hot counter takes twenty adds, each a different power of 8, so each octal digit of its sum says
how often one write was counted. A cold or a bad id is written once. An id that takes puts has one
writer, and is retired after a few, as a later put would hide an earlier fault.
"""

import itertools
import threading
from dataclasses import dataclass, field
from math import inf
from time import monotonic

BASE = 8
ADDS_TO_A_COUNTER = 20
PUTS_TO_AN_ID = 5
SHARES = {"hot": 45, "cold": 25, "put": 27, "bad": 3}


@dataclass(eq=False)
class Write:
    writer: str
    buffer: str
    family: str
    id: str
    kind: str
    value: int | str
    waits: bool
    """For a replica."""
    sent: float = field(default_factory=monotonic)
    ended: float = inf
    fate: str | None = None
    exposed: bool = False
    """A crash of Redis may have lost it."""

    @property
    def is_owed(self):
        return self.fate == "confirmed" and not self.exposed

    def __str__(self):
        how = f"{self.fate}{' by a replica' if self.waits and self.fate == 'confirmed' else ''}"
        return f"{self.kind} {self.id} {self.value} of the {self.writer} ({how})"


class History:
    def __init__(self, rng):
        self.writes = []
        self._rng = rng
        self._lock = threading.Lock()
        self._serials = itertools.count()
        self._latest = {}

    def draw(self, writer, buffers, waits, family=None):
        with self._lock:
            rng = self._rng
            buffer = rng.choice(buffers)
            family = family or rng.choices(list(SHARES), SHARES.values())[0]
            id, kind, value = f"{buffer}:{family}:{next(self._serials)}", "add", 1
            series = buffer, family, writer if family == "put" else None
            last = self._latest.get(series)
            if family == "bad":
                # The table refuses the first, and the worker cannot parse the second.
                kind, value = rng.choice([("add", -1), ("put", "nonsense")])
            elif family == "hot" and last and last.value < BASE ** (ADDS_TO_A_COUNTER - 1):
                id, value = last.id, last.value * BASE
            elif family == "put":
                kind = "put"
                # A doubtful put may yet arrive, after the next.
                if last and last.value < PUTS_TO_AN_ID and last.fate != "doubtful":
                    id, value = last.id, last.value + 1
            write = self._latest[series] = Write(writer, buffer, family, id, kind, value, waits)
            self.writes.append(write)
            return write

    def expose(self, since):
        """Redis has crashed, and had only the writes before this moment, and those waited for."""
        for write in self.writes:
            write.exposed |= write.ended >= since and not write.waits
