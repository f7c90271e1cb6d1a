from types import SimpleNamespace

import pytest
import redis

from cacheaside import Cache, InvalidationError, Loaded, Unavailable, WaitTimeout, transaction
from servers import Server, until
from support import Loader, blocked, loading, never, peek, start


@pytest.fixture
def down(flavour, own_server):
    """Makes a cache whose server is gone."""
    own_server.stop()
    return lambda **options: flavour.connect(own_server, **options)


def test_reads_fall_back_and_return_when_redis_does(down, own_server, caplog):
    cache = down()
    assert cache.get("a", lambda: [1]) == [1]
    assert cache.get_many(["a", "b"], lambda _: {"a": 2}) == {"a": 2}
    assert cache.stats.fallback_loads == 2
    assert cache.stats.redis_errors >= 1
    assert "fall back" in caplog.text
    own_server.start()
    until(lambda: cache.get_entry("a", lambda: 3).status == "hit")


def test_a_frozen_server_costs_a_few_time_outs_and_not_one_a_read(flavour, own_server):
    cache = flavour.connect(own_server, timeout=0.1)
    own_server.freeze()
    assert [cache.get("a", lambda n=n: n) for n in range(30)] == list(range(30))
    assert 1 <= cache.stats.redis_errors < 30


@pytest.mark.parametrize("how", ["invalidate", "soft", "hold", "purge"])
def test_nor_one_for_each_invalidation_in_a_transaction(own_server, how):
    keys = [f"k{n}" for n in range(30)]
    with Cache(own_server.url, timeout=0.2) as cache:
        for key in keys:
            own_server.admin.execute_command("CACHEASIDE.SET", key, 1, "FORCE")
        own_server.freeze()
        with pytest.raises(InvalidationError), transaction():
            for key in keys:
                if how == "purge":
                    cache.purge(prefixes=key)
                elif how == "hold":
                    cache.hold(key, time=1)
                else:
                    cache.invalidate(key, soft=how == "soft")
            time_outs = cache.stats.redis_errors
        own_server.thaw()
        assert time_outs < 15
        until(lambda: all(peek(own_server, key)[0] != b"hit" for key in keys))


def test_fallback_loads_are_limited(down):
    cache = down(max_fallback_loads=2)
    loads = [loading(cache, key, key) for key in "ab"]
    with pytest.raises(WaitTimeout):
        cache.get("c", never, wait=0.02)
    with pytest.raises(WaitTimeout):
        cache.get_many(["c"], never, wait=0.02)
    queued = start(cache.get, "c", lambda: "c")
    for loader, _ in loads:
        loader.open()
    assert queued.result() == "c"


def test_a_loader_that_reads_the_cache_needs_no_second_slot(down):
    cache = down(max_fallback_loads=1, wait=0)
    assert cache.get("outer", lambda: cache.get("inner", lambda: 1) + 1) == 2


def test_fallback_shares_only_loads_that_begin_after_the_caller_arrives(down):
    cache = down()
    old, first = loading(cache, "a", "old")
    new = Loader("new")
    later = [start(cache.get, "a", new) for _ in range(20)]
    assert [read.result() for read in later] == ["new"] * 20
    assert len(new.calls) + cache.stats.coalesced == 20
    assert len(new.calls) < 20
    old.open()
    assert first.result() == "old"


def test_a_loaders_error_is_raised_during_an_outage_too(down):
    with pytest.raises(OSError, match="database"):
        down().get("a", Loader(OSError("database")), stale_if_error=True)


def test_fallback_can_be_turned_off(down):
    with pytest.raises(Unavailable):
        down(max_fallback_loads=0).get("a", never)


def test_a_loader_and_its_waiter_outlive_the_server(flavour, own_server):
    cache = flavour.connect(own_server)
    loader, read = loading(cache, "a", "loaded")
    waiter = start(cache.get, "a", lambda: "fallback")
    until(lambda: blocked(own_server))
    own_server.stop()
    assert waiter.result() == "fallback"
    loader.open()
    assert read.result() == "loaded"


def test_failed_invalidations_are_reported(down):
    cache = down()
    with pytest.raises(InvalidationError) as caught:
        cache.invalidate("a", "b")
    assert caught.value.keys == ("a", "b")
    assert isinstance(caught.value.__cause__, redis.ConnectionError)
    with pytest.raises(InvalidationError):
        cache.purge(tags="t")
    with pytest.raises(InvalidationError):
        cache.hold("a", time=1)
    assert cache.stats.failed_invalidations == 3


def test_a_write_goes_ahead_and_then_reports_its_lost_invalidation(down):
    committed = []
    with pytest.raises(InvalidationError), down().writing("a"):
        committed.append(True)
    assert committed


def test_a_transactions_own_error_is_not_hidden_by_a_lost_invalidation(down):
    with pytest.raises(OSError, match="deadlock") as caught, down().writing("a"):
        raise OSError("deadlock")
    assert "not confirmed" in caught.value.__notes__[0]


def test_preloading_does_not_pretend(down):
    with pytest.raises(redis.ConnectionError):
        down().preload(["a"], never)


def test_a_server_out_of_memory_still_gives_hits(flavour, own_server):
    cache = flavour.connect(own_server)
    cache.get("old", lambda: 1)
    own_server.admin.config_set("maxmemory", 1)
    assert cache.get("new", lambda: 2) == 2
    assert cache.get("old", never) == 1
    assert cache.stats.redis_errors == 1


def test_a_bug_in_the_module_sends_reads_to_the_source(flavour, own_server, monkeypatch):
    kind = flavour.module.Connection
    send = kind.send_packed_command

    def send_bug(connection, packed, *arguments, **options):
        if count := b"".join(packed).count(b"CACHEASIDE"):
            script = "return redis.error_reply('INTERNAL any words')"
            packed = connection.pack_commands([("EVAL", script, 0)] * count)
        return send(connection, packed, *arguments, **options)

    monkeypatch.setattr(kind, "send_packed_command", send_bug)
    cache = flavour.connect(own_server)
    assert cache.get("a", lambda: 1) == 1
    assert cache.get_many(["a", "b"], lambda _: {"a": 2}) == {"a": 2}
    assert cache.stats.fallback_loads == 2
    with pytest.raises(InvalidationError, match="INTERNAL"):
        cache.invalidate("a")


def test_a_missing_module_or_password_is_an_error_and_not_an_outage(flavour, own_server):
    with (
        Server(module=False) as server,
        pytest.raises(redis.ResponseError, match="unknown command"),
    ):
        flavour.connect(server).get("a", never)
    own_server.admin.config_set("requirepass", "secret")
    with pytest.raises(redis.AuthenticationError):
        flavour.connect(own_server).get("a", never)


def test_a_user_who_may_not_list_a_clusters_slots_is_told_so(flavour, cluster):
    call = cluster.nodes[0].admin.execute_command
    call("ACL", "SETUSER", "blind", "on", ">secret", "~*", "+@all", "-cluster")
    flavour.callback(call, "ACL", "DELUSER", "blind")
    user = SimpleNamespace(url=cluster.url.replace("//", "//blind:secret@"), clustered=True)
    with pytest.raises(redis.exceptions.NoPermissionError, match="slots"):
        flavour.connect(user).get("a", never)


@pytest.mark.parametrize("command", ["invalidate", "purge"])
def test_until_an_invalidation_gets_through_its_key_is_read_from_the_source(
    flavour, own_server, command
):
    cache = flavour.connect(own_server, tags="t")
    cache.get("a", lambda: "old")
    own_server.admin.execute_command("ACL", "SETUSER", "default", f"-cacheaside.{command}")
    with pytest.raises(InvalidationError):
        cache.invalidate("a") if command == "invalidate" else cache.purge(tags="t")
    assert cache.get("a", lambda: "new") == "new"
    assert cache.get_many(["a"], lambda _: {"a": "new"}) == {"a": "new"}
    with pytest.raises(KeyError):
        cache.get("a", Loader(KeyError()), stale_if_error=True)
    assert peek(own_server, "a") == (b"hit", b'"old"')
    own_server.admin.execute_command("ACL", "SETUSER", "default", "+@all")
    until(lambda: cache.get_entry("a", lambda: "new")[:2] == ("new", "hit"))


def test_merged_invalidations_lose_nothing_and_a_hot_key_pushes_out_no_other(flavour, own_server):
    cache = flavour.connect(own_server)
    cache.get_many(["hot", "last"], lambda keys: dict.fromkeys(keys, Loaded("old", version=9)))
    own_server.admin.config_set("min-replicas-to-write", 1)
    for options in [{"version": 9}, {}, {"soft": True}, {"version": 8}] * 5:
        with pytest.raises(InvalidationError):
            cache.invalidate("hot", **options)
    with pytest.raises(InvalidationError):
        cache.invalidate(*map(str, range(9998)), "last")
    own_server.admin.config_set("min-replicas-to-write", 0)
    until(lambda: peek(own_server, "hot") == peek(own_server, "last") == (b"miss", None))


def test_a_blocked_reader_leaves_a_server_that_has_gone_silent(flavour, own_server):
    own_server.admin.execute_command("CACHEASIDE.GET", "a", "LEASE", 600_000)
    read = start(flavour.connect(own_server, timeout=1).get, "a", lambda: "source", wait=600)
    until(lambda: blocked(own_server) or read.done())
    own_server.freeze()
    assert read.result(20) == "source"
