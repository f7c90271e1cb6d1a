"""Follows Django's connections. It has no signal for a begin or a rollback, so they are wrapped."""

from collections.abc import Callable
from importlib import import_module
from inspect import isroutine
from typing import Any
from weakref import WeakKeyDictionary

from wrapt import wrap_function_wrapper

from .._views import View

Arguments = tuple[Any, ...]

_NO_STATEMENT = ("fetch", "close", "nextset", "scroll", "mogrify", "set", "_")


class _Connection(View):
    def lingers(self) -> bool:
        # Without a pool each thread has a connection of its own, which no other loader needs.
        database = self.owner
        return bool(database and database.connection is not None and _is_pooled(database))


_views: WeakKeyDictionary[Any, _Connection] = WeakKeyDictionary()


def watch(base: Any) -> None:
    database = base.BaseDatabaseWrapper
    wrap_function_wrapper(database, "set_autocommit", _set_autocommit)
    wrap_function_wrapper(database, "commit", _commit)
    for name in ("rollback", "close"):
        wrap_function_wrapper(database, name, _roll_back)
    utils = import_module("django.db.backends.utils")
    for name in ("execute", "executemany", "callproc"):
        wrap_function_wrapper(utils.CursorWrapper, name, _execute)
    wrap_function_wrapper(utils.CursorWrapper, "__getattr__", _driver_attribute)
    wrap_function_wrapper(utils.CursorDebugWrapper, "debug_sql", _log_statement)


def _is_pooled(database: Any) -> bool:
    settings = database.settings_dict
    return bool(settings["OPTIONS"].get("pool") or settings.get("POOL_OPTIONS"))


def _view(database: Any) -> _Connection:
    if (view := _views.get(database)) is None:
        view = _views[database] = _Connection(database)
    return view


def _set_autocommit(call: Callable[..., Any], database: Any, args: Arguments, kwargs: Any) -> None:
    view = _view(database)
    call(*args, **kwargs)
    if database.autocommit:
        view.end(committed=False)
    else:
        view.begin()


def _commit(call: Callable[..., Any], database: Any, args: Arguments, kwargs: Any) -> None:
    view = _view(database)
    if view.transaction:
        view.transaction.committing(database.connection)
    try:
        call(*args, **kwargs)
    except BaseException:
        # A rollback or a close follows.
        if view.transaction:
            view.transaction.commit_failed()
        raise
    view.end(committed=True)


def _roll_back(call: Callable[..., Any], database: Any, args: Arguments, kwargs: Any) -> None:
    try:
        call(*args, **kwargs)
    finally:
        # Inside an atomic block a rollback is refused, and the transaction goes on.
        if not database.in_atomic_block or database.closed_in_transaction:
            _view(database).end(committed=False)


def _executing(database: Any, sql: object) -> None:
    if not database.autocommit:
        if database not in _views:
            _view(database).begin().assume_the_worst()
        _view(database).executing(sql)
    elif _is_pooled(database):
        _view(database).join()


def _driver_attribute(call: Callable[..., Any], cursor: Any, args: Arguments, kwargs: Any) -> Any:
    """A method of the driver's own, such as `copy` or `executescript`, may write."""
    attribute = call(*args, **kwargs)
    if isroutine(attribute) and not args[0].startswith(_NO_STATEMENT):
        _executing(cursor.db, None)
    return attribute


def _log_statement(call: Callable[..., Any], cursor: Any, args: Arguments, kwargs: Any) -> Any:
    """Under DEBUG, PostgreSQL's `copy` comes this way instead. `execute` is seen already."""
    if not kwargs.get("use_last_executed_query"):
        _executing(cursor.db, None)
    return call(*args, **kwargs)


def _execute(call: Callable[..., Any], cursor: Any, args: Arguments, kwargs: Any) -> Any:
    database = cursor.db
    _executing(database, args[0] if args else kwargs.get("sql"))
    try:
        return call(*args, **kwargs)
    except BaseException:
        if transaction := _view(database).transaction:
            transaction.statement_failed()
        raise
