"""The caller's database connections and ORM sessions, and what a load has read through them.

A view may show rows as they were earlier, or as they will never be committed. The caller's views
are in a context variable, which says before a load whether it may wait. A running load is also told
of every statement, so what it stores is right even if it uses a view that nobody saw coming.
"""

import asyncio
import threading
from collections.abc import Collection, Hashable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from math import inf
from time import monotonic
from typing import Any, Self
from weakref import ref

from ._transactions import Awaiter, Rollbacks, Transaction

# Tuples, so that a task inherits what was open when it began, and adds nothing to its parent's.
views: ContextVar[tuple["View", ...]] = ContextVar("cacheaside_views", default=())
_loads: ContextVar[tuple["Load", ...]] = ContextVar("cacheaside_loads", default=())
_rollbacks: ContextVar[Rollbacks | None] = ContextVar("cacheaside_rollbacks", default=None)


class View:
    """Follows one connection or session through its transactions."""

    def __init__(self, owner: object = None) -> None:
        self.transaction: Transaction | None = None
        self.upcoming: Transaction | None = None
        """One that has not begun: a new session's first, or a connection's in autocommit."""
        self._owner = None if owner is None else ref(owner, self._abandon)

    @property
    def owner(self) -> Any:
        return self._owner and self._owner()

    def _abandon(self, _: object) -> None:
        # Collected without being closed. Its holds run out, which is as good as invalidating.
        self.transaction = self.upcoming = None

    @property
    def since(self) -> float:
        """When it read the oldest row that it may still show."""
        return self.transaction.began if self.transaction else inf

    def lingers(self) -> bool:
        """Whether it keeps a pool's connection, or rows, even between transactions."""
        return False

    def is_open(self) -> bool:
        """Whether it stays among the caller's views."""
        return bool(self.transaction) or self.lingers()

    def has_unsaved_rows(self) -> bool:
        """Additions and deletions that the database has yet to hear of."""
        return False

    def has_unsaved_edits(self) -> bool:
        """These may be taken back without a trace, and a commit then proves nothing."""
        return False

    def begin(self) -> Transaction:
        transaction = self.transaction = self.transaction or self.upcoming or Transaction()
        self.upcoming = None
        if (watcher := _rollbacks.get()) and watcher.blocks:
            transaction.report_rollbacks(watcher)
        self.join()
        return transaction

    def join(self) -> None:
        """Makes it one of the caller's views."""
        known = views.get()
        if self not in known:
            views.set((*[view for view in known if view.is_open()], self))

    def executing(self, sql: object, autocommit: bool = False) -> None:
        self.begin().executing(sql, autocommit)
        self.tell_loads()

    def tell_loads(self) -> None:
        for load in _loads.get():
            load.observe(self)

    def end(self, committed: bool, awaiter: Awaiter | None = None) -> None:
        transaction, self.transaction = self.transaction, None
        if transaction:
            transaction.end(committed, awaiter)


def in_view() -> bool:
    """Whether the caller must not wait for another's load, nor make others wait for its own."""
    for view in views.get():
        transaction = view.transaction
        if (transaction and transaction.used) or view.lingers():
            return True
    return False


def open_transactions() -> list[Transaction]:
    return [transaction for view in views.get() if (transaction := view.transaction)]


def upcoming_transactions() -> list[Transaction]:
    return [transaction for view in views.get() if (transaction := view.upcoming)]


def watch_rollbacks() -> Rollbacks:
    """Opens a block. Close it by taking one from `blocks`."""
    watcher = _rollbacks.get()
    if not (watcher and watcher.blocks):
        _rollbacks.set(watcher := Rollbacks())
    watcher.blocks += 1
    for transaction in open_transactions():
        transaction.report_rollbacks(watcher)
    return watcher


def note_unsaved() -> None:
    """Counts what sessions have not flushed yet as changes of their transactions."""
    for view in views.get():
        if not (transaction := view.transaction) or transaction.changed:
            continue
        if view.has_unsaved_rows() or view.has_unsaved_edits():
            transaction.changed = True


def caller() -> Hashable:
    """The task or thread. Tasks that it starts see its views, but must not see its values."""
    try:
        return asyncio.current_task()
    except RuntimeError:
        return threading.current_thread()


def forget() -> None:
    """For a context that no longer runs on its first caller's behalf."""
    views.set(())
    _loads.set(())
    _rollbacks.set(None)


def is_deriving() -> bool:
    """Whether what the caller reads may go into a stored value: in a loader or a `writing` block.

    A task that a loader started stays so, as a later load may take what it has worked out.
    """
    block = _rollbacks.get()
    return bool(_loads.get() or (block and block.blocks))


def running_loads() -> list["Load"]:
    """The loads that the caller is inside."""
    return [load for load in _loads.get() if load.running]


class Load:
    """Goes around the calls of one loader, and finds out what it read from."""

    def __init__(self, keys: Collection[bytes], slots: object = None) -> None:
        self.keys = keys
        self.slots = slots
        """The fallback slots of which it holds one."""
        self.running = False
        self.since = inf
        self._views: set[View] = set()
        self._rollbacks: dict[Transaction, int] = {}
        self._edited = False

    def __enter__(self) -> Self:
        self.running = True
        _loads.set((*running_loads(), self))
        # Rows that a session already has are read with no statement.
        for view in views.get():
            self.observe(view)
        return self

    def __exit__(self, *_: object) -> None:
        for view in self._views.union(views.get()):
            self.observe(view)
            transaction = view.transaction
            if transaction and not transaction.changed and view.has_unsaved_rows():
                transaction.changed = True
            self._edited |= view.has_unsaved_edits()
        self.running = False
        _loads.set(tuple(running_loads()))

    def observe(self, view: View) -> None:
        if self.running:
            self._views.add(view)
            self.since = min(self.since, view.since)
            if transaction := view.transaction:
                self._rollbacks.setdefault(transaction, transaction.rollbacks)

    @property
    def in_doubt(self) -> bool:
        """Whether it may have read changes that no commit will vouch for."""
        undone = any(each.rollbacks > before for each, before in self._rollbacks.items())
        return undone or self._edited or self.since == -inf

    @property
    def oldest_transaction(self) -> float:
        """When the first of those that it may have read in began."""
        return min((each.began for each in self._rollbacks), default=inf)

    @property
    def uncommitted(self) -> Sequence[Transaction]:
        return [each for each in self._rollbacks if each.changed and not each.ended]


@contextmanager
def transaction() -> Iterator[None]:
    """Goes around a transaction of any library but Django and SQLAlchemy, which need no help.

    The block must have committed if it ends without an error.
    """
    view = View()
    begun = view.begin()
    begun.began, begun.used, begun.changed = monotonic(), True, True
    view.tell_loads()
    try:
        yield
    except BaseException:
        view.end(committed=False)
        raise
    view.end(committed=True)
