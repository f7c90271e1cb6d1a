"""Saves one batch in one transaction: steps 2 to 5 of the worker in docs/write-behind.md."""

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import time
from typing import Any, Literal, NamedTuple

from ._databases import Connection
from ._errors import CacheError
from ._row_errors import is_duplicate, is_rows_fault
from ._tables import INSERT_NAME, Undo, column_key

_TOO_OLD = "the batch is older than the record of saved batches, so it may have been saved"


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


Dead = dict[int, str]
"""Why each dead row died, by its place."""


def save(db: Connection, batch: Batch, parse: Callable[[Sequence[bytes]], Row]) -> Dead | None:
    """None if it was saved already."""
    try:
        return _Attempt(db, batch, parse, careful=False).run()
    except Exception as error:
        if db.dialect == "mysql" or not is_rows_fault(error):
            raise
    # A deferred constraint failed the commit. Looking for those after each save costs more.
    return _Attempt(db, batch, parse, careful=True).run()


@dataclass(slots=True)
class _Attempt:
    db: Connection
    batch: Batch
    parse: Callable[[Sequence[bytes]], Row]
    careful: bool

    def run(self) -> Dead | None:
        db, batch = self.db, self.batch
        key = column_key(batch.key)
        with suppress(Undo), db.transaction():
            try:
                db.execute(INSERT_NAME, batch=batch.name, key=key, born=batch.born)
            except Exception as error:
                if is_duplicate(error):
                    raise Undo from None
                raise
            dead = self._too_old() if batch.born <= self._pruned_through(key) else self._save_all()
            for place, reason in dead.items():
                self._bury(key, place, reason)
            return dead
        return None

    def _pruned_through(self, key: str) -> int:
        # A locking read sees the latest commit, or fails. SQLite has one writer at a time.
        lock = "" if self.db.dialect == "sqlite" else " FOR UPDATE"
        sql = f"SELECT pruned_through FROM cacheaside_buffers WHERE buffer_key = :key{lock}"
        if not (found := self.db.execute(sql, key=key)):
            raise CacheError("the buffer's row has gone from cacheaside_buffers")
        return int(found[0][0])

    def _too_old(self) -> Dead:
        """Some of its rows may have died when it came before."""
        sql = "SELECT place FROM cacheaside_dead_rows WHERE batch = :batch"
        buried = {place for [place] in self.db.execute(sql, batch=self.batch.name)}
        return {place: _TOO_OLD for place in range(len(self.batch.rows)) if place not in buried}

    def _save_all(self) -> Dead:
        dead: Dead = {}
        rows = []
        for place, row in enumerate(self.batch.rows):
            try:
                rows.append((place, self.parse(row)))
            except Exception as error:
                dead[place] = _reason(error)
        if rows:
            self._save(rows, dead, self._orphans())
        return dead

    def _save(self, rows: list[tuple[int, Row]], dead: Dead, orphans: Counter[Any]) -> None:
        fault = None
        # If the savepoint cannot be gone back to, that error comes out instead.
        with suppress(Undo), self.db.savepoint():
            try:
                self.db.save([row for _, row in rows])
                self._check_deferred(orphans)
            except Exception as error:
                if not is_rows_fault(error):
                    raise
                fault = error
                raise Undo from None
        if fault is None:
            return
        if len(rows) == 1:
            dead[rows[0][0]] = _reason(fault)
        else:
            self._save(rows[: len(rows) // 2], dead, orphans)
            self._save(rows[len(rows) // 2 :], dead, orphans)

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


def _reason(error: Exception) -> str:
    """In printable ASCII, which a column of any character set takes, and a log line too."""
    return f"{type(error).__name__}: {error}".encode("unicode_escape").decode()[:1000]
