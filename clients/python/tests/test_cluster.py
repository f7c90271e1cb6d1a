"""Changes of topology. Each test has a cluster of its own, and uses both kinds of cache on it."""

from contextlib import contextmanager

import pytest

from cacheaside import BufferWriteError, InvalidationError
from servers import HOST, Cluster, Server, free_ports, until
from support import (
    Asyncio,
    FrozenWatcher,
    Loader,
    Threads,
    answering,
    blocked,
    copied,
    drained,
    from_copies,
    never,
    start,
)


@pytest.fixture
def cluster():
    with Cluster("--repl-diskless-sync-delay", "0", size=2) as cluster:
        yield cluster


@pytest.fixture
def caches(cluster):
    with Threads() as threads, Asyncio() as asyncio:
        yield [threads.connect(cluster), asyncio.connect(cluster)]


def test_a_dead_node_costs_only_its_own_keys(cluster, caches):
    keys = [f"key{n}" for n in range(12)]
    for cache in caches:
        cache.get_many(keys, lambda _: dict.fromkeys(keys, "cached"))
    dead = cluster.nodes[1]
    expected = {key: "source" if cluster.owner(key) is dead else "cached" for key in keys}
    dead.stop()
    for cache in caches:
        assert cache.get_many(keys, lambda ids: dict.fromkeys(ids, "source")) == expected
        assert {key: cache.get(key, lambda: "source") for key in keys} == expected


def test_a_dead_node_costs_only_its_own_copies(cluster, caches):
    keys = [f"key{n}" for n in range(12)]
    dead = cluster.nodes[1]
    others = [key for key in keys if cluster.owner(key) is not dead]

    def read(cache, value):
        return cache.get_many(keys, lambda ids: dict.fromkeys(ids, value), near=True)

    for cache in caches:
        from_copies(cache, lambda cache=cache: read(cache, "cached"), len(keys))
    dead.stop()
    for cache in caches:
        until(lambda cache=cache: cache.stats.near_failures)
        found = from_copies(cache, lambda cache=cache: read(cache, "source"), len(others))
        assert found == {key: "cached" if key in others else "source" for key in keys}
    caches[0].invalidate(others[0])
    assert caches[1].get(others[0], lambda: "new", near=True) == "new"


def test_a_silent_node_delays_no_other_nodes_invalidations_or_hits(cluster):
    keys = [f"key{n}" for n in range(12)]
    silent = cluster.nodes[1]
    others = [key for key in keys if cluster.owner(key) is not silent]
    with Threads() as threads, Asyncio() as asyncio:
        caches = [threads.connect(cluster, timeout=1), asyncio.connect(cluster, timeout=1)]
        for cache in caches:
            until(lambda cache=cache: all(cache.get_entry(k, str).status == "hit" for k in keys))
        silent.freeze()
        for purge in [start(cache.purge, tags="t") for cache in caches]:
            with pytest.raises(InvalidationError, match="UNCONFIRMED"):
                purge.result()
        for cache in caches:
            until(lambda cache=cache: cache.get_entry(others[0], str).status == "hit")
        for invalidation in [start(cache.invalidate, *keys) for cache in caches]:
            assert set(invalidation.exception().keys) == set(keys) - set(others)
        assert not any(cluster.nodes[0].admin.exists(key) for key in others)
        silent.thaw()


def test_a_client_that_was_made_from_a_url_is_copied(cluster):
    with Threads() as threads, Asyncio() as asyncio:
        for flavour in (threads, asyncio):
            cache = flavour.wrap(flavour.module.RedisCluster.from_url(cluster.url))
            assert cache.get("a", lambda: 1) == cache.get("a", lambda: 2) == 1


def test_waiters_follow_a_slot_that_moves(cluster, caches):
    old = cluster.owner("k")
    [new] = [node for node in cluster.nodes if node is not old]
    old.admin.execute_command("CACHEASIDE.GET", "k", "LEASE", 600_000)
    reads = [start(cache.get, "k", lambda: "value", wait=50) for cache in caches]
    until(lambda: blocked(cluster) == 2)
    move(cluster, "k", old, new)
    assert [read.result() for read in reads] == ["value"] * 2
    assert [cache.stats.fallback_loads for cache in caches] == [0, 0]


def test_a_write_that_is_redirected_still_waits_for_copies(cluster, caches):
    old = cluster.owner("k")
    [new] = [node for node in cluster.nodes if node is not old]
    for cache in caches:
        copied(cache, "k", "old")
    move(cluster, "k", old, new)
    cluster.admin.nodes_manager.initialize()
    for cache in caches:
        frozen = FrozenWatcher(cluster, "k")
        assert cache.invalidate("k") == 1
        assert not frozen.may_use_its_copy
        assert [each.get("k", lambda: "new", near=True) for each in caches] == ["new"] * 2


def test_keys_follow_a_slot_to_a_node_that_has_none_yet(cluster, caches):
    old, keys = cluster.owner("k"), ["{k}a", "{k}b", "{k}c"]
    for cache in caches:
        cache.get("k", lambda: 0)
        cache.keep_filter("user:", list, capacity=10, ttl=600)
    with empty_node(cluster) as new:
        with moving(cluster, "k", old, new):
            for cache in caches:
                cache.buffer("{k}views").add(1)
                assert cache.invalidate(*keys) == 0
                assert cache.get(keys[0], lambda: 1) == cache.get(keys[0], never) == 1
                assert cache.invalidate(keys[0]) == 1
        for node in cluster.nodes:
            until(lambda node=node: new.port in primaries(node))
        for cache in caches:
            copied(cache, "k", 0)
            assert cache.stats.fallback_loads == 0
        assert drained(new, "{k}views") == {"1": 2}
        until(lambda: answering(new, "user:"))


def test_a_buffer_follows_its_slot(cluster, caches):
    old = cluster.owner("k")
    [new] = [node for node in cluster.nodes if node is not old]
    for cache in caches:
        cache.buffer("k").add(1)
    move(cluster, "k", old, new)
    for cache in caches:
        cache.buffer("k").add(1)
    save = Loader(None)
    caches[0].buffer("k").worker(save, database=None).flush()
    assert [rows for rows, _ in save.calls] == [[("1", "add", 2)]] * 2


@contextmanager
def empty_node(cluster):
    port, bus = free_ports(2)
    with Server("--cluster-enabled", "yes", "--cluster-port", str(bus), port=port) as new:
        for node in cluster.nodes:
            node.admin.execute_command("CLUSTER", "MEET", HOST, port, bus)
        until(lambda: len(primaries(new)) == len(cluster.nodes))
        until(lambda: b"cluster_state:ok" in new.admin.execute_command("CLUSTER", "INFO"))
        yield new


def move(cluster, key, old, new):
    with moving(cluster, key, old, new):
        pass


@contextmanager
def moving(cluster, key, old, new):
    def set_slot(node, state, other):
        name = other.admin.execute_command("CLUSTER", "MYID")
        node.admin.execute_command("CLUSTER", "SETSLOT", cluster.admin.keyslot(key), state, name)

    set_slot(new, "IMPORTING", old)
    set_slot(old, "MIGRATING", new)
    yield
    old.admin.migrate(HOST, new.port, key, 0, 10_000)
    set_slot(new, "NODE", new)
    set_slot(old, "NODE", new)


def test_a_buffer_and_a_kept_filter_find_the_heir_of_a_dead_primary(cluster, caches):
    old = cluster.owner("k")
    with cluster.replica_of(old) as new:
        for prefix, cache in zip("ab", caches, strict=True):
            cache.buffer("k", wait_for_replica=True).add(1)
            cache.keep_filter(prefix, list, capacity=10, ttl=600)
        old.stop()
        for cache in caches:
            with pytest.raises(BufferWriteError):
                cache.buffer("k").add("lost")
        new.admin.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        for prefix, cache in zip("ab", caches, strict=True):
            until(lambda prefix=prefix: answering(new, prefix))
            until(lambda cache=cache: is_taken(cache.buffer("k")))
        assert drained(new, "k") == {"1": 4}


def is_taken(buffer):
    try:
        buffer.add(1)
    except BufferWriteError as error:
        assert not error.maybe_taken
        return False
    return True


def test_a_purge_finds_the_new_primary_after_a_failover(cluster, caches):
    for cache in caches:
        cache.purge(tags="t")
    old = cluster.owner("purge")
    with cluster.replica_of(old) as new:
        new.admin.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")
        for node in cluster.nodes:
            until(lambda node=node: old.port not in primaries(node))

        for cache in caches:
            cache.purge(tags="t")
        assert new.admin.info("cacheaside")["cacheaside_purges"] >= 2


def test_a_new_primary_is_waited_for_and_ends_the_watchers_of_the_old_view(cluster, caches):
    def watchers():
        listed = kept.admin.execute_command("CACHEASIDE.NEAR", "LIST")
        return {fields[fields.index(b"address") + 1] for fields in listed}

    old = cluster.owner("k")
    [kept] = [node for node in cluster.nodes if node is not old]
    other = next(key for key in "abcdefgh" if cluster.owner(key) is kept)
    for cache in caches:
        copied(cache, other, 1)
    before = watchers()
    with empty_node(cluster) as new:
        move(cluster, "k", old, new)
        for node in cluster.nodes:
            until(lambda node=node: new.port in primaries(node))
        for cache in caches:
            frozen = FrozenWatcher(new, "k")
            cache.purge(tags="frozen")
            assert not frozen.may_use_its_copy
        until(lambda: not before & watchers())
        assert len(before) == 2


def primaries(node):
    return [slots[2][1] for slots in node.admin.execute_command("CLUSTER", "SLOTS")]
