"""Follows Django's connections. It has no signal for a begin or a rollback, so they are wrapped."""

from collections.abc import Callable
from importlib import import_module
from typing import Any
from weakref import WeakKeyDictionary

from wrapt import wrap_function_wrapper

from .._views import View

Arguments = tuple[Any, ...]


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
    cursor = import_module("django.db.backends.utils").CursorWrapper
    for name in ("execute", "executemany", "callproc"):
        wrap_function_wrapper(cursor, name, _execute)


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


def _execute(call: Callable[..., Any], cursor: Any, args: Arguments, kwargs: Any) -> Any:
    database = cursor.db
    if not database.autocommit:
        if database not in _views:
            _view(database).begin().assume_the_worst()
        _view(database).executing(args[0] if args else kwargs.get("sql"))
    elif _is_pooled(database):
        _view(database).join()
    try:
        return call(*args, **kwargs)
    except BaseException:
        if transaction := _view(database).transaction:
            transaction.statement_failed()
        raise
