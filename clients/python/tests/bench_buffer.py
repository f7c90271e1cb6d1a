"""Write-behind and the filter's keeper: one caller, loopback, and PostgreSQL with fsync off."""

import asyncio
from contextlib import ExitStack
from time import perf_counter

import redis
import redis.asyncio
from sqlalchemy import create_engine, text
from sqlalchemy.ext.asyncio import create_async_engine

from cacheaside import AsyncCache, Cache
from servers import HOST, Cluster, PostgreSQL, Sentinels, Server, until
from support import Asyncio, Threads, answering, never
from timing import SECONDS, awaited, micros, table, timed

ROWS = 50_000
IDS = 1_000_000
UPSERT = text(
    "INSERT INTO views SELECT * FROM unnest(CAST(:ids AS int[]), CAST(:counts AS int[]))"
    " ON CONFLICT (id) DO UPDATE SET n = views.n + excluded.n"
)
SCAN = text("SELECT 'item:' || id FROM items")


def adds(server, runner, sync_cache, async_cache):
    rows = []
    for flavour, cache, plain, time in (
        ("sync", sync_cache, redis.Redis(HOST, server.port), timed),
        (
            "asyncio",
            async_cache,
            redis.asyncio.Redis(host=HOST, port=server.port),
            lambda call: awaited(runner, call),
        ),
    ):
        views = cache.buffer("hot")
        ours, theirs = micros(
            time(lambda views=views: views.add(7)),
            time(lambda plain=plain: plain.hincrby("hash", 7, 1)),
            seconds=3 * SECONDS,
        )
        rows.append(
            (f"Python add, {flavour}", f"{ours:.1f}", f"{theirs:.1f}", f"{ours / theirs:.2f}x")
        )
    table(("write", "µs", "HINCRBY µs", "ratio"), rows)


def upsert(rows, db):
    columns = {"ids": [int(row.id) for row in rows], "counts": [row.value for row in rows]}
    return db.execute(UPSERT, columns)


def saves(server, runner, sync_cache, async_cache, engine, async_engine):
    with engine.begin() as db:
        db.execute(text("CREATE TABLE views (id int PRIMARY KEY, n int NOT NULL)"))
    rows = []
    for flavour, cache, database, run in (
        ("sync", sync_cache, engine, lambda _: None),
        ("asyncio", async_cache, async_engine, runner.run),
    ):
        for how, invalidates in ("", None), (", invalidating a key a row", "item:{}".format):
            with server.admin.pipeline(transaction=False) as pipeline:
                for id in range(ROWS):
                    pipeline.execute_command("CACHEASIDE.BUFADD", "cold", id, 1)
                pipeline.execute()
            worker = cache.buffer("cold").worker(upsert, database=database, invalidates=invalidates)
            began = perf_counter()
            run(worker.flush())
            rate = ROWS / (perf_counter() - began)
            rows.append((f"Python worker, {flavour}{how}", f"{rate:,.0f}"))
    with engine.connect() as db:
        assert db.scalar(text("SELECT sum(n) FROM views")) == ROWS * len(rows)
    runner.run(async_engine.dispose())
    table(("saving to PostgreSQL", "rows a second"), rows)


def under_sentinel(stack, flavour):
    group = stack.enter_context(Sentinels())
    cache = flavour.wrap(
        flavour.module.Sentinel(group.addresses).master_for(group.service), timeout=1
    )
    return cache, group.primary, group.replica, group.fail_over


def in_cluster(stack, flavour):
    cluster = stack.enter_context(Cluster("--repl-diskless-sync-delay", "0"))
    old = cluster.owner("item:absent")
    new = stack.enter_context(cluster.replica_of(old))

    def fail_over():
        old.stop()
        new.admin.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")

    return flavour.connect(cluster, timeout=1), old, new, fail_over


def failovers(engine):
    with engine.begin() as db:
        db.execute(text(f"CREATE TABLE items AS SELECT generate_series(1, {IDS}) AS id"))

    def scan():
        with engine.connect() as db:
            return db.scalars(SCAN).all()

    rows = []
    for where, set_up in ("under Sentinel", under_sentinel), ("3 primaries", in_cluster):
        for name, kind in ("sync", Threads), ("asyncio", Asyncio):
            with ExitStack() as stack, kind() as flavour:
                cache, old, new, fail_over = set_up(stack, flavour)
                cache.keep_filter("item:", flavour.function(scan), capacity=IDS, ttl=3600)
                until(lambda old=old: answering(old, "item:"), 60)
                fail_over()
                began = perf_counter()
                until(lambda new=new: answering(new, "item:"), 60)
                seconds = perf_counter() - began
                assert cache.get(f"item:{IDS}", lambda: "row") == "row"
                assert cache.get("item:absent", never) is None
            what = f"Python, a million ids protected after a failover, {where}, {name}"
            rows.append((what, f"{seconds:.1f}", "at most 5 s"))
    table(("filter", "seconds", "goal"), rows)


with Server() as server, PostgreSQL() as database, asyncio.Runner() as runner:
    engine = create_engine(database.url("psycopg"))
    caches = Cache(server.url), AsyncCache(server.url)
    adds(server, runner, *caches)
    saves(server, runner, *caches, engine, create_async_engine(database.url("asyncpg")))
    failovers(engine)
