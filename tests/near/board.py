"""The memory that all of a stage's processes share: the source, the floors and the counts.

It is a table of named lines, with a column for each process. Only one thread writes a cell, so
there is no lock for a frozen process to hold. A row's version is the sum of its line, and a key's
floor, the version below which no read may be, is the highest in its line.
"""

import mmap
from pathlib import Path

COLUMNS = 8
HARNESS = 0

# Each family of keys is a Spring cache, and has this many ids.
FAMILIES = {
    "row": 12,  # The clients change these.
    "derived": 12,  # Loaded by reading the row's key, whose tag it shares.
    "lag": 4,  # Under max-lag-ms. Only the follower invalidates these.
    "bare": 4,  # Changed with a bare INVALIDATE or DEL.
    "quiet": 4,  # Changed only by a fault that should end their copies.
}
KEYS = [(family, id) for family, size in FAMILIES.items() for id in range(size)]
COUNTERS = ["near_hits", "near_waits", "near_failures"]

LINES = [
    "halted",  # Writers wait while this is set.
    "order",  # Rises when each writer's next write is to be to this row, in this way.
    "order row",
    "order purge",
    "focused",  # Readers of rows keep to that one while this is set, so that no miss stops them.
    "latest",  # The row that this process wrote last.
    "starts",
    "writing",
    "writes",
    *COUNTERS,
    *(f"{count} {family}" for count in ("reads", "copies") for family in FAMILIES),
    *(f"{line} {family} {id}" for line in ("source", "floor") for family, id in KEYS),
]


def prefix(family):
    return f"cacheaside:{family}::"


def key(family, id):
    """The hash tag keeps a derived value on its row's node, where one purge ends both at once."""
    return f"{prefix(family)}{{{id}}}"


def create(path):
    Path(path).write_bytes(bytes(8 * COLUMNS * len(LINES)))
    Path(f"{path}.lines").write_text("\n".join(LINES))


class Board:
    def __init__(self, path, column):
        with open(path, "r+b") as file:
            cells = memoryview(mmap.mmap(file.fileno(), 0)).cast("q")
        self._lines = {name: cells[at * COLUMNS :][:COLUMNS] for at, name in enumerate(LINES)}
        self._column = column

    def __getitem__(self, line):
        return self._lines[line]

    def set(self, line, number):
        self[line][self._column] = number

    def add(self, line, number=1):
        self[line][self._column] += number

    def version(self, family, id):
        return sum(self[f"source {'row' if family == 'derived' else family} {id}"])

    def change(self, family, id):
        self.add(f"source {family} {id}")
        return self.version(family, id)

    def floor(self, family, id):
        return max(self[f"floor {family} {id}"])

    def raise_floor(self, family, id, version):
        self.set(f"floor {family} {id}", max(version, self.floor(family, id)))
