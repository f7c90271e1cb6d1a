"""Saves one batch in one transaction: steps 2 to 5 of the worker in docs/write-behind.md."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import time
from typing import Any, Literal, NamedTuple

from ._databases import Connection
from ._errors import CacheError
from ._row_errors import is_duplicate, is_lock_timeout, is_rows_fault
from ._stats import described
from ._tables import INSERT_NAME, Undo, column_key, limit_lock_waits

_TOO_OLD = "the batch is older than the record of saved batches, so it may have been saved"
_CUT_SHORT = "save committed the worker's transaction, so this row may have been saved"
_NOT_UNDONE = "save failed after changing a table with no transactions, so this row may be saved"
# MySQL's warning that a rollback has left changes behind.
_INCOMPLETE_ROLLBACK = 1196
# Stands for the buffer's key beside a batch's name, until all of its rows are accounted for.
_UNFINISHED = "#"


class Row(NamedTuple):
    """What is to be saved for one id."""

    id: Any
    """A str, or with `binary_ids` bytes."""
    kind: Literal["add", "put"]
    value: Any
    """The sum to add, as an int, or the value that was put last."""


@dataclass(frozen=True, slots=True)
class Batch:
    key: bytes
    name: str
    rows: Sequence[Sequence[bytes]]
    """As Redis gave them."""

    @property
    def born(self) -> int:
        return int(self.name.partition("-")[0])


class Rows:
    """Those of a batch that can be parsed, by their places in it."""

    def __init__(self, parsed: dict[int, Row], parse: Callable[[int], Row]) -> None:
        self.places = list(parsed)
        self._parsed = parsed
        self._parse = parse

    def take(self, places: list[int]) -> list[Row]:
        """One that was taken before is parsed again, as `save` may have changed its value."""
        parsed = self._parsed
        return [parsed.pop(place) if place in parsed else self._parse(place) for place in places]


Dead = dict[int, str]
"""Why each dead row died, by its place."""


@dataclass(frozen=True, slots=True)
class Outcome:
    saved: int
    """How many rows this attempt saved."""
    died: Dead
    """In this attempt."""
    dead: set[int]
    """In any attempt."""
    repeated: bool = False


def save(db: Connection, batch: Batch, rows: Rows, unusable: Dead) -> Outcome:
    try:
        return _Attempt(db, batch, careful=False).run(rows, unusable)
    except Exception as error:
        if db.dialect == "mysql" or not is_rows_fault(error):
            raise
    # A deferred constraint failed the commit. Looking for those after each save costs more.
    return _Attempt(db, batch, careful=True).run(rows, unusable)


@dataclass(slots=True)
class _Attempt:
    db: Connection
    batch: Batch
    careful: bool

    def run(self, rows: Rows, unusable: Dead) -> Outcome:
        db, batch = self.db, self.batch
        with suppress(Undo), db.transaction():
            if batch.born <= self._enter():
                return self._finish(self._all(_TOO_OLD))
            dead = dict(unusable)
            if rows.places:
                self._save(rows, rows.places, dead, self._orphans())
            return self._finish(dead)
        return self._repeated()

    def _enter(self) -> int:
        """Records the batch's name, and answers how far names have been pruned."""
        db, batch = self.db, self.batch
        limited = limit_lock_waits(db)
        try:
            db.execute(INSERT_NAME, batch=batch.name, key=_UNFINISHED, born=batch.born)
            pruned_through = self._pruned_through(column_key(batch.key))
        except Exception as error:
            if is_duplicate(error):
                raise Undo from None
            if is_lock_timeout(error):
                raise CacheError(
                    f"the batch {batch.name} is locked out of the worker's tables, probably by the"
                    " open transaction of another worker that is slow, frozen or cut off"
                ) from error
            raise
        if limited:
            db.execute("SET LOCAL lock_timeout = 0")
        return pruned_through

    def _repeated(self) -> Outcome:
        """A COMMIT in `save`, or DDL on MySQL, commits the name with only some of the rows."""
        sql = "SELECT buffer_key FROM cacheaside_batches WHERE batch = :batch"
        with self.db.transaction():
            found = self.db.execute(sql, batch=self.batch.name)
            if not (found and found[0][0] == _UNFINISHED):
                return Outcome(0, {}, self._buried(), repeated=True)
        # Apart, as SQLite does not wait for a lock in a transaction that has read.
        with self.db.transaction():
            return self._finish(self._all(_CUT_SHORT))

    def _all(self, reason: str) -> Dead:
        return dict.fromkeys(range(len(self.batch.rows)), reason)

    def _finish(self, dead: Dead) -> Outcome:
        key = column_key(self.batch.key)
        sql = "UPDATE cacheaside_batches SET buffer_key = :key WHERE batch = :batch"
        self.db.execute(sql, key=key, batch=self.batch.name)
        buried = self._buried() if dead else set()
        died = {place: dead[place] for place in sorted(dead.keys() - buried)}
        for place, reason in died.items():
            self._bury(key, place, reason)
        return Outcome(len(self.batch.rows) - len(dead), died, set(dead))

    def _buried(self) -> set[int]:
        """The rows that died when the batch came before."""
        sql = "SELECT place FROM cacheaside_dead_rows WHERE batch = :batch"
        return {place for [place] in self.db.execute(sql, batch=self.batch.name)}

    def _pruned_through(self, key: str) -> int:
        # A locking read sees the latest commit, or fails. SQLite has one writer at a time.
        lock = "" if self.db.dialect == "sqlite" else " FOR UPDATE"
        sql = f"SELECT pruned_through FROM cacheaside_buffers WHERE buffer_key = :key{lock}"
        if not (found := self.db.execute(sql, key=key)):
            raise CacheError("the buffer's row has gone from cacheaside_buffers")
        return int(found[0][0])

    def _save(self, rows: Rows, places: list[int], dead: Dead, orphans: Counter[Any]) -> None:
        fault = None
        # If the savepoint cannot be gone back to, that error comes out instead.
        with suppress(Undo), self.db.savepoint():
            try:
                self.db.save(rows.take(places))
                self._check_deferred(orphans)
            except Exception as error:
                fault = error
                raise Undo from error
        if fault is None:
            return
        if self._left_changes():
            dead |= dict.fromkeys(places, f"{_NOT_UNDONE}: {described(fault)}"[:1000])
        elif not is_rows_fault(fault):
            raise fault
        elif len(places) == 1:
            dead[places[0]] = described(fault)
        else:
            self._save(rows, places[: len(places) // 2], dead, orphans)
            self._save(rows, places[len(places) // 2 :], dead, orphans)

    def _left_changes(self) -> bool:
        """Saving the rows again would then count some twice, as in a MyISAM table."""
        if self.db.dialect != "mysql":
            return False
        # Any rollback in this transaction warns of them. Without one, the attempt fails anyway.
        with suppress(Exception):
            self.db.execute("SAVEPOINT cacheaside")
            self.db.execute("ROLLBACK TO SAVEPOINT cacheaside")
            return any(row[1] == _INCOMPLETE_ROLLBACK for row in self.db.execute("SHOW WARNINGS"))
        return False

    def _check_deferred(self, orphans: Counter[Any]) -> None:
        if self.careful and self.db.dialect == "postgresql":
            # Going back defers them again, for the next half.
            with suppress(Undo), self.db.savepoint():
                self.db.execute("SET CONSTRAINTS ALL IMMEDIATE")
                raise Undo
        elif new := self._orphans() - orphans:
            raise ValueError(f"FOREIGN KEY constraint failed in {next(iter(new))[0]}")

    def _orphans(self) -> Counter[Any]:
        """SQLite cannot check its deferred foreign keys early, but lists what breaks them."""
        if not (self.careful and self.db.dialect == "sqlite"):
            return Counter()
        return Counter(map(tuple, self.db.execute("PRAGMA foreign_key_check")))

    def _bury(self, key: str, place: int, reason: str) -> None:
        row_id, kind, value = self.batch.rows[place]
        # Some of MySQL's drivers take bytes for text, and some cannot send them at all.
        as_hex = self.db.dialect == "mysql"
        values = "UNHEX(:id), :kind, UNHEX(:value)" if as_hex else ":id, :kind, :value"
        self.db.execute(
            "INSERT INTO cacheaside_dead_rows"
            " (batch, place, buffer_key, row_id, kind, row_value, error, died_at)"
            f" VALUES (:batch, :place, :key, {values}, :error, :now)",
            batch=self.batch.name,
            place=place,
            key=key,
            id=row_id.hex() if as_hex else row_id,
            kind=kind.decode(),
            value=value.hex() if as_hex else value,
            error=reason,
            now=int(time() * 1000),
        )
