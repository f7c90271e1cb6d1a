"""How watchers begin and end."""

import gc
import os
import signal
import threading
import time

import pytest

from cacheaside import AsyncCache, Cache
from cacheaside._watcher import Watcher
from servers import Proxy, until
from support import calls, copied, near_info, never, python


def polling():
    return {each for each in threading.enumerate() if each.name == "cacheaside-near"}


def test_closing_ends_the_watcher_and_a_later_read_opens_another(flavour, own_server):
    others = polling()
    cache = flavour.connect(own_server, near=True)
    assert polling() <= others
    for _ in range(2):
        copied(cache, "a", 1)
        cache.close()
        until(lambda: polling() <= others)
        assert near_info(own_server, "watchers") == cache.stats.near_copies == 0


def test_a_cache_that_is_collected_or_sent_elsewhere_ends_its_watcher(own_server, standalone, key):
    others = polling()
    cache = Cache(own_server.url, timeout=10, near=True)
    copied(cache, key, "here")
    cache.configure(standalone.url)
    assert cache.get(key, lambda: "there") == "there"
    copied(cache, key, "there")
    del cache
    until(lambda: gc.collect() >= 0 and polling() <= others)
    assert near_info(own_server, "watchers") == 0


def test_a_watcher_that_is_starting_as_its_cache_is_retired_ends(own_server, monkeypatch):
    others, make = polling(), Watcher.__init__
    with Cache(own_server.url, timeout=10, near=True) as cache:
        monkeypatch.setattr(Watcher, "__init__", lambda *args: make(*args) or args[1].retire())
        assert cache.get("a", lambda: 1) == 1
        until(lambda: polling() <= others)
        assert near_info(own_server, "watchers") == 0


@pytest.mark.parametrize("host", ["web-1", "é" * 200])
def test_the_server_knows_a_watchers_host_and_process(own_server, monkeypatch, host):
    monkeypatch.setattr("socket.gethostname", lambda: host)
    with Cache(own_server.url, timeout=10) as cache:
        copied(cache, "a", 1)
        [fields] = own_server.admin.execute_command("CACHEASIDE.NEAR", "LIST")
    name = fields[fields.index(b"name") + 1]
    assert name.startswith(host[:5].encode())
    assert name.endswith(b"/%d" % os.getpid())


def test_a_read_does_not_wait_for_its_watcher_to_open(flavour, standalone, key):
    with Proxy(standalone) as proxy:
        proxy.hold(b"CACHEASIDE.NEAR")
        cache = flavour.connect(proxy, near=True)
        assert cache.get(key, lambda: 1) == cache.get(key, never) == 1
        until(lambda: proxy.held)
        proxy.release()
        copied(cache, key, 1)


def test_a_silent_connection_ends_the_use_of_copies_within_a_lease(flavour, standalone, key):
    with Proxy(standalone) as proxy:
        cache = flavour.connect(proxy, near=True)
        copied(cache, key, "old")
        proxy.hold(b"CACHEASIDE.NEAR")
        standalone.admin.delete(key)
        time.sleep(0.5)
        assert cache.get(key, lambda: "new") == "new"
        until(lambda: cache.stats.near_failures)
        proxy.release()
        assert copied(cache, key, "new").value == "new"


def test_a_flush_or_a_restart_ends_all_copies(flavour, own_server):
    cache = flavour.connect(own_server, near=True)
    copied(cache, "a", 1)
    own_server.admin.flushall()
    time.sleep(0.5)
    assert copied(cache, "a", 2).value == 2
    own_server.stop()
    own_server.start()
    until(lambda: cache.stats.near_failures)
    assert copied(cache, "a", 3).value == 3


def test_a_user_with_some_keys_keeps_copies_and_one_without_near_reads_on(
    flavour, own_server, caplog
):
    def connect(*rules):
        acl = "ACL", "SETUSER", "shop", "reset", "on", ">secret", "~shop:*", "+@all", *rules
        own_server.admin.execute_command(*acl)
        client = flavour.client(own_server, username="shop", password="secret", db=3)
        return flavour.wrap(client, near=True, namespace="shop")

    cache = connect()
    copied(cache, "a", "old")
    cache.purge(prefixes="a")
    assert cache.get("a", lambda: "new") == "new"

    cache = connect("-cacheaside.near")
    until(lambda: cache.get("a", never) == "new" and cache.stats.near_failures)
    assert cache.stats.near_hits == 0
    until(lambda: "granted +cacheaside.near" in caplog.text)


def test_a_watcher_that_nobody_needs_is_closed(own_server, monkeypatch):
    with Cache(own_server.url, timeout=10) as cache:
        copied(cache, "a", 1)
        monkeypatch.setattr("cacheaside._near._IDLE", 0)
        cache.invalidate("a")
        until(lambda: near_info(own_server, "watchers") == 0)
        monkeypatch.undo()
        assert copied(cache, "a", 2).value == 2


# Each line of its input is an order, and the value that a load would give.
READER = """
import asyncio, os, sys, cacheaside

url, kind = sys.argv[1:]
cache = getattr(cacheaside, kind)(url, timeout=30, near=True)

def get(value):
    before = cache.stats.near_hits
    if kind == "Cache":
        value = cache.get("a", lambda: value)
    else:
        value = asyncio.run(cache.get("a", lambda: asyncio.sleep(0, value)))
    return value, cache.stats.near_hits > before

for line in sys.stdin:
    order, value = line.split()
    if order == "fork":
        if os.fork():
            os.wait()
            continue
        print(cache.stats.near_copies, *get(value), flush=True)
        while not get(value)[1]:
            pass
        sys.exit()
    while order == "copy" and not get(value)[1]:
        pass
    print(get(value)[0], flush=True)
"""


def ask(process, line):
    print(line, file=process.stdin, flush=True)
    return process.stdout.readline().strip()


@pytest.mark.parametrize("kind", [Cache.__name__, AsyncCache.__name__])
def test_a_process_that_was_frozen_through_a_write_does_not_use_its_copy(own_server, kind):
    with (
        python(READER, own_server.url, kind) as process,
        Cache(own_server.url, timeout=10) as writer,
    ):
        assert ask(process, "copy old") == "old"
        process.send_signal(signal.SIGSTOP)
        writer.invalidate("a")
        print("get new", file=process.stdin, flush=True)
        process.send_signal(signal.SIGCONT)
        assert process.stdout.readline() == "new\n"


@pytest.mark.parametrize("kind", [Cache.__name__, AsyncCache.__name__])
def test_a_child_starts_with_no_copy_and_each_process_closes_only_its_own_watcher(own_server, kind):
    with python(READER, own_server.url, kind) as process:
        assert ask(process, "copy old") == "old"
        assert ask(process, "fork new") == "0 old False"
        assert ask(process, "copy old") == "old"
        assert near_info(own_server, "watchers") == 1
        process.stdin.close()
        assert process.wait() == 0
        assert near_info(own_server, "watchers") == 0


ENDING = """
import contextlib, multiprocessing, os, signal, socket, sys, cacheaside
from concurrent.futures import ProcessPoolExecutor

url, way = sys.argv[1:]
cache = cacheaside.Cache(url, timeout=30, near=True)

def copy():
    while not cache.stats.near_hits:
        cache.get("a", lambda: 1)

if way == "pool":
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
        pool.submit(copy).result()
else:
    import starlette.applications, uvicorn

    @contextlib.asynccontextmanager
    async def lifespan(app):
        copy()
        yield

    class Server(uvicorn.Server):
        async def main_loop(self):
            os.kill(os.getpid(), signal.SIGTERM)
            await super().main_loop()

    config = uvicorn.Config(starlette.applications.Starlette(lifespan=lifespan), log_level="error")
    Server(config).run([socket.create_server(("127.0.0.1", 0))])
"""


@pytest.mark.parametrize(("way", "status"), [("pool", 0), ("uvicorn", -signal.SIGTERM)])
def test_an_orderly_exit_that_skips_atexit_closes_its_watcher(own_server, way, status):
    with python(ENDING, own_server.url, way) as process:
        assert process.wait() == status
    assert calls(own_server, "near|close") > 0 == near_info(own_server, "watchers")


PRELOADED = """
import sys, cacheaside
from gevent import joinall, monkey, spawn

cache = cacheaside.Cache(sys.argv[1], timeout=30, near=True)
monkey.patch_all(ssl=False)

def copy():
    while not cache.stats.near_hits:
        cache.get("a", lambda: 1)

joinall([spawn(copy) for _ in range(8)], raise_error=True)
"""


def test_a_cache_from_before_gevents_patching_does_not_deadlock(own_server):
    """As with gunicorn's --preload. Its locks then block every greenlet."""
    with python(PRELOADED, own_server.url) as process:
        assert process.wait(30) == 0
