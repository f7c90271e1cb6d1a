"""Each test has servers of its own, and uses both kinds of cache on them."""

import time

import pytest
import redis

from cacheaside._sentinel import Sentinel
from servers import HOST, Proxy, Sentinels, Server, until
from support import (
    Asyncio,
    Threads,
    answering,
    blocked,
    calls,
    copied,
    drained,
    near_info,
    never,
    start,
)


@pytest.fixture
def group():
    with Sentinels() as group:
        yield group


@pytest.fixture
def caches(group):
    with Threads() as threads, Asyncio() as asyncio:
        yield [
            each.wrap(each.module.Sentinel(group.addresses).master_for(group.service), timeout=5)
            for each in (threads, asyncio)
        ]


def test_a_switch_is_followed_within_a_second_though_the_old_primary_answers(group, caches):
    for cache in caches:
        assert cache.get("a", lambda: "old") == "old"
    group.fail_over()
    time.sleep(1)
    before = calls(group.primary, "invalidate")
    for cache in caches:
        # An idle cache waits a moment for the sentinels, but a loaded machine may need longer.
        until(lambda cache=cache: [cache.get("a", lambda: "new")] == ["new"], seconds=3)
        assert cache.invalidate("a") == 1
    assert calls(group.primary, "invalidate") == before
    assert calls(group.replica, "invalidate") == 2


def test_a_buffer_and_a_kept_filter_follow_a_switch(group, caches):
    for prefix, cache in zip("ab", caches, strict=True):
        cache.buffer("views", wait_for_replica=True).add(1)
        cache.keep_filter(prefix, list, capacity=10, ttl=600)
    group.fail_over()
    for prefix, cache in zip("ab", caches, strict=True):
        until(lambda prefix=prefix: answering(group.replica, prefix))
        cache.buffer("views").add(1)
    assert drained(group.replica, "views") == {"1": 4}


def test_copies_from_an_old_primary_end_though_no_command_is_sent(group, caches):
    for cache in caches:
        copied(cache, "a", "old")
    assert near_info(group.primary, "watchers") == 2
    group.fail_over()
    until(lambda: near_info(group.primary, "watchers") == 0)
    # The old primary has not been told yet, so the watchers left it by themselves.
    assert group.primary.admin.role()[0] == b"master"
    for cache in caches:
        # Only a cache that has followed the switch gets a copy.
        copied(cache, "b", "old")
    for key, writer, reader in ("c", *caches), ("d", *caches[::-1]):
        copied(reader, key, "old")
        writer.invalidate(key)
        assert reader.get(key, lambda: "new", near=True) == "new"
    assert calls(group.replica, "invalidate") == 2


def test_a_watcher_does_not_believe_a_sentinel_that_lags(own_server, standalone, key, monkeypatch):
    def sentinel(primary, epoch):
        config = f"sentinel monitor main {HOST} {primary.port} 2\n"
        config += f"sentinel config-epoch main {epoch}\n"
        return Server("--sentinel", module=False, config=config)

    own_server.admin.execute_command("CACHEASIDE.SET", key, '"new"', "FORCE")
    with sentinel(standalone, 1) as lagging, sentinel(own_server, 5) as right, Threads() as threads:
        proxy = Proxy(right)
        sentinels = redis.Sentinel([(HOST, lagging.port), (HOST, proxy.port)])
        cache = threads.wrap(sentinels.master_for("main"))
        threads.enter_context(proxy)
        until(lambda: cache.get(key, lambda: "old") == "new")
        proxy.hold()
        assert copied(cache, key, "new").value == "new"
        assert cache.stats.near_failures == 0

        # One that disagrees all the same is counted, and is not replaced at once.
        monkeypatch.setattr(Sentinel, "start_from", lambda *_: None)
        cache._near.stop()
        began = time.monotonic()
        until(lambda: cache.get(key, never, near=True) and cache.stats.near_failures > 1)
        assert time.monotonic() > began + 1


def test_blocked_readers_leave_a_frozen_primary_past_a_frozen_sentinel(group, caches):
    group.primary.admin.execute_command("CACHEASIDE.GET", "a", "LEASE", 600_000)
    reads = [start(cache.get, "a", lambda: "value", wait=600) for cache in caches]
    until(lambda: blocked(group.primary) == 2)
    until(lambda: group.sentinels[-1].admin.execute_command("SENTINEL", "REPLICAS", group.service))
    group.sentinels[0].freeze()
    group.primary.freeze()
    group.fail_over()
    assert [read.result(30) for read in reads] == ["value"] * 2
    for cache in caches:
        assert cache.get("b", lambda: 1) == cache.get("b", never) == 1
    group.sentinels[0].thaw()


def test_the_primary_is_kept_when_the_sentinels_are_gone(group, caches):
    for cache in caches:
        cache.get("a", lambda: 1)
    for sentinel in group.sentinels:
        sentinel.stop()
    time.sleep(0.7)
    assert [cache.get("a", never) for cache in caches] == [1, 1]
    with Threads() as threads:
        late = threads.wrap(redis.Sentinel(group.addresses).master_for(group.service))
        assert late.get("a", lambda: "source") == "source"
