"""A hit against the same client's plain GET: one caller, loopback, a 200-byte value.

Short rounds of the two alternate, so that a busy machine slows both alike, and each figure is the
median round. The hit has the default options, so it also decodes JSON, which the GET does not.
"""

import asyncio
import sys
from statistics import median
from time import perf_counter

# redis-py picks its parser on import.
HIREDIS = sys.argv[1] == "hiredis"
if not HIREDIS:
    sys.modules["hiredis"] = None

# Loaded and used, so that a hit pays for whatever watching them costs.
import django  # noqa: E402
import fastapi  # noqa: E402, F401
import redis  # noqa: E402
from django.conf import settings  # noqa: E402
from django.db import connection, transaction  # noqa: E402
from sqlalchemy import create_engine, text  # noqa: E402
from sqlalchemy.orm import Session  # noqa: E402

from cacheaside import AsyncCache, Cache  # noqa: E402
from servers import HOST, Server  # noqa: E402
from support import never  # noqa: E402

SECONDS = 3
CALLS = range(100)
VALUE = "v" * 198


def compare(name, plain, hit):
    rounds = {plain: [], hit: []}
    end = perf_counter() + SECONDS
    while perf_counter() < end:
        for run, times in rounds.items():
            began = perf_counter()
            run()
            times.append((perf_counter() - began) / len(CALLS) * 1e6)
    get, ours = median(rounds[plain]), median(rounds[hit])
    parser = "hiredis" if HIREDIS else "pure Python"
    print(f"| redis-py {name}, {parser} | {get:.1f} | {ours:.1f} | {ours / get:.2f} |")


def threads(port):
    with redis.Redis(HOST, port) as client, Cache(client) as cache:
        client.set("plain", f'"{VALUE}"')
        cache.get("entry", lambda: VALUE)
        compare(
            "sync",
            lambda: [client.get("plain") for _ in CALLS],
            lambda: [cache.get("entry", never) for _ in CALLS],
        )

        @cache.cached("user:{number}")
        def user(number: int) -> str:
            return VALUE

        def compare_decorated(name):
            compare(
                name, lambda: [client.get("plain") for _ in CALLS], lambda: [user(7) for _ in CALLS]
            )

        user(7)
        compare_decorated("sync, decorator")
        with transaction.atomic(), Session(create_engine("sqlite://")) as session:
            connection.cursor().execute("SELECT 1")
            session.execute(text("SELECT 1"))
            compare_decorated("sync, decorator in transactions")


def tasks(port):
    client = redis.asyncio.Redis(host=HOST, port=port)
    cache = AsyncCache(client)

    async def plain():
        return [await client.get("plain") for _ in CALLS]

    async def hit():
        return [await cache.get("entry", never) for _ in CALLS]

    @cache.cached("user:{number}")
    async def user(number: int) -> str:
        return VALUE

    async def decorated():
        return [await user(7) for _ in CALLS]

    with asyncio.Runner() as runner:
        compare("asyncio", lambda: runner.run(plain()), lambda: runner.run(hit()))
        compare("asyncio, decorator", lambda: runner.run(plain()), lambda: runner.run(decorated()))
        runner.run(client.aclose())


assert redis.utils.HIREDIS_AVAILABLE == HIREDIS
settings.configure(
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
)
django.setup()
with Server() as server:
    threads(server.port)
    tasks(server.port)
