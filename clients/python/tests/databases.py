"""One shop's tables, on each database and through each library that a worker supports."""

import re
from contextlib import ExitStack

from django.db import connections
from sqlalchemy import create_engine, make_url, text
from sqlalchemy.event import listen
from sqlalchemy.ext.asyncio import create_async_engine

import django_settings  # noqa: F401
from support import Asyncio, Threads

DRIVERS = {
    "mysql": ("pymysql", "aiomysql"),
    "postgresql": ("psycopg", "asyncpg"),
    "sqlite": ("pysqlite", "aiosqlite"),
}
OWN_TABLES = "cacheaside_batches", "cacheaside_buffers", "cacheaside_dead_rows"


class Shop(ExitStack):
    """`views` counts by item. Its foreign key is deferred where it can be, as Django's are."""

    def __init__(self, url, library, server, **engine_options):
        super().__init__()
        url = make_url(url)
        self.url, self.dialect, self.library = url, url.get_backend_name(), library
        self.admin = create_engine(url)
        self.callback(self.admin.dispose)
        for table in "views", "products", *OWN_TABLES:
            self.query(f"DROP TABLE IF EXISTS {table}")
        self.query("CREATE TABLE products (id INTEGER PRIMARY KEY)")
        self.query("INSERT INTO products VALUES " + ",".join(f"({n})" for n in range(50)))
        deferred = "" if self.dialect == "mysql" else "DEFERRABLE INITIALLY DEFERRED"
        self.query(
            "CREATE TABLE views (id INTEGER PRIMARY KEY, n INTEGER NOT NULL CHECK (n >= 0),"
            f" FOREIGN KEY (id) REFERENCES products (id) {deferred})"
        )
        self.flavour = self.enter_context(Asyncio() if "async" in library else Threads())
        self.database = self._connect(url, engine_options)
        self.cache = self.flavour.connect(server)
        self.callback(self.cache.close)

    def _connect(self, url, options):
        if "django" in self.library:
            kind = "sqlite3" if self.dialect == "sqlite" else self.dialect
            given = {"ENGINE": f"django.db.backends.{kind}", "NAME": url.database}
            given |= {"USER": url.username, "PASSWORD": url.password}
            given |= {"HOST": url.host or "", "PORT": url.port}
            connections.settings["shop"] = connections.configure_settings({"default": given})[
                "default"
            ]
            self.callback(connections.settings.pop, "shop")
            self.callback(connections.__delitem__, "shop")
            self.callback(connections["shop"].close)
            return "shop"
        if self.library == "sqlalchemy":
            engine = create_engine(url, **options)
            self.callback(engine.dispose)
        else:
            driver = f"{self.dialect}+{DRIVERS[self.dialect][1]}"
            engine = create_async_engine(url.set(drivername=driver), **options)
            self.callback(lambda: self.flavour.run(engine.dispose()))
        if self.dialect == "sqlite":

            def enforce(connection, _):
                connection.cursor().execute("PRAGMA foreign_keys = ON")

            listen(getattr(engine, "sync_engine", engine), "connect", enforce)
        return engine

    def query(self, sql, **parameters):
        with self.admin.begin() as db:
            result = db.execute(text(sql), parameters)
            return [tuple(row) for row in result] if result.returns_rows else None

    @property
    def views(self):
        return dict(self.query("SELECT id, n FROM views"))

    @property
    def dead(self):
        rows = self.query("SELECT row_id, kind, row_value FROM cacheaside_dead_rows ORDER BY place")
        return [(bytes(id), kind, bytes(value)) for id, kind, value in rows]

    @staticmethod
    def count(rows, execute):
        for id, kind, value in rows:
            new = "n + :n" if kind == "add" else ":n"
            if not execute(f"UPDATE views SET n = {new} WHERE id = :id", id=int(id), n=int(value)):
                execute("INSERT INTO views VALUES (:id, :n)", id=int(id), n=int(value))

    def worker(self, buffer, save=None, **options):
        """`save` gets the rows, and a function that runs SQL and answers how many rows it hit."""
        save = save or self.count

        def with_django(rows):
            def execute(sql, **parameters):
                with connections["shop"].cursor() as cursor:
                    cursor.execute(re.sub(r":(\w+)", r"%(\1)s", sql), parameters or None)
                    return cursor.rowcount

            save(rows, execute)

        def with_engine(rows, db):
            save(rows, lambda sql, **parameters: db.execute(text(sql), parameters).rowcount)

        async def with_async_engine(rows, db):
            await db.run_sync(lambda db: with_engine(rows, db))

        functions = {"sqlalchemy": with_engine, "async sqlalchemy": with_async_engine}
        function = functions.get(self.library, with_django)
        return buffer.worker(function, database=self.database, **options)
