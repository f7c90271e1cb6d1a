"""One database transaction: what it has done so far, and what waits for its end."""

import re
import sys
from collections import defaultdict
from collections.abc import Awaitable, Callable, Hashable, Sequence
from dataclasses import dataclass
from math import inf
from time import monotonic
from typing import Any

from ._changes import Changes
from ._errors import InvalidationError
from ._runtime import Command
from ._values import EncodedEntry

Awaiter = Callable[[Awaitable[Any]], Any]
"""Lets blocking code wait on the event loop, as SQLAlchemy's can under an AsyncSession."""

Send = Callable[[Changes, Awaiter | None], None]

_FIRST_WORD = re.compile(r"(?:[\s(]|--[^\n]*\n|/\*.*?\*/)*+(\w*)", re.DOTALL)
_READS = {"SELECT", "SHOW", "DESCRIBE", "PRAGMA", "TABLE", "VALUES"}
_MAY_WRITE = {"WITH", "EXPLAIN"}
_WRITE = re.compile(r"\b(INSERT|(?<!FOR )UPDATE|DELETE|MERGE)\b", re.IGNORECASE)
_NO_ROWS = {"BEGIN", "SET", "RELEASE"}


@dataclass(slots=True, eq=False)
class _Deferred:
    changes: Changes
    send: Send
    waits_for: set["Transaction"]
    in_doubt: bool = False


class Transaction:
    def __init__(self) -> None:
        self.began = inf
        """Just before its first statement, so no later than its snapshot."""
        self.used = False
        """Whether reads must take it into account."""
        self.changed = False
        self.rollbacks = 0
        """How often changes were undone, to a savepoint or altogether."""
        self.ended = False
        self.written: set[bytes] = set()
        self.purged: tuple[bytes, ...] = ()
        self.loaded: dict[Hashable, tuple[EncodedEntry, Command]] = {}
        """What it loaded and cannot store yet, and the CHECK that says if that is still good."""
        self._deferred: list[_Deferred] = []
        self._savepoints: dict[str, int] = {}

    def assume_the_worst(self) -> None:
        """For one that began before anybody was watching."""
        self.began, self.used, self.changed = -inf, True, True

    def executing(self, sql: object) -> None:
        text = sql if isinstance(sql, str) else ""
        match = _FIRST_WORD.match(text)
        word = match[1].upper() if match else ""
        if word == "SAVEPOINT":
            self._savepoints[text.split()[-1]] = len(self._deferred)
        elif word == "ROLLBACK":
            self.rollbacks += 1
            self.loaded.clear()
            for deferred in self._deferred[self._savepoints.get(text.split()[-1], 0) :]:
                deferred.in_doubt = True
        elif word not in _NO_ROWS:
            self.began = min(self.began, monotonic())
            self.used = True
            if word not in _READS and (word not in _MAY_WRITE or _WRITE.search(text)):
                self.changed = True

    def has_written(self, key: bytes) -> bool:
        return key in self.written or key.startswith(self.purged)

    def end(self, committed: bool, awaiter: Awaiter | None = None) -> None:
        """Call it once the database has answered. Raises if an invalidation is not confirmed."""
        self.ended = True
        if self.changed and not committed:
            self.rollbacks += 1
        # A session that only read ends in a rollback too. What it reports was committed before.
        succeeded = committed or not (self.changed or sys.exception())
        due: dict[Send, Changes] = defaultdict(Changes)
        for deferred in self._deferred:
            changes = deferred.changes
            if self in deferred.waits_for:
                deferred.waits_for.remove(self)
                deferred.in_doubt |= not succeeded
                if not deferred.waits_for:
                    due[deferred.send].extend(changes.in_doubt() if deferred.in_doubt else changes)
                    continue
            if self.changed:
                due[deferred.send].extend(changes.interim())
        self._deferred.clear()
        self.loaded.clear()
        failure = None
        for send, changes in due.items():
            try:
                if changes:
                    send(changes, awaiter)
            except InvalidationError as error:
                failure = error
        # After a rollback it would only hide the error that caused it.
        if failure and succeeded:
            raise failure


def defer(transactions: Sequence[Transaction], changes: Changes, send: Send) -> None:
    """Sends the changes when those that have changed rows end, or all if none has so far."""
    waits_for = {each for each in transactions if each.changed} or set(transactions)
    deferred = _Deferred(changes, send, waits_for)
    for transaction in transactions:
        transaction._deferred.append(deferred)
