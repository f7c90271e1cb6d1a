"""What a worker needs of SQLAlchemy and of Django: one connection, used by blocking code."""

import inspect
import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from importlib import import_module
from typing import Any

from ._errors import CacheError
from ._frameworks.sqlalchemy import ending_sessions
from ._runtime import Runtime
from ._values import T


class Connection(ABC):
    dialect: str
    """mysql, which includes MariaDB, postgresql or sqlite."""

    @abstractmethod
    def transaction(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    def savepoint(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    def execute(self, sql: str, **parameters: Any) -> Sequence[Sequence[Any]]:
        """Parameters are written as `:name`."""

    @abstractmethod
    def save(self, rows: list[Any]) -> None:
        """Calls the application's function."""


class Database(ABC):
    @abstractmethod
    async def run(self, runtime: Runtime, job: Callable[[Connection], T]) -> T: ...


def database_of(database: Any, save: Callable[..., Any], on_loop: bool) -> Database:
    kinds = {kind.__name__ for kind in type(database).__mro__}
    if "AsyncEngine" in kinds and on_loop:
        return _AsyncEngine(database, save)
    if not (isinstance(database, str) or "Engine" in kinds):
        raise TypeError(
            "database is the alias of one of Django's, a SQLAlchemy Engine, or for an AsyncCache"
            f" an AsyncEngine, not {database!r}"
        )
    if inspect.iscoroutinefunction(save):
        raise TypeError("this database blocks, so save must be a plain function")
    return _Django(database, save) if isinstance(database, str) else _Engine(database, save)


def check_done(result: object) -> None:
    """A function that has only been begun must not count as having saved its rows."""
    if inspect.isawaitable(result) or inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise TypeError(f"save must do its work before it returns, but returned {result!r}")


def _dialect(name: str) -> str:
    if name not in ("mysql", "mariadb", "postgresql", "sqlite"):
        raise CacheError(f"a worker keeps its tables on MySQL, PostgreSQL or SQLite, not {name}")
    return "mysql" if name == "mariadb" else name


class _Engine(Database):
    def __init__(self, engine: Any, save: Callable[..., Any]) -> None:
        self._engine, self._save = engine, save

    async def run(self, runtime: Runtime, job: Callable[[Connection], T]) -> T:
        def run() -> T:
            with self._engine.connect() as connection:
                return job(_SqlAlchemy(connection, lambda rows: self._save(rows, connection)))

        return await runtime.blocking(run)


class _AsyncEngine(_Engine):
    async def run(self, runtime: Runtime, job: Callable[[Connection], T]) -> T:
        util = import_module("sqlalchemy.util")
        wait = getattr(util, "await_", None) or util.await_only
        async with self._engine.connect() as outer:

            def save(rows: list[Any]) -> Any:
                return wait(self._save(rows, outer))

            result: T = await outer.run_sync(lambda inner: job(_SqlAlchemy(inner, save)))
            return result


class _SqlAlchemy(Connection):
    def __init__(self, connection: Any, save: Callable[[list[Any]], Any]) -> None:
        self.dialect = _dialect(connection.dialect.name)
        self._connection, self._save = connection, save
        self._saving = False
        sqlalchemy = import_module("sqlalchemy")
        self._text = sqlalchemy.text
        sqlalchemy.event.listen(connection, "commit", self._check_commit)
        if connection._is_autocommit_isolation():
            level = {"mysql": "REPEATABLE READ", "postgresql": "READ COMMITTED"}
            connection.execution_options(isolation_level=level.get(self.dialect, "SERIALIZABLE"))

    @contextmanager
    def transaction(self) -> Iterator[None]:
        connection = self._connection
        try:
            with connection.begin():
                yield
        except Exception:
            # It may stay open after a commit that fails, but SQLAlchemy takes it for ended.
            if not connection.invalidated:
                with suppress(Exception):
                    connection.dialect.do_rollback(connection.connection)
            raise

    def savepoint(self) -> AbstractContextManager[object]:
        return self._connection.begin_nested()  # type: ignore[no-any-return]

    def execute(self, sql: str, **parameters: Any) -> Sequence[Sequence[Any]]:
        result = self._connection.execute(self._text(sql), parameters)
        return list(result) if result.returns_rows else []

    def save(self, rows: list[Any]) -> None:
        savepoint = self._connection.get_nested_transaction()
        self._saving = True
        try:
            with ending_sessions(self._connection):
                check_done(self._save(rows))
        finally:
            self._saving = False
        if not savepoint.is_active:
            raise CacheError("save must not roll back the worker's transaction")

    def _check_commit(self, _: object) -> None:
        """It would record the batch as saved, with only some of its rows."""
        if self._saving:
            raise CacheError("save must not commit the worker's transaction")


class _Django(Database):
    def __init__(self, alias: str, save: Callable[..., Any]) -> None:
        self._alias, self._save = alias, save

    async def run(self, runtime: Runtime, job: Callable[[Connection], T]) -> T:
        def run() -> T:
            database = import_module("django.db").connections[self._alias]
            # The batch would be dropped from Redis before the real commit.
            if database.in_atomic_block or not database.get_autocommit():
                raise CacheError("a worker cannot save inside its caller's transaction")
            try:
                return job(_DjangoConnection(database, self._save))
            except Exception:
                database.close_if_unusable_or_obsolete()
                raise

        return await runtime.blocking(run)


class _DjangoConnection(Connection):
    def __init__(self, database: Any, save: Callable[..., Any]) -> None:
        self.dialect = _dialect(database.vendor)
        self._database, self._save = database, save

    def transaction(self) -> AbstractContextManager[object]:
        atomic = import_module("django.db.transaction").atomic
        return atomic(self._database.alias)  # type: ignore[no-any-return]

    savepoint = transaction

    def execute(self, sql: str, **parameters: Any) -> Sequence[Sequence[Any]]:
        with self._database.cursor() as cursor:
            cursor.execute(re.sub(r":(\w+)", r"%(\1)s", sql), parameters or None)
            return list(cursor.fetchall()) if cursor.description else []

    def save(self, rows: list[Any]) -> None:
        check_done(self._save(rows))
        if self._database.closed_in_transaction:
            raise CacheError("save must not close the worker's connection")
        # Django would go back to the savepoint without a word.
        if self._database.needs_rollback:
            raise CacheError("save must let a database error out, or catch it outside an atomic()")


def uses_django() -> bool:
    return "django.db" in sys.modules and import_module("django.conf").settings.configured


def close_django_connections() -> None:
    """For a thread of ours. Django gives each thread its own, and looks after them in requests."""
    if uses_django():
        for database in import_module("django.db").connections.all(initialized_only=True):
            if not database.in_atomic_block:
                with suppress(Exception):
                    database.close()
