"""Forks and imports, each in an interpreter of its own."""

import pytest

from servers import until
from support import blocked, never, python

# The child ends when the test closes its input.
FORK = """
import asyncio, os, sys, threading, cacheaside

url, kind, mode = sys.argv[1:]
cache = getattr(cacheaside, kind)(url, timeout=30, lease=600)

def get(load):
    if kind == "Cache":
        return cache.get("a", load)
    return asyncio.run(cache.get("a", lambda: asyncio.to_thread(load)))

def hang():
    print("loading", flush=True)
    threading.Event().wait()

for _ in range(3):
    threading.Thread(target=get, args=[hang], daemon=True).start()
input()
if os.fork():
    threading.Event().wait()
print("forked", flush=True)
if mode == "read":
    print(get(lambda: "child"), flush=True)
sys.stdin.read()
os._exit(0)
"""


@pytest.mark.parametrize("kind", ["Cache", "AsyncCache"])
def test_a_child_can_wait_for_a_key_that_its_parents_threads_wait_for(own_server, kind):
    token = own_server.admin.execute_command("CACHEASIDE.GET", "a", "LEASE", 600_000)[2]
    waiters = 1 if kind == "Cache" else 3
    with python(FORK, own_server.url, kind, "read") as process:
        until(lambda: blocked(own_server) >= waiters)
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "forked\n"
        until(lambda: blocked(own_server) > waiters)
        own_server.admin.execute_command("CACHEASIDE.SET", "a", '"stored"', "TOKEN", token)
        assert process.stdout.readline() == "stored\n"


@pytest.mark.parametrize("kind", ["Cache", "AsyncCache"])
def test_a_child_neither_ends_its_parents_leases_nor_keeps_them_alive(flavour, own_server, kind):
    with python(FORK, own_server.url, kind, "idle") as process:
        assert process.stdout.readline() == "loading\n"
        print(file=process.stdin, flush=True)
        assert process.stdout.readline() == "forked\n"
        assert own_server.admin.execute_command("CACHEASIDE.GET", "a")[0] == b"wait"
        process.kill()
        cache = flavour.connect(own_server)
        assert cache.get("a", lambda: "next") == cache.get("a", never) == "next"


IMPORTS = """
import sys
if sys.argv[2] == "first":
    import cacheaside
    assert not {"anyio", "django", "pydantic", "sqlalchemy", "starlette"} & sys.modules.keys()

import django, sqlalchemy.orm
from django.conf import settings
from django.db import connection, transaction

database = {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}
settings.configure(DATABASES={"default": database})
connection.cursor().execute("CREATE TABLE t (n)")
engine = sqlalchemy.create_engine("sqlite://")
if sys.argv[2] == "last":
    import cacheaside

def check(write):
    write()
    import cacheaside
    write()
    cache = cacheaside.Cache(sys.argv[1], timeout=30)
    print(cache.get_entry("a", lambda: 1).status, end=" ")

for _ in range(2):
    if sys.argv[3] == "django":
        with transaction.atomic():
            check(lambda: connection.cursor().execute("INSERT INTO t VALUES (1)"))
            transaction.set_rollback(True)
    else:
        with sqlalchemy.orm.Session(engine) as db:
            check(lambda: db.execute(sqlalchemy.text("CREATE TABLE IF NOT EXISTS t (n)")))
"""


@pytest.mark.parametrize("library", ["django", "sqlalchemy"])
@pytest.mark.parametrize("moment", ["first", "last", "in a transaction"])
def test_the_order_of_imports_does_not_matter(own_server, library, moment):
    with python(IMPORTS, own_server.url, moment, library) as process:
        assert process.stdout.read() == "loaded loaded "
