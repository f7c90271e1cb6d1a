"""Follows SQLAlchemy's connections and sessions. The asyncio ones are these underneath."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from importlib import import_module
from inspect import currentframe
from math import inf
from time import monotonic
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from wrapt import wrap_function_wrapper

from .._errors import CacheError
from .._statements import begins_transaction
from .._transactions import Awaiter, Transaction
from .._views import View


class _Connection(View):
    taken_over = False
    """A session opened it for itself, and answers for it."""
    exposed = False
    """The application has the driver's connection, and may write through it at any time."""
    begun_by_hand = False

    @property
    def autocommit(self) -> bool:
        return not self.begun_by_hand and bool(self.owner._is_autocommit_isolation())

    def lingers(self) -> bool:
        connection = self.owner
        return connection is not None and not (self.taken_over or connection.closed)


class _Session(View):
    """Shows an object as it was first read for as long as it keeps it, even past a commit."""

    closed = True
    committed = False
    oldest_row = inf

    @property
    def since(self) -> float:
        return min(super().since, self.oldest_row if self.lingers() else inf)

    def lingers(self) -> bool:
        session = self.owner
        return self.oldest_row < inf and session is not None and len(session.identity_map) > 0

    def is_open(self) -> bool:
        return (not self.closed and self.owner is not None) or super().is_open()

    def has_unsaved_rows(self) -> bool:
        session = self.owner
        return session is not None and bool(session.new or session.deleted)

    def has_unsaved_edits(self) -> bool:
        session = self.owner
        # Unlike `dirty`, this takes no longer with many objects.
        return session is not None and bool(session.identity_map.check_modified())

    def executing(self, sql: object, autocommit: bool = False) -> None:
        self.oldest_row = min(self.since, monotonic())
        super().executing(sql, autocommit)

    def adopt(self) -> None:
        """It takes in an object that was read elsewhere, nobody knows when."""
        self.oldest_row = -inf
        self.join()
        self.tell_loads()


_raised_after_commit: WeakSet[Any] = WeakSet()
_connections: WeakKeyDictionary[Any, _Connection] = WeakKeyDictionary()
_sessions: WeakKeyDictionary[Any, _Session] = WeakKeyDictionary()
_users: WeakKeyDictionary[Any, set[_Session]] = WeakKeyDictionary()
"""The sessions whose statements go through each connection."""
_borrowers: dict[Any, dict[Any, bool]] = {}
"""For `ending_sessions`: each connection's, and whether closing one has discarded changes."""


@contextmanager
def ending_sessions(connection: Any) -> Iterator[None]:
    """Commits those that the block leaves open on a connection that is under a savepoint.

    Each has a savepoint of its own there, so one that is only closed is undone without a word.
    """
    sessions = _borrowers[connection] = {}
    try:
        yield
        if any(sessions.values()):
            raise CacheError("save closed a Session with changes: call its commit() first")
        for session in reversed(list(sessions)):
            if session.in_transaction():
                session.commit()
    except Exception:
        for session in reversed(list(sessions)):
            with suppress(Exception):
                session.close()
        raise
    finally:
        del _borrowers[connection]


def _note_borrower(session: Any, connection: Any, discarded: bool = False) -> None:
    if (sessions := _borrowers.get(connection)) is not None:
        sessions[session] = discarded or sessions.get(session, False)


def watch_connections(sqlalchemy: Any) -> None:
    listen = partial(sqlalchemy.event.listen, sqlalchemy.engine.Engine)
    listen("engine_connect", lambda connection, *_: _connection(connection).join())
    listen("begin", _begin)
    listen("begin_twophase", lambda connection, _: _connection(connection).begin())
    listen("before_cursor_execute", _execute)
    listen("handle_error", _statement_failed)
    # The events of these names come before the database is told.
    for name in ("commit", "rollback", "close"):
        wrap_function_wrapper(sqlalchemy.engine.RootTransaction, name, partial(_end, name))
    connection = sqlalchemy.engine.Connection
    connection.connection = property(partial(_driver_connection, connection.connection.fget))


def watch_sessions(orm: Any) -> None:
    listen = partial(import_module("sqlalchemy.event").listen, orm.Session)
    listen("after_transaction_create", lambda session, _: _session(session).begin())
    listen("after_begin", _session_connected)
    listen("after_commit", _session_committed)
    listen("after_transaction_end", _session_ended)
    listen("detached_to_persistent", lambda session, _: _session(session).adopt())
    wrap_function_wrapper(orm.Session, "_merge", _merge)
    wrap_function_wrapper(orm.Session, "__init__", _open_session)
    wrap_function_wrapper(orm.Session, "close", _close_session)


def _connection(connection: Any) -> _Connection:
    if (view := _connections.get(connection)) is None:
        view = _connections[connection] = _Connection(connection)
    return view


def _session(session: Any) -> _Session:
    if (view := _sessions.get(session)) is None:
        view = _sessions[session] = _Session(session)
        if len(session.identity_map):
            view.oldest_row = -inf
    return view


def _awaiter() -> Awaiter | None:
    concurrency = import_module("sqlalchemy.util.concurrency")
    try:
        bridged = concurrency.in_greenlet()
    except (AttributeError, ImportError, ValueError):
        return None  # There is no greenlet, and so no asyncio support.
    return (getattr(concurrency, "await_", None) or concurrency.await_only) if bridged else None


def _begin(connection: Any) -> None:
    view = _connection(connection)
    if view.autocommit:
        # Nothing waits for its end, but what was invalidated before a write goes again then.
        view.upcoming = Transaction()
        view.join()
    else:
        view.begin()


def _driver_connection(get: Callable[[Any], Any], connection: Any) -> Any:
    # SQLAlchemy asks for it too, and no event tells the two apart.
    frame = currentframe()
    caller = frame and frame.f_back
    if not (caller and caller.f_globals.get("__name__", "").startswith("sqlalchemy.")):
        _connection(connection).exposed = True
        _executing(connection, None)
    return get(connection)


def _execute(connection: Any, _cursor: object, sql: str, *_: object) -> None:
    if connection not in _connections:
        _connection(connection).begin().assume_the_worst()
    view = _connections[connection]
    if view.autocommit:
        view.begun_by_hand = begins_transaction(sql)
    if view.exposed:
        _executing(connection, None)
    _executing(connection, sql)


def _executing(connection: Any, sql: object) -> None:
    view = _connections[connection]
    autocommit = view.autocommit
    if autocommit and view.upcoming:
        view.upcoming.executing(sql, autocommit)
    elif not view.taken_over and connection.in_transaction():
        view.executing(sql)
    for session in _users.get(connection, ()):
        if session.transaction:
            session.executing(sql, autocommit)


def _statement_failed(context: Any) -> None:
    if context.connection is not None:
        for transaction in _transactions_on(context.connection):
            transaction.statement_failed()


def _transactions_on(connection: Any) -> list[Transaction]:
    views = (_connections.get(connection), *_users.get(connection, ()))
    return [view.transaction for view in views if view and view.transaction]


def _end(name: str, call: Callable[..., Any], transaction: Any, args: Any, kwargs: Any) -> None:
    # A `with` block rolls back after any error of its commit, and SQLAlchemy would warn of that.
    if name == "rollback" and transaction in _raised_after_commit:
        return
    view = _connections.get(transaction.connection)
    # One that has ended may be closed again, while its connection is in the next.
    current = transaction.connection.get_transaction() is transaction
    committed = False
    if name == "commit" and (pooled := transaction.connection._dbapi_connection):
        for each in _transactions_on(transaction.connection):
            each.committing(pooled.dbapi_connection)
    try:
        call(*args, **kwargs)
        committed = name == "commit"
    finally:
        if name == "commit" and not committed:
            for each in _transactions_on(transaction.connection):
                each.commit_failed()
        if view and current:
            view.transaction = view.transaction or view.upcoming
            view.upcoming, view.begun_by_hand = None, False
            try:
                view.end(committed, _awaiter())
            except BaseException:
                if committed:
                    _raised_after_commit.add(transaction)
                raise


def _open_session(call: Callable[..., Any], session: Any, args: Any, kwargs: Any) -> None:
    """It is its maker's from now on: `wait_for` or `to_thread` may run its statements elsewhere."""
    call(*args, **kwargs)
    view = _session(session)
    view.closed, view.upcoming = False, Transaction()
    view.join()
    _note_borrower(session, session.bind)


def _merge(call: Callable[..., Any], session: Any, args: Any, kwargs: Any) -> Any:
    """With load=False, an object that the session has is overwritten with no event."""
    merged = call(*args, **kwargs)
    if not kwargs.get("load", True):
        _session(session).adopt()
    return merged


def _close_session(call: Callable[..., Any], session: Any, args: Any, kwargs: Any) -> None:
    if view := _sessions.get(session):
        view.closed, view.upcoming = True, None
        if session.bind in _borrowers:
            changed = bool(view.transaction and view.transaction.changed)
            unsaved = view.has_unsaved_rows() or view.has_unsaved_edits()
            _note_borrower(session, session.bind, changed or unsaved)
    call(*args, **kwargs)


def _session_connected(session: Any, _: object, connection: Any) -> None:
    view = _session(session)
    view.begin().used = True
    _users[connection] = {view, *(each for each in _users.get(connection, ()) if each.transaction)}
    own = _connection(connection)
    # On the application's connection, the session's commit need not be the real one.
    binds = [session.bind, *getattr(session, "binds", {}).values()]
    if connection not in binds and not (own.transaction and own.transaction.used):
        own.taken_over, own.transaction, own.upcoming = True, None, None


def _session_committed(session: Any) -> None:
    if not session.in_nested_transaction():
        _session(session).committed = True


def _session_ended(session: Any, transaction: Any) -> None:
    if transaction.parent is None:
        view = _session(session)
        committed, view.committed = view.committed, False
        # Then its objects are expired or gone.
        if session.expire_on_commit or not committed:
            view.oldest_row = inf
        view.end(committed, _awaiter())
