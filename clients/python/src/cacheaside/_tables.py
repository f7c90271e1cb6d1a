"""The worker's three tables, which docs/write-behind.md defines for all clients."""

import hashlib
import re
import secrets
from contextlib import suppress

from ._databases import Connection
from ._errors import CacheError
from ._row_errors import is_duplicate

_LOCK_WAIT = "10s"
_COLUMNS = {
    "cacheaside_batches": "batch VARCHAR(64) NOT NULL PRIMARY KEY,"
    " buffer_key VARCHAR(255) NOT NULL, born BIGINT NOT NULL{index}",
    "cacheaside_buffers": "buffer_key VARCHAR(255) NOT NULL PRIMARY KEY,"
    " pruned_through BIGINT NOT NULL",
    "cacheaside_dead_rows": "batch VARCHAR(64) NOT NULL, place INTEGER NOT NULL,"
    " buffer_key VARCHAR(255) NOT NULL, row_id {bytes} NOT NULL, kind VARCHAR(3) NOT NULL,"
    " row_value {bytes} NOT NULL, error VARCHAR(1000) NOT NULL, died_at BIGINT NOT NULL,"
    " PRIMARY KEY (batch, place)",
}
_INDEX = "cacheaside_batches_born"
_NOT_PLAIN = re.compile(rb"[^!-~]|[A-Z#]")

INSERT_NAME = (
    "INSERT INTO cacheaside_batches (batch, buffer_key, born) VALUES (:batch, :key, :born)"
)


class Undo(Exception):
    """Rolls back the transaction or savepoint that it leaves."""


def column_key(key: bytes) -> str:
    """A buffer's key as the tables have it: one that no collation takes for another, and fits."""
    if len(key) <= 255 and not _NOT_PLAIN.search(key):
        return key.decode()
    return f"{_NOT_PLAIN.sub(b'_', key[:190].lower()).decode()}#{hashlib.sha256(key).hexdigest()}"


def prepare(db: Connection, key: str) -> None:
    """Makes what is missing. Any number of workers may be doing the same."""
    for table in _COLUMNS:
        if not _exists(db, table):
            try:
                _create(db, table)
            except Exception:
                if not _exists(db, table):
                    raise
    _check_rollback(db)
    with db.transaction():
        known = db.execute("SELECT 1 FROM cacheaside_buffers WHERE buffer_key = :key", key=key)
    if not known:
        insert = "INSERT INTO cacheaside_buffers (buffer_key, pruned_through) VALUES (:key, 0)"
        try:
            with db.transaction():
                db.execute(insert, key=key)
        except Exception as error:
            if not is_duplicate(error):
                raise


def _exists(db: Connection, table: str) -> bool:
    """Even CREATE TABLE IF NOT EXISTS needs the right to create tables."""
    with suppress(Exception):
        with db.transaction():
            db.execute(f"SELECT 1 FROM {table} WHERE 1 = 0")
        return True
    return False


def _create(db: Connection, table: str) -> None:
    mysql = db.dialect == "mysql"
    columns = _COLUMNS[table].format(
        bytes="BYTEA" if db.dialect == "postgresql" else "MEDIUMBLOB",
        index=f", INDEX {_INDEX} (buffer_key, born)" if mysql else "",
    )
    with db.transaction():
        db.execute(f"CREATE TABLE {table} ({columns}){' ENGINE=InnoDB' if mysql else ''}")
        if table == "cacheaside_batches" and not mysql:
            db.execute(f"CREATE INDEX {_INDEX} ON {table} (buffer_key, born)")


def _check_rollback(db: Connection) -> None:
    """A name that outlived a failed save would have its batch taken for saved."""
    name = f"0-test-{secrets.token_hex(16)}"
    with suppress(Undo), db.transaction():
        db.execute(INSERT_NAME, batch=name, key="", born=0)
        raise Undo
    with db.transaction():
        if left := db.execute("SELECT 1 FROM cacheaside_batches WHERE batch = :name", name=name):
            db.execute("DELETE FROM cacheaside_batches WHERE batch = :name", name=name)
    if left:
        raise CacheError(
            "a rollback left its row in cacheaside_batches: the table must have transactions,"
            " and the driver must not be in autocommit"
        )


def limit_lock_waits(db: Connection) -> bool:
    """Until the transaction ends. False if they have a limit already."""
    # PostgreSQL would wait in silence for as long as a frozen worker's connection lasts.
    return db.dialect == "postgresql" and bool(
        db.execute(
            f"SELECT set_config('lock_timeout', '{_LOCK_WAIT}', true)"
            " WHERE current_setting('lock_timeout') = '0'"
        )
    )


def prune(db: Connection, key: str, before: int) -> None:
    old = "FROM cacheaside_batches WHERE buffer_key = :key AND born <= :born"
    # Apart, as SQLite does not wait for a lock in a transaction that has read.
    with db.transaction():
        [[latest]] = db.execute(f"SELECT MAX(born) {old}", key=key, born=before - 1)
    if latest is not None:
        with db.transaction():
            limit_lock_waits(db)
            db.execute(
                "UPDATE cacheaside_buffers SET pruned_through = :born"
                " WHERE buffer_key = :key AND pruned_through < :born",
                key=key,
                born=latest,
            )
            db.execute(f"DELETE {old}", key=key, born=latest)
