"""One database transaction: what it has done so far, and what waits for its end."""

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
from ._statements import effect_of, statements_in
from ._values import EncodedEntry

Awaiter = Callable[[Awaitable[Any]], Any]
"""Lets blocking code wait on the event loop, as SQLAlchemy's can under an AsyncSession."""

Send = Callable[[Changes, Awaiter | None], None]

# A session may never begin its transaction, and must not collect changes for ever.
_MAX_REPEATED = 10_000
# libpq's PQTRANS_INERROR.
_IN_ERROR = 3


@dataclass(slots=True, eq=False)
class Rollbacks:
    """Counts those of the transactions in a `writing` block, and in the blocks inside it."""

    count: int = 0
    made_up_for: int = 0
    """How many of them a later change has followed, as in a retry."""
    blocks: int = 0
    """How many are open."""
    commit_failed: bool = False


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
        self.autocommitted = False
        """Whether it has made changes that needed no commit."""
        self.rollbacks = 0
        """How often changes were undone, to a savepoint or altogether."""
        self.ended = False
        self.loaded: dict[Hashable, tuple[EncodedEntry, Command]] = {}
        """What it loaded and cannot store yet, and the CHECK that says if that is still good."""
        self._deferred: list[_Deferred] = []
        self._written: set[bytes] = set()
        self._purged: dict[int, set[bytes]] = defaultdict(set)
        """Prefixes, by their length."""
        self._failed = False
        self._savepoints: dict[str, tuple[int, bool]] = {}
        """How much had been deferred at each, and whether a statement had failed."""
        self._watchers: list[Rollbacks] = []

    def assume_the_worst(self) -> None:
        """For one that began before anybody was watching."""
        self.began, self.used, self.changed = -inf, True, True

    def executing(self, sql: object, autocommit: bool = False) -> None:
        for text in statements_in(sql):
            if autocommit:
                self.autocommitted |= effect_of(text) == "write"
            else:
                self._executing(text)

    def _executing(self, text: str) -> None:
        effect = effect_of(text)
        if effect == "savepoint":
            self._savepoints[text.split()[-1]] = len(self._deferred), self._failed
        elif effect == "rollback":
            self._count_rollback()
            self.loaded.clear()
            kept, self._failed = self._savepoints.get(text.split()[-1], (0, False))
            for deferred in self._deferred[kept:]:
                deferred.in_doubt = True
        elif effect != "none":
            self.began = min(self.began, monotonic())
            self.used = True
            if effect == "write":
                self.changed = True
                for watcher in self._watchers:
                    watcher.made_up_for = watcher.count

    def statement_failed(self) -> None:
        """The database may have undone it all, and still answer a commit with no error.

        MySQL does so after a deadlock, and PostgreSQL after any error outside a savepoint.
        """
        self._failed |= self.changed or self.autocommitted
        self.loaded.clear()

    def committing(self, driver_connection: Any) -> None:
        """psycopg knows of errors that were raised where nobody was watching, as in a COPY."""
        info = getattr(driver_connection, "info", None)
        if getattr(info, "transaction_status", None) == _IN_ERROR:
            self.statement_failed()

    def commit_failed(self) -> None:
        """If it timed out or was cancelled it may yet go through, so holds are left to run out."""
        for deferred in self._deferred:
            deferred.changes = deferred.changes.interim()
        for watcher in self._watchers:
            watcher.commit_failed = True

    def report_rollbacks(self, watcher: Rollbacks) -> None:
        if watcher not in self._watchers:
            self._watchers = [*(each for each in self._watchers if each.blocks), watcher]

    def _count_rollback(self) -> None:
        self.rollbacks += 1
        for watcher in self._watchers:
            watcher.count += 1

    def has_written(self, key: bytes) -> bool:
        if key in self._written:
            return True
        return any(key[:length] in prefixes for length, prefixes in list(self._purged.items()))

    def repeat(self, changes: Changes, send: Send) -> None:
        """For changes that are sent before it begins: they go again if it changes rows."""
        if len(self._deferred) < _MAX_REPEATED:
            self._add(_Deferred(changes, send, set()))

    def _add(self, deferred: _Deferred) -> None:
        self._deferred.append(deferred)
        changes = deferred.changes
        self._written.update(each.key for each in changes.invalidations)
        self._written.update(command[1] for command in changes.holds)
        for purge in changes.purges:
            for prefix in purge.reach:
                self._purged[len(prefix)].add(prefix)

    def end(self, committed: bool, awaiter: Awaiter | None = None) -> None:
        """Call it once the database has answered. Raises if an invalidation is not confirmed."""
        self.ended = True
        if self._failed or (self.changed and not committed):
            self._count_rollback()
        # A session that only read ends in a rollback too. What it reports was committed before.
        succeeded = committed or not (self.changed or sys.exception())
        due: dict[Send, Changes] = defaultdict(Changes)
        for deferred in self._deferred:
            changes = deferred.changes
            if self in deferred.waits_for:
                deferred.waits_for.remove(self)
                deferred.in_doubt |= self._failed or not succeeded
                if not deferred.waits_for:
                    due[deferred.send].extend(changes.in_doubt() if deferred.in_doubt else changes)
                    continue
            if self.changed or self.autocommitted:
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
        transaction._add(deferred)
