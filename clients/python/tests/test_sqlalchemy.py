"""SQLAlchemy and FastAPI on MariaDB, with their default settings and no set-up for the cache."""

import asyncio
import cProfile
import gc
import socket
import threading
from contextlib import asynccontextmanager, contextmanager
from typing import Annotated

import httpx
import pytest
import uvicorn
from fastapi import Depends, FastAPI, HTTPException
from sqlalchemy import create_engine, delete, insert, select, text, update
from sqlalchemy.exc import OperationalError
from sqlalchemy.ext.asyncio import AsyncSession, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from cacheaside import AsyncCache, Cache, InvalidationError, Loaded, Unavailable
from cacheaside._frameworks.sqlalchemy import _users
from servers import HOST, free_ports, until
from support import ABORT, blocked, calls, from_copies, let_time_pass, never, peek, start

cache, async_cache = Cache(), AsyncCache()
loads = []


class Base(DeclarativeBase):
    pass


class Item(Base):
    __tablename__ = "items"
    id: Mapped[int] = mapped_column(primary_key=True)
    price: Mapped[int]


@cache.cached("price:{number}", ignore=["db"])
def price(db: Session, number: int) -> int:
    loads.append(number)
    if item := db.get(Item, number):
        return item.price
    raise HTTPException(404)


@async_cache.cached("price:{number}", ignore=["db"])
async def async_price(db: AsyncSession, number: int) -> int:
    loads.append(number)
    if item := await db.get(Item, number):
        return item.price
    raise HTTPException(404)


def new_price(value):
    return update(Item).where(Item.id == 1).values(price=value)


@pytest.fixture
def engine(mariadb):
    engine = create_engine(mariadb.url("pymysql"))
    Base.metadata.create_all(engine)
    with engine.begin() as connection:
        connection.execute(delete(Item))
        connection.execute(insert(Item), [{"id": 1, "price": 100}, {"id": 2, "price": 200}])
    yield engine
    engine.dispose()


@pytest.fixture(autouse=True)
def server(own_server, engine):
    for each in (cache, async_cache):
        each.configure(own_server.url, timeout=10)
    loads.clear()
    let_time_pass()
    yield own_server
    cache.close()
    asyncio.run(async_cache.aclose())


@pytest.fixture
def change(engine):
    """Another thread commits a new price, and invalidates it."""

    def write(value):
        with cache.writing("price:1"), engine.begin() as connection:
            connection.execute(new_price(value))

    return lambda value=120: start(write, value).result()


@pytest.fixture
def current(engine):
    """What another request reads."""

    def read():
        with Session(engine) as db:
            return price(db, 1)

    return lambda: start(read).result()


def test_a_session_that_only_reads_stores_at_its_first_miss(engine, server):
    with Session(engine) as db:
        db.get(Item, 2)
        assert [price(db, 1) for _ in range(100)] == [100] * 100
        assert peek(server, "price:1") == (b"hit", b"100")
    assert loads == [1]


def test_a_session_takes_copies_but_not_of_what_it_has_changed(engine):
    def near(db):
        return cache.get(
            "price:1", lambda: db.scalar(select(Item.price).filter_by(id=1)), near=True
        )

    def elsewhere():
        with Session(engine) as other:
            return from_copies(cache, lambda: near(other))

    with Session(engine) as db:
        db.get(Item, 2)
        assert from_copies(cache, lambda: near(db)) == 100
        db.execute(new_price(120))
        cache.purge(prefixes="price:")
        assert start(elsewhere).result() == 100
        assert near(db) == 120
        db.commit()
    assert start(elsewhere).result() == 120


def test_a_row_from_an_old_snapshot_is_not_cached(engine, change, current):
    with Session(engine) as db:
        db.get(Item, 2)
        change()
        assert price(db, 1) == 100
    assert current() == 120


def test_nor_is_one_from_a_session_that_the_caller_did_not_open(engine, change, current):
    with Session(engine) as db:
        start(db.get, Item, 2).result()
        change()
        assert start(price, db, 1).result() == 100
    assert current() == 120


def test_nor_is_an_object_that_outlived_its_transaction(engine, change, current):
    with Session(engine, expire_on_commit=False) as db:
        item = db.get(Item, 1)
        db.commit()
        change()
        assert price(db, 1) == item.price == 100
    assert current() == 120


def test_an_old_snapshot_is_no_error_and_no_word_of_the_primary(engine, server):
    with Session(engine) as db:
        db.get(Item, 2)
        start(cache.invalidate, "a", "b", version=8).result()
        assert cache.get("a", lambda: Loaded("old", version=7)) == "old"
        assert cache.get("b", lambda: Loaded(None, primary=True)) is None
    assert [peek(server, key)[0] for key in "ab"] == [b"miss"] * 2


@pytest.mark.parametrize("end", ["commit", "rollback", "close"])
def test_an_edit_that_was_taken_back_is_not_cached(engine, current, end):
    with Session(engine) as db:
        item = db.get(Item, 1)
        item.price = 999
        assert price(db, 1) == 999
        item.price = 100
        getattr(db, end)()
    assert current() == 100


@pytest.mark.parametrize("end", ["commit", "rollback", "close", "savepoint"])
def test_a_flushed_change_is_cached_only_by_its_commit(engine, server, end):
    with Session(engine) as db:
        savepoint = db.begin_nested()
        db.execute(new_price(120))
        assert [price(db, 1) for _ in range(3)] == [120] * 3
        savepoint.rollback() if end == "savepoint" else savepoint.commit()
        assert peek(server, "price:1")[0] == b"miss"
        getattr(db, "commit" if end == "savepoint" else end)()
    assert loads == [1]
    assert peek(server, "price:1")[1] == (b"120" if end == "commit" else None)


def test_a_loaders_own_rolled_back_session_is_not_cached(engine, server):
    def load():
        with Session(engine) as db:
            db.execute(new_price(999))
            return db.get(Item, 1).price

    assert cache.get("price:1", load) == 999
    assert peek(server, "price:1")[0] == b"miss"


@pytest.mark.parametrize("kind", ["session", "connection", "session on a connection"])
def test_an_invalidation_follows_the_real_commit(engine, server, current, kind):
    current()
    with engine.connect() as connection:
        if kind != "session":
            connection.begin()
        with Session(engine if kind == "session" else connection) as db:
            (connection if kind == "connection" else db).execute(new_price(120))
            with cache.writing("price:1") as write:
                write.set("price:1", 120, version=2)
            assert current() == 100
            db.commit()
            assert current() == (120 if kind == "session" else 100)
        connection.commit()
    assert peek(server, "price:1") == (b"hit", b"120")


def test_an_invalidation_after_a_commit_works_in_the_next_transaction(engine, server, current):
    current()
    with Session(engine) as db:
        item = db.get(Item, 1)
        item.price = 120
        db.commit()
        db.refresh(item)
        cache.invalidate("price:1", version=2)
        assert current() == 120
    assert server.admin.execute_command("CACHEASIDE.SET", "price:1", 100, "VERSION", 1) != b"OK"
    assert server.admin.execute_command("CACHEASIDE.SET", "price:1", 120, "VERSION", 2) == b"OK"


def test_a_session_that_only_reads_does_not_delay_anothers_invalidation(engine, server, current):
    with Session(engine) as reader, Session(engine) as writer:
        reader.get(Item, 2)
        writer.execute(new_price(120))
        price.invalidate(None, 1)
        writer.commit()
        assert current() == 120
        assert peek(server, "price:1") == (b"hit", b"120")


def test_an_idle_transaction_holds_back_no_invalidation(engine, server):
    with Session(engine) as idle:
        idle.get(Item, 2)
        for _ in range(2):
            for key in "ab":
                server.admin.delete(key)  # With any hold, as if that had run out.
                server.admin.execute_command("CACHEASIDE.SET", key, 1, "FORCE")
            cache.invalidate("a")
            with cache.writing() as write:
                write.invalidate("b")
            assert [peek(server, key)[0] for key in "ab"] == [b"miss"] * 2


def test_a_session_that_is_never_closed_is_forgotten_with_its_object(engine):
    Session(engine).execute(text("SELECT 1"))
    gc.collect()
    cache.get("a", lambda: 1)
    assert cache.invalidate("a") == 1


def test_a_commit_raises_an_unconfirmed_invalidation_and_the_session_goes_on(engine, server):
    server.stop()
    with Session(engine) as db:
        with pytest.raises(InvalidationError), db.begin():
            db.execute(new_price(120))
            price.invalidate(db, 1)
        assert db.get(Item, 1).price == 120


@pytest.mark.filterwarnings("error::sqlalchemy.exc.SAWarning")
def test_a_connections_commit_raises_an_unconfirmed_invalidation_with_no_warning(engine, server):
    server.stop()
    with pytest.raises(InvalidationError), engine.begin() as db:
        db.execute(new_price(120))
        price.invalidate(db, 1)


def test_a_caller_with_a_connection_waits_for_nobody_even_in_an_outage(engine, server):
    server.admin.execute_command("CACHEASIDE.GET", "a", "LEASE", 600_000)
    with engine.connect():
        assert cache.get("a", lambda: 1, wait=0) == 1
    server.stop()
    gate = threading.Event()
    others = [start(cache.get, f"k{n}", lambda: gate.wait(30)) for n in range(8)]
    until(lambda: cache.stats.fallback_loads == 8)
    with engine.connect():
        assert cache.get("k0", lambda: 2, wait=0) == 2
    gate.set()
    assert all(other.result() for other in others)


def test_a_batch_does_not_wait_once_its_own_load_has_taken_a_connection(engine, server):
    server.admin.execute_command("CACHEASIDE.GET", "price:2", "LEASE", 600_000)
    with Session(engine) as db:

        def load(ids):
            return dict(db.execute(select(Item.id, Item.price).where(Item.id.in_(ids))).all())

        assert cache.get_many([1, 2], load, key="price:{}".format, wait=0) == {1: 100, 2: 200}


def test_a_database_that_is_down_backs_off():
    nowhere = create_engine(f"mysql+pymysql://{HOST}:{free_ports(1)[0]}")
    with pytest.raises(OperationalError):
        cache.get("a", nowhere.connect, backoff=60)
    with pytest.raises(Unavailable):
        cache.get("a", never)


def test_async_sessions(mariadb, server, change):
    async def main():
        engine = create_async_engine(mariadb.url("aiomysql"))
        async with AsyncSession(engine) as db:
            await db.get(Item, 2)
            change(110)
            assert await async_price(db, 1) == 100
            await db.rollback()
            await db.execute(new_price(999))
            assert await async_price(db, 1) == 999
        assert peek(server, "price:1")[0] == b"miss"
        for begin in (engine.begin, AsyncSession(engine).begin):
            async with begin() as begun, async_cache.writing("written") as write:
                await getattr(begun, "session", begun).execute(new_price(120))
                write.set("written", 120, version=len(loads))
                loads.append(0)
            assert peek(server, "written") == (b"hit", b"120")
        await engine.dispose()

    asyncio.run(main())


def test_a_blocking_session_in_a_coroutine(engine, server, current):
    async def main():
        with Session(engine) as db, db.begin():
            db.execute(new_price(120))
            await async_price.invalidate(db, 1)
            assert current() == 100
        assert current() == 120
        assert peek(server, "price:1") == (b"hit", b"120")

    asyncio.run(main())


@pytest.mark.parametrize("kind", ["session", "connection"])
def test_a_commit_vouches_for_nothing_once_the_database_has_rolled_back(engine, current, kind):
    with Session(engine) if kind == "session" else engine.connect() as db:
        db.execute(new_price(999))
        assert cache.get("price:1", lambda: db.scalar(select(Item.price).filter_by(id=1))) == 999
        with pytest.raises(OperationalError):
            db.execute(text(ABORT))
        db.commit()
    assert current() == 100


@pytest.mark.parametrize("kind", ["session", "connection"])
def test_a_key_stays_held_after_a_commit_that_got_no_answer(engine, server, monkeypatch, kind):
    """The commit may yet go through, after the invalidation and a load of the old row."""

    def lost(_):
        raise TimeoutError

    monkeypatch.setattr(engine.dialect, "do_commit", lost)
    with (
        pytest.raises(TimeoutError),
        cache.writing("a"),
        Session(engine) if kind == "session" else engine.connect() as db,
    ):
        db.execute(new_price(120))
        cache.invalidate("b")
        db.commit()
    assert [cache.get(key, lambda: 100) for key in "ab"] == [100] * 2
    assert [peek(server, key)[0] for key in "ab"] == [b"miss"] * 2


@pytest.mark.parametrize("how", ["add", "merge", "merge over its own"])
def test_an_object_from_another_session_is_not_cached(engine, change, current, how):
    with Session(engine) as earlier:
        item = earlier.get(Item, 1)
    change()
    let_time_pass()
    with Session(engine) as db:
        kept = [db.get(Item, 1)] if how == "merge over its own" else []
        kept.append(db.add(item) if how == "add" else db.merge(item, load=False))
        assert price(db, 1) == 100
    assert current() == 120


def test_nor_is_a_row_from_another_transaction_that_is_still_open(engine, change, current):
    with engine.connect() as earlier:
        old = earlier.scalar(select(Item.price).filter_by(id=1))
        change()
        with Session(engine) as db:
            assert cache.get("price:1", lambda: db.get(Item, 2) and old) == 100
    assert current() == 120


@pytest.mark.parametrize("kind", ["session", "connection"])
def test_a_write_through_the_driver_is_cached_only_by_its_commit(engine, server, kind):
    with Session(engine) if kind == "session" else engine.connect() as db:
        cursor = (db.connection() if kind == "session" else db).connection.cursor()
        cursor.execute("UPDATE items SET price = 999")
        for end, stored in (db.rollback, None), (db.commit, b"100"):
            cache.get("a", lambda: db.scalar(select(Item.price).filter_by(id=1)))
            end()
            assert peek(server, "a")[1] == stored


def test_a_connection_in_autocommit_is_no_transaction(engine, server, current):
    with engine.execution_options(isolation_level="AUTOCOMMIT").connect() as db:
        db.execute(new_price(120))
        with cache.writing("price:1") as write:
            write.set("price:1", 120, version=2)
        assert peek(server, "price:1") == (b"hit", b"120")
        assert price.invalidate(None, 1) == 1
        let_time_pass()
        cache.get("a", lambda: db.scalar(select(Item.price).filter_by(id=1)))
        assert peek(server, "a") == (b"hit", b"120")

        db.execute(text("START TRANSACTION"))
        db.execute(new_price(999))
        assert cache.get("price:1", lambda: db.scalar(select(Item.price).filter_by(id=1))) == 999
        db.rollback()
    assert current() == 120


def test_a_session_in_autocommit_needs_no_commit(engine, server):
    with Session(engine.execution_options(isolation_level="AUTOCOMMIT")) as db:
        with cache.writing("a") as write:
            db.execute(new_price(120))
            write.set("a", 120, version=2)
        assert price(db, 1) == 120
        assert peek(server, "price:1") == (b"hit", b"120")
    assert peek(server, "a") == (b"hit", b"120")


@pytest.mark.parametrize("kind", ["session", "connection"])
def test_an_invalidation_before_a_write_in_autocommit_is_repeated(engine, current, kind):
    engine = engine.execution_options(isolation_level="AUTOCOMMIT")
    with Session(engine) if kind == "session" else engine.begin() as db:
        price.invalidate(db, 1)
        assert current() == 100
        db.execute(new_price(120))
    assert current() == 120


@pytest.mark.parametrize("retried", [False, True])
def test_what_is_learned_after_a_rollback_counts_only_after_a_retry(engine, server, retried):
    with cache.writing("a") as write:
        with Session(engine) as db:
            db.execute(new_price(999))
        if retried:
            with engine.begin() as db:
                db.execute(new_price(999))
        write.set("a", 999, version=8)
    assert cache.get("a", lambda: Loaded(100, version=7)) == (999 if retried else 100)


def test_a_write_is_known_behind_a_setting(engine, current):
    with Session(engine) as db:
        db.execute(text("SET STATEMENT max_statement_time=9 FOR UPDATE items SET price = 999"))
        assert price(db, 1) == 999
    assert current() == 100


def test_a_session_that_never_commits_writes_nothing_through(engine, current):
    with cache.writing("price:1") as write, Session(engine) as db:
        db.execute(new_price(999))
        write.set("price:1", 999, version=8)
    assert current() == 100


@pytest.mark.parametrize("how", ["invalidate", "purge"])
def test_an_invalidation_may_come_before_a_sessions_first_statement(engine, current, how):
    with Session(engine) as db:
        price.invalidate(db, 1) if how == "invalidate" else cache.purge(prefixes="price:")
        db.execute(new_price(120))
        assert current() == 100
        assert price(db, 1) == 120
        db.commit()
    assert current() == 120


def test_a_session_is_its_makers_though_another_thread_ran_its_statements(engine, change, current):
    with Session(engine) as db:
        item = start(db.get, Item, 1).result()
        change()
        assert price(db, 1) == item.price == 100
    assert current() == 120


def test_or_though_another_task_did(mariadb, current):
    async def main():
        engine = create_async_engine(mariadb.url("aiomysql"))
        async with AsyncSession(engine) as db:
            await asyncio.gather(db.execute(new_price(120)))
            await async_price.invalidate(db, 1)
            assert current() == 100
            await db.commit()
        await engine.dispose()

    asyncio.run(main())
    assert current() == 120


def python_calls(work):
    """A measure of cost that a busy machine does not change."""
    with cProfile.Profile() as profile:
        work()
    return sum(entry.callcount for entry in profile.getstats())


def test_a_miss_costs_no_more_in_a_session_with_many_objects(engine):
    with Session(engine, autoflush=False) as db:
        db.execute(insert(Item), [{"id": n, "price": n} for n in range(3, 2000)])
        items = db.scalars(select(Item)).all()
        cache.get("first", lambda: 1)
        few = python_calls(lambda: cache.get("a", lambda: 1))
        for item in items:
            item.price += 0
            db.add(Item(id=-item.id, price=0))
        cache.get("second", lambda: 1)
        assert python_calls(lambda: cache.get("b", lambda: 1)) < 2 * few


def test_a_connection_does_not_keep_the_sessions_that_have_used_it(engine):
    with engine.connect() as connection:
        for _ in range(100):
            with Session(connection) as db:
                db.get(Item, 1)
        assert len(_users[connection]) == 1


def shop(mariadb, gate):
    """The usual service: a session for each request, which a yield dependency commits."""
    pool = {"pool_size": 2, "max_overflow": 0, "pool_timeout": 20}
    engine = create_engine(mariadb.url("pymysql"), **pool)
    async_engine = create_async_engine(mariadb.url("aiomysql"), **pool)

    @asynccontextmanager
    async def lifespan(_):
        yield
        await async_engine.dispose()
        engine.dispose()

    app = FastAPI(lifespan=lifespan)

    def session():
        with Session(engine) as db:
            yield db
            db.commit()

    def user(db: Annotated[Session, Depends(session)], login: bool = False):
        if login:
            db.get(Item, 2)
        return db

    async def async_session():
        async with AsyncSession(async_engine) as db:
            yield db
            await db.commit()

    async def async_user(db: Annotated[AsyncSession, Depends(async_session)], login: bool = False):
        if login:
            await db.get(Item, 2)
        return db

    @app.get("/sync/{number}")
    def read(number: int, db: Annotated[Session, Depends(user)], slow: bool = False):
        if slow:
            return cache.get("slow", lambda: gate.wait(30) and price(db, number))
        return price(db, number)

    @app.get("/async/{number}")
    async def async_read(
        number: int, db: Annotated[AsyncSession, Depends(async_user)], slow: bool = False
    ):
        async def load():
            while not gate.is_set():
                await asyncio.sleep(0.01)
            return await async_price(db, number)

        return await (async_cache.get("slow", load) if slow else async_price(db, number))

    @app.put("/sync/{value}")
    def write(value: int, db: Annotated[Session, Depends(user)]):
        price.invalidate(db, 1)
        db.execute(new_price(value))
        assert price(db, 1) == value
        assert gate.wait(30)
        if value == 999:
            raise HTTPException(409)

    @app.put("/async/{value}")
    async def async_write(value: int, db: Annotated[AsyncSession, Depends(async_user)]):
        await async_price.invalidate(db, 1)
        await db.execute(new_price(value))
        assert await async_price(db, 1) == value
        assert await asyncio.to_thread(gate.wait, 30)
        if value == 999:
            raise HTTPException(409)

    return app


@contextmanager
def serving(app, before=lambda: None):
    with socket.create_server((HOST, 0)) as listener:
        web = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        done = start(lambda: [before(), web.run([listener])])
        until(lambda: web.started)
        url = f"http://{HOST}:{listener.getsockname()[1]}"
        try:
            with httpx.Client(base_url=url, timeout=50, trust_env=False) as client:
                yield client
        finally:
            web.should_exit = True
            done.result()


@pytest.fixture
def gate():
    return threading.Event()


@pytest.fixture(params=["sync", "async"])
def send(request, mariadb, engine, gate):
    """Starts a request. The application's start-up code has left a session open, as some do."""
    with Session(engine) as left, serving(shop(mariadb, gate), lambda: left.get(Item, 2)) as client:
        yield lambda method, number, **query: start(
            client.request, method, f"/{request.param}/{number}", params=query
        )
        gate.set()


def test_a_stampede_of_empty_sessions_is_one_load(send, server, gate):
    requests = [send("GET", 1, slow=True) for _ in range(30)]
    until(lambda: calls(server, "get") > 30 and blocked(server))
    gate.set()
    assert [each.result().json() for each in requests] == [100] * 30
    assert loads == [1]


def test_requests_with_connections_do_not_wait_for_a_loader_that_needs_one(send, server, gate):
    loader = send("GET", 1, slow=True)
    until(lambda: calls(server, "get") == 1)
    requests = [send("GET", 1, slow=True, login=True) for _ in range(20)]
    until(lambda: calls(server, "get") >= 3)
    gate.set()
    assert [each.result().json() for each in [loader, *requests]] == [100] * 21


def test_a_dependencys_connection_is_known_to_the_endpoint(send, server):
    server.admin.execute_command("CACHEASIDE.GET", "price:1", "LEASE", 600_000)
    assert send("GET", 1, login=True).result().json() == 100


def test_a_missing_row_is_a_404_for_all(send):
    assert {each.result().status_code for each in [send("GET", 9) for _ in range(30)]} == {404}


@pytest.mark.parametrize(("value", "after"), [(120, 120), (999, 100)])
@pytest.mark.parametrize("login", [False, True])
def test_a_dependencys_commit_or_rollback_decides(send, server, gate, value, after, login):
    write = send("PUT", value, login=login)
    until(lambda: loads)
    assert send("GET", 1).result().json() == 100
    gate.set()
    assert write.result().status_code == (200 if value == after else 409)
    # FastAPI ends the dependency after it has answered.
    until(lambda: send("GET", 1).result().json() == after and peek(server, "price:1")[0] == b"hit")
    assert peek(server, "price:1")[1] == str(after).encode()
