"""A process that can start no thread for a while, as at its limit of them."""

import threading
from contextlib import contextmanager

import pytest
import redis

from cacheaside import Cache, InvalidationError
from servers import HOST, Server, until
from support import Threads, peek


@contextmanager
def no_threads():
    """Gives those that were refused."""
    refused = []

    def refuse(thread):
        refused.append(thread)
        raise RuntimeError("can't start new thread")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(threading.Thread, "start", refuse)
        yield refused


def test_a_write_reaches_every_primary(cluster, key):
    keys = [f"{key}{n}" for n in range(20)]
    with Cache(cluster.url, cluster=True, timeout=10) as cache:
        cache.get_many(keys, lambda ids: dict.fromkeys(ids, "old"))
        with no_threads():
            assert cache.invalidate(*keys) == len(keys)
            cache.purge(tags="t")


@pytest.mark.filterwarnings("ignore:coroutine .Backlog.run. was never awaited")
@pytest.mark.parametrize("retrying", [False, True])
def test_an_invalidation_that_is_owed_gets_through_afterwards(own_server, retrying):
    def fail():
        with pytest.raises(InvalidationError):
            cache.invalidate("a")

    with Cache(own_server.url, timeout=10) as cache:
        cache.get("a", lambda: "old")
        own_server.admin.execute_command("ACL", "SETUSER", "default", "-cacheaside.invalidate")
        if retrying:
            fail()
        with no_threads() as refused:
            fail()
            until(lambda: refused)
        own_server.admin.execute_command("ACL", "SETUSER", "default", "+@all")
        until(lambda: cache.get("b", lambda: 1) and peek(own_server, "a")[0] == b"miss")


def test_the_sentinels_are_still_asked(standalone, key):
    config = f"sentinel monitor main {HOST} {standalone.port} 1\n"
    with Server("--sentinel", module=False, config=config) as sentinel, Threads() as threads:
        cache = threads.wrap(redis.Sentinel([(HOST, sentinel.port)]).master_for("main"))
        with no_threads():
            cache.buffer(key).add(1)
        assert standalone.admin.exists(key)
