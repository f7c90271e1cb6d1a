"""A worker's transaction, on real databases, through SQLAlchemy and Django."""

import asyncio
import random
import re
import threading
import time
from contextlib import suppress

import pytest
from asgiref.sync import sync_to_async
from django.db import connections, transaction
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import AsyncSession
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from cacheaside import BYTES, JSON, AsyncCache, Cache, CacheError, Codec
from databases import DRIVERS, Shop
from servers import ROOT, until
from support import ABORT, Loader, peek, python

DAY = 24 * 3600 * 1000
LIBRARIES = "sqlalchemy", "async sqlalchemy", "django"
EVERY = [(dialect, library) for dialect in DRIVERS for library in LIBRARIES]


class Base(DeclarativeBase):
    pass


class Views(Base):
    __tablename__ = "views"
    id: Mapped[int] = mapped_column(primary_key=True)
    n: Mapped[int]


def on(*pairs):
    return pytest.mark.parametrize("shop", pairs, indirect=True, ids=" with ".join)


everywhere = on(*EVERY, ("postgresql", "async django"))
each_database = on(
    ("mysql", "django"), ("postgresql", "async sqlalchemy"), ("sqlite", "sqlalchemy")
)
each_server = on(*[pair for pair in EVERY if pair[0] != "sqlite"])


@pytest.fixture
def open_shop(request, standalone, tmp_path):
    def open_shop(dialect, library, **options):
        if dialect == "sqlite":
            url = f"sqlite:///{tmp_path}/shop.db"
        else:
            server = request.getfixturevalue({"mysql": "mariadb"}.get(dialect, dialect))
            url = server.url(DRIVERS[dialect][0])
        return Shop(url, library, standalone, **options)

    return open_shop


@pytest.fixture
def shop(request, open_shop):
    with open_shop(*request.param) as shop:
        yield shop


@pytest.fixture
def views(shop, key):
    return shop.cache.buffer(key)


def snapshot(server, key):
    """Returns what brings the buffer back as it is now, as a restart from an old file does."""
    dump = server.admin.dump(key)
    return lambda: server.admin.restore(key, 0, dump, replace=True)


def write_old(server, key, born, id):
    generation = f"{born}-{random.getrandbits(60)}"
    server.admin.execute_command("CACHEASIDE.BUFAPPLY", key, "ADD", generation, id, 1)


@everywhere
def test_a_batch_that_comes_again_is_invalidated_but_not_saved(shop, views, standalone, key):
    for _ in range(3):
        views.add(1)
    views.put(2, "7")
    come_back = snapshot(standalone, key)
    worker = shop.worker(views, invalidates=lambda id: f"{key}:{id}")
    for _ in range(2):
        assert shop.cache.get(f"{key}:1", lambda: "old") == "old"
        worker.flush()
        assert shop.views == {1: 3, 2: 7}
        assert peek(standalone, f"{key}:1")[0] == b"miss"
        assert not standalone.admin.exists(key)
        come_back()
    stats = shop.cache.stats
    assert (stats.saved_batches, stats.saved_rows, stats.repeated_batches) == (1, 2, 1)


@everywhere
def test_bad_rows_are_set_aside_and_hold_up_no_other(shop, views, standalone, key, caplog):
    writes = [(1, 1), (2, -5), (3, 1), ("x\0\N{SNOWMAN}'", 1), (4, 1), (999, 1), (5, 1), (2**70, 1)]
    for id, n in writes:
        views.add(id, n)
    standalone.admin.execute_command("CACHEASIDE.BUFPUT", key, b"\xff\0", b"\xfe")
    shop.worker(views, invalidates=lambda id: f"{key}:{int(id)}").flush()
    assert shop.views == {1: 1, 3: 1, 4: 1, 5: 1}
    bad = [(str(id).encode(), "add", b"%d" % n) for id, n in writes[1::2]]
    assert shop.dead == [*bad, (b"\xff\0", "put", b"\xfe")]
    [[reason]] = shop.query("SELECT error FROM cacheaside_dead_rows WHERE place = 5")
    assert "foreign key" in reason.lower()
    assert shop.cache.stats.dead_rows == 5 and "cacheaside_dead_rows" in caplog.text
    assert "u2603" not in caplog.text and "parameters" not in caplog.text


@each_database
def test_a_duplicate_of_the_applications_own_does_not_pass_for_a_saved_batch(shop, views):
    def insert(rows, execute):
        for row in rows:
            execute("INSERT INTO views VALUES (:id, 1)", id=int(row.id))

    shop.query("INSERT INTO views VALUES (2, 9)")
    for id in 1, 2, 3:
        views.add(id)
    shop.worker(views, insert).flush()
    assert (shop.views, shop.dead) == ({1: 1, 2: 9, 3: 1}, [(b"2", "add", b"1")])


@on(("postgresql", "django"), ("sqlite", "django"))
def test_constraints_stay_deferred_while_a_bad_row_is_looked_for(shop, views):
    def child_first(rows, execute):
        shop.count(rows, execute)
        for row in rows:
            if row.id != "999":
                execute("INSERT INTO products VALUES (:id)", id=int(row.id))

    if shop.dialect == "sqlite":
        shop.query("INSERT INTO views VALUES (777, 1)")  # An orphan that is nobody's fault.
    for id in 100, 999, 101, 102:
        views.add(id)
    shop.worker(views, child_first).flush()
    assert shop.views.keys() - {777} == {100, 101, 102}
    assert shop.dead == [(b"999", "add", b"1")]


@each_server
@pytest.mark.parametrize("fault", ["deadlock", "lost connection", "wrapped", "missing table"])
def test_a_failure_that_is_not_a_rows_kills_none_and_is_retried(shop, views, fault):
    mysql = shop.dialect == "mysql"
    deadlock = ABORT if mysql else "DO $$ BEGIN RAISE SQLSTATE '40P01'; END $$"
    kill = "KILL CONNECTION_ID()" if mysql else "SELECT pg_terminate_backend(pg_backend_pid())"
    faults = [
        {"lost connection": kill, "missing table": "DELETE FROM nothing"}.get(fault, deadlock)
    ]

    def save(rows, execute):
        shop.count(rows, execute)
        try:
            while faults:
                execute(faults.pop())
        except Exception as error:
            if fault == "wrapped":
                raise ValueError("could not save") from error
            raise

    views.add(1)
    worker = shop.worker(views, save)
    with pytest.raises(Exception):  # noqa: B017
        worker.flush()
    assert not faults and shop.views == {}
    worker.flush(wait=0)
    assert (shop.views, shop.dead) == ({1: 1}, [])


@each_database
@pytest.mark.parametrize("sql", ["DELETE FROM nothing", "SELECT id FROM views, products"])
def test_a_mistake_in_the_sql_kills_no_row_however_it_is_wrapped(shop, views, sql):
    def save(rows, execute):
        try:
            execute(sql)
        except Exception:
            raise ValueError("could not save") from None

    views.add(1)
    with pytest.raises(ValueError, match="could not save"):
        shop.worker(views, save).flush()
    assert shop.dead == []


@on(("sqlite", "sqlalchemy"))
def test_a_codec_that_loses_a_server_kills_no_row(shop, views, key):
    decode = Loader(ConnectionError("no key server"))
    views.put(1, "7")
    worker = shop.worker(shop.cache.buffer(key, codec=Codec(str.encode, decode)))
    with pytest.raises(ConnectionError):
        worker.flush()
    decode.result = bytes.decode
    worker.flush()
    assert (shop.views, shop.dead) == ({1: 7}, [])


@on(("sqlite", "sqlalchemy"))
def test_what_a_save_does_to_its_values_is_not_seen_when_they_come_again(shop, key):
    def save(rows, execute):
        shop.count([(id, kind, value.pop("n", 0)) for id, kind, value in rows], execute)

    buffer = shop.cache.buffer(key, codec=JSON)
    for id, n in (1, 5), (2, -1), (3, 7):
        buffer.put(id, {"n": n})
    shop.worker(buffer, save).flush()
    assert (shop.views, [id for id, _, _ in shop.dead]) == ({1: 5, 3: 7}, [b"2"])


@on(("sqlite", "sqlalchemy"))
def test_no_row_is_saved_and_confirmed_without_its_invalidation(shop, views, standalone, key):
    known = {"1"}

    def invalidates(id):
        if id == "2":
            raise ValueError(id)
        known.remove(id)
        known.add(id)
        return f"{key}:{id}"

    for id, n in (1, 1), (2, 1), (3, -1), (4, 1):
        views.add(id, n)
        shop.cache.get(f"{key}:{id}", lambda: "old")
    worker = shop.worker(views, invalidates=invalidates)
    with pytest.raises(KeyError, match="4"):
        worker.flush()
    assert shop.views == {1: 1, 4: 1} and [id for id, _, _ in shop.dead] == [b"2", b"3"]
    assert peek(standalone, f"{key}:1")[0] == b"miss" and standalone.admin.exists(key)
    # It still fails for both dead rows.
    known.add("4")
    worker.flush()
    assert peek(standalone, f"{key}:4")[0] == b"miss" and not standalone.admin.exists(key)


@on(
    ("mysql", "django"), ("mysql", "sqlalchemy"), ("postgresql", "django"), ("sqlite", "sqlalchemy")
)
def test_a_save_that_commits_unseen_loses_no_row_silently(shop, views, standalone, key):
    def save(rows, execute):
        shop.count(rows[:1], execute)
        execute("DROP TABLE IF EXISTS nothing" if shop.dialect == "mysql" else "COMMIT")
        raise OSError("the rest is not saved")

    views.add(1)
    views.add(2)
    come_back = snapshot(standalone, key)
    worker = shop.worker(views, save)
    with pytest.raises(Exception, match=r"(?i)savepoint|not saved"):
        worker.flush()
    for _ in range(2):
        worker.flush()
        assert (shop.views, len(shop.dead)) == ({1: 1}, 2)
        come_back()
    assert (shop.cache.stats.saved_rows, shop.cache.stats.dead_rows) == (0, 2)


@on(("mysql", "sqlalchemy"), ("postgresql", "async sqlalchemy"), ("sqlite", "sqlalchemy"))
@pytest.mark.parametrize("flushed", [False, True])
def test_a_session_that_is_not_committed_loses_no_row(shop, views, flushed):
    close = True

    def write(session, rows):
        session.add_all(Views(id=int(row.id), n=row.value) for row in rows)
        if flushed:
            session.flush()
        if close:
            session.close()

    def save(rows, db):
        write(Session(db), rows)

    async def save_async(rows, db):
        await AsyncSession(db).run_sync(write, rows)

    views.add(1)
    worker = views.worker(save_async if "async" in shop.library else save, database=shop.database)
    with pytest.raises(CacheError, match="commit"):
        worker.flush()
    close = False
    views.add(2, -1)
    views.add(3)
    worker.flush()
    assert (shop.views, shop.dead) == ({1: 1, 3: 1}, [(b"2", "add", b"-1")])


@on(("mysql", "sqlalchemy"), ("mysql", "django"), ("postgresql", "sqlalchemy"))
def test_a_save_that_hides_a_rollback_does_not_lose_its_batch(shop, views, standalone, key):
    def save(rows, execute):
        shop.count(rows, execute)
        with suppress(Exception):
            execute(ABORT)

    views.add(1)
    with pytest.raises(Exception):  # noqa: B017
        shop.worker(views, save).flush()
    assert standalone.admin.exists(key) and shop.query("SELECT * FROM cacheaside_batches") == []


@on(("sqlite", "django"))
def test_django_cannot_undo_a_batch_that_is_then_confirmed(shop, views, standalone, key):
    views.add(1)
    worker = shop.worker(views, lambda *_: transaction.set_rollback(True, "shop"), lease=0.001)
    with pytest.raises(CacheError, match="let a database error out"):
        worker.flush()
    with pytest.raises(CacheError, match="must not close"):
        shop.worker(views, lambda *_: connections["shop"].close(), lease=0.001).flush()
    with transaction.atomic("shop"), pytest.raises(CacheError, match="caller's transaction"):
        worker.flush()
    assert standalone.admin.exists(key)


@on(("postgresql", "sqlalchemy"), ("sqlite", "sqlalchemy"))
def test_a_save_may_use_a_session_but_not_commit_the_connection(shop, views):
    commits = ["connection", "session"]

    def save(rows, db):
        with Session(db) as session:
            session.execute(text("INSERT INTO views VALUES (1, 1)"))
            (db if commits.pop(0) == "connection" else session).commit()

    views.add(1)
    worker = views.worker(save, database=shop.database)
    with pytest.raises(CacheError, match="must not commit"):
        worker.flush()
    assert shop.views == {}
    worker.flush()
    assert shop.views == {1: 1}


@pytest.mark.parametrize("dialect", DRIVERS)
def test_an_engine_in_autocommit_still_saves_in_a_transaction(open_shop, dialect, key):
    with open_shop(dialect, "sqlalchemy", isolation_level="AUTOCOMMIT") as shop:
        views = shop.cache.buffer(key)
        views.add(1)
        views.add(2, -1)
        shop.worker(views).flush()
        assert shop.views == {1: 1}


@on(("mysql", "sqlalchemy"))
def test_a_record_that_cannot_be_rolled_back_is_refused(shop, views):
    shop.query(
        "CREATE TABLE cacheaside_batches"
        " (batch VARCHAR(64) PRIMARY KEY, buffer_key VARCHAR(255), born BIGINT) ENGINE=MyISAM"
    )
    views.add(1)
    with pytest.raises(CacheError, match="must have transactions"):
        shop.worker(views).flush()


@on(("mysql", "sqlalchemy"), ("mysql", "async sqlalchemy"), ("mysql", "django"))
@pytest.mark.parametrize("error", [ValueError, KeyError])
def test_rows_that_cannot_be_rolled_back_are_not_saved_again(shop, views, error):
    shop.query("DROP TABLE views")
    shop.query("CREATE TABLE views (id INTEGER PRIMARY KEY, n INTEGER) ENGINE=MyISAM")

    def save(rows, execute):
        shop.count(rows[:1], execute)
        raise error

    views.add(1)
    views.add(2)
    shop.worker(views, save).flush()
    assert (shop.views, len(shop.dead)) == ({1: 1}, 2)


@on(("mysql", "sqlalchemy"))
def test_the_manuals_tables_serve_a_user_who_may_not_create_any(shop, views):
    engine = create_engine(shop.url.set(username="clerk"))
    shop.callback(engine.dispose)
    shop.database = engine
    views.add(1)
    views.add(2, -1)
    worker = shop.worker(views)
    with pytest.raises(Exception, match="CREATE command denied"):
        worker.flush()
    [sql] = re.findall(r"```sql\n(.*?)```", (ROOT / "docs/write-behind.md").read_text(), re.DOTALL)
    for statement in filter(str.strip, sql.split(";")):
        shop.query(statement)
    worker.flush()
    assert shop.views == {1: 1} and len(shop.dead) == 1


@each_database
def test_workers_that_race_to_make_the_tables_and_to_prune_count_once(shop, standalone, key):
    now = int(time.time() * 1000)
    workers = []
    for number in range(4):
        write_old(standalone, f"{key}{number}", now - 3 * DAY, number)
        buffer = shop.cache.buffer(f"{key}{number}")
        buffer.add(number)
        workers += [shop.worker(buffer, interval=0.01) for _ in range(2)]
    for worker in workers:
        worker.start()
    until(lambda: not standalone.admin.keys(f"{key}*"))
    shop.cache.close()
    assert (shop.views, shop.dead) == (dict.fromkeys(range(4), 2), [])


@each_database
def test_a_batch_from_before_the_record_is_dead_and_not_counted_again(shop, views, standalone, key):
    old = int(time.time() * 1000) - 3 * DAY
    write_old(standalone, key, old, 1)
    come_back = snapshot(standalone, key)
    shop.worker(views).flush()
    assert shop.query("SELECT born FROM cacheaside_batches") == [(old,)]
    for count in 2, 3:
        views.add(1)
        shop.worker(views).flush()
        assert (old,) not in shop.query("SELECT born FROM cacheaside_batches")
        assert shop.query("SELECT pruned_through FROM cacheaside_buffers") == [(old,)]
        come_back()
        shop.worker(views).flush()
        assert (shop.views, shop.dead) == ({1: count}, [(b"1", "add", b"1")])
        assert shop.cache.stats.saved_rows == count


@pytest.mark.parametrize("dialect", ["mysql", "postgresql"])
@pytest.mark.parametrize("level", ["READ COMMITTED", "REPEATABLE READ"])
def test_a_batch_that_comes_again_while_its_name_is_pruned_is_not_counted(
    open_shop, standalone, key, dialect, level
):
    waiting = {
        "mysql": "SELECT 1 FROM information_schema.processlist WHERE info LIKE 'INSERT%'",
        "postgresql": "SELECT 1 FROM pg_locks WHERE NOT granted",
    }
    with open_shop(dialect, "sqlalchemy", isolation_level=level) as shop:
        worker = shop.worker(shop.cache.buffer(key))
        write_old(standalone, key, 1000, 1)
        come_back = snapshot(standalone, key)
        worker.flush()
        come_back()
        with shop.admin.begin() as pruner:
            pruner.execute(text("UPDATE cacheaside_buffers SET pruned_through = 1000"))
            pruner.execute(text("DELETE FROM cacheaside_batches"))
            worker.start()
            until(lambda: shop.query(waiting[dialect]))
        until(lambda: not standalone.admin.exists(key))
        assert (shop.views, shop.dead) == ({1: 1}, [(b"1", "add", b"1")])


@on(("mysql", "sqlalchemy"), ("postgresql", "sqlalchemy"))
def test_buffers_with_similar_or_long_keys_keep_their_own_records(shop, standalone, key):
    names = [key, key.upper(), f"{key} ", key * 99, key * 99 + "x", f"{key}\N{SNOWMAN}\0"]
    for name in names:
        write_old(standalone, name, int(time.time() * 1000) - 3 * DAY, 1)
        buffer = shop.cache.buffer(name)
        buffer.add(1)
        for _ in range(2):
            shop.worker(buffer).flush()
            buffer.add(2)
    assert shop.views == {1: 2 * len(names), 2: len(names)}
    assert len(shop.query("SELECT * FROM cacheaside_buffers")) == len(names)


@on(("mysql", "sqlalchemy"), ("postgresql", "django"))
def test_a_save_that_outlasts_its_lease_is_not_repeated(shop, views, standalone, key):
    saving, go_on = threading.Event(), threading.Event()

    def slow(rows, execute):
        shop.count(rows, execute)
        saving.set()
        assert go_on.wait(30)

    def lease_left():
        return standalone.admin.execute_command("CACHEASIDE.BUFINFO", key)[-1]

    views.add(1)
    shop.worker(views, slow, lease=0.01).start()
    assert saving.wait(20)
    until(lambda: lease_left() == 0)
    shop.worker(views).start()
    until(lease_left)
    go_on.set()
    until(lambda: shop.cache.stats.repeated_batches)
    assert shop.views == {1: 1}


@on(*[("postgresql", library) for library in LIBRARIES])
@pytest.mark.parametrize(
    "statement",
    [
        "INSERT INTO cacheaside_batches VALUES ('{}', '#', 0)",
        "UPDATE cacheaside_buffers SET pruned_through = 1",
    ],
    ids=["saving", "pruning"],
)
def test_a_worker_behind_a_frozen_ones_transaction_says_so(
    shop, views, standalone, key, monkeypatch, statement
):
    monkeypatch.setattr("cacheaside._tables._LOCK_WAIT", "10ms")
    limits = []

    def save(rows, execute):
        limits.append(execute("SELECT 1 WHERE current_setting('lock_timeout') <> '0'"))

    worker = shop.worker(views, save)
    views.add(1)
    worker.flush()
    views.add(1)
    name, _ = standalone.admin.execute_command("CACHEASIDE.BUFCLAIM", key, "LEASE", 1)
    with shop.admin.connect() as frozen:
        frozen.execute(text(statement.format(name.decode())))
        with pytest.raises(CacheError, match="another worker"):
            worker.flush()
    worker.flush()
    assert limits == [0, 0]


@on(("postgresql", "sqlalchemy"))
def test_pruning_gives_way_to_a_frozen_worker(shop, views, standalone, key, monkeypatch, caplog):
    monkeypatch.setattr("cacheaside._tables._LOCK_WAIT", "10ms")
    write_old(standalone, key, 1000, 1)
    shop.worker(views).flush()
    views.add(1)
    with shop.admin.connect() as frozen:
        frozen.execute(text("SELECT 1 FROM cacheaside_batches FOR UPDATE"))
        shop.worker(views).flush()
    assert "not pruned" in caplog.text and shop.views == {1: 2}


@on(("postgresql", "sqlalchemy"))
def test_a_process_that_ends_in_mid_batch_loses_nothing(shop, views, standalone, key):
    program = """
import sys, threading, time, sqlalchemy, cacheaside
saving = threading.Event()
def save(rows, db):
    db.execute(sqlalchemy.text("INSERT INTO views VALUES (1, 1)"))
    saving.set()
    time.sleep(600)
views = cacheaside.Cache(sys.argv[1], timeout=10).buffer(sys.argv[2])
views.worker(save, database=sqlalchemy.create_engine(sys.argv[3]), lease=0.1).start()
saving.wait()
"""
    views.add(1)
    with python(program, standalone.url, key, shop.url.render_as_string(False)) as process:
        assert process.wait(30) == 0
    shop.worker(views).flush()
    assert shop.views == {1: 1}


@on(("postgresql", "async sqlalchemy"))
def test_a_cancelled_flush_is_rolled_back_and_taken_up_again(shop, standalone, key):
    async def scenario():
        saving = asyncio.Event()

        async def save(rows, db):
            await db.execute(text("INSERT INTO views VALUES (1, 1)"))
            if not saving.is_set():
                saving.set()
                await asyncio.Future()

        async with AsyncCache(standalone.url, timeout=10) as cache:
            await cache.buffer(key).add(1)
            worker = cache.buffer(key).worker(save, database=shop.database)
            flush = asyncio.create_task(worker.flush())
            await saving.wait()
            flush.cancel()
            with pytest.raises(asyncio.CancelledError):
                await flush
            await worker.flush(wait=0)

    shop.flavour.run(scenario())
    assert (shop.views, shop.dead) == ({1: 1}, [])


@on(("postgresql", "django"), ("postgresql", "async django"))
def test_background_jobs_keep_no_connection_of_djangos_while_idle(shop, views, standalone, key):
    used = []

    def save(rows, execute):
        used.append(connections["shop"].connection)

    def scan():
        connections["shop"].ensure_connection()
        used.append(connections["shop"].connection)
        return []

    if "async" in shop.library:
        scan = sync_to_async(scan)
    views.add(1)
    shop.worker(views, save).start()
    shop.cache.keep_filter(f"{key}:", scan, capacity=10, ttl=60)
    until(lambda: len(used) == 2 and all(each.closed for each in used))


@on(("postgresql", "async django"))
def test_an_async_job_closes_no_connection_that_another_is_using(shop, views, key):
    @sync_to_async
    def connect():
        connections["shop"].ensure_connection()
        return connections["shop"].connection

    used = []

    async def save(rows, name):
        used.append(await connect())

    others = shop.flavour.run(connect())
    shop.callback(others.close)
    views.add(1)
    views.worker(save, database=None).start()
    until(lambda: used and used[0].closed)
    assert not others.closed


@on(("mysql", "django"))
def test_binary_ids_and_values_arrive_as_they_were(shop, key):
    saved = []
    buffer = shop.cache.buffer(key, codec=BYTES, binary_ids=True)
    buffer.put(b"\xff\0", b"\xfe")
    buffer.add(b"text", 2)
    shop.worker(buffer, lambda rows, _: saved.extend(rows)).flush()
    assert saved == [(b"\xff\0", "put", b"\xfe"), (b"text", "add", 2)]


@on(("sqlite", "sqlalchemy"))
def test_a_save_that_would_not_be_awaited_is_refused(shop, views, standalone, key):
    async def save(rows, db):
        pass

    def lazy(rows, db):
        yield

    with pytest.raises(TypeError, match="plain function"):
        views.worker(save, database=shop.database)
    with pytest.raises(TypeError, match="alias"):
        Cache().buffer(key).worker(lazy, database=Session(shop.database))
    views.add(1)
    with pytest.raises(TypeError, match="before it returns"):
        views.worker(lazy, database=shop.database).flush()
    assert standalone.admin.exists(key)
