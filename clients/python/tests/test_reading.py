import json
import pickle
import time
from datetime import timedelta

import pytest
import redis

from cacheaside import BYTES, Codec, Loaded, Outdated, Unavailable
from servers import until
from support import Loader, loading, never, peek, start

BACKGROUND = {"serve_stale": True, "background": True}


@pytest.mark.parametrize("value", [{"name": "缓存"}, None, 0, "", []], ids=repr)
def test_a_value_is_loaded_once(cache, key, value):
    assert cache.get(key, lambda: value) == value
    assert cache.get(key, never) == value


def test_json_from_another_writer_is_read_strictly(flavour, standalone, key):
    cache = flavour.connect(standalone)
    standalone.admin.execute_command("CACHEASIDE.SET", key, " [1]\n", "FORCE")
    assert cache.get(key, never) == [1]
    standalone.admin.execute_command("CACHEASIDE.SET", key, "12 monkeys", "FORCE")
    assert cache.get(key, lambda: [2]) == cache.get(key, never) == [2]


def test_an_entry_says_where_its_value_came_from(cache, key):
    version = 2**63 - 1
    assert cache.get_entry(key, lambda: Loaded("a", version=version))[:3] == (
        "a",
        "loaded",
        version,
    )
    assert cache.get_entry(key, never)[:3] == ("a", "hit", version)
    until(lambda: 0.01 < cache.get_entry(key, never).age < 10)


@pytest.mark.parametrize("protocol", [2, 3])
def test_bytes_survive_a_client_that_decodes_responses(flavour, server, key, protocol):
    client = flavour.client(server, decode_responses=True, protocol=protocol)
    cache = flavour.wrap(client, codec=BYTES)
    keys = [key.encode() + b"\xff\0", "键"]
    rows = dict.fromkeys(keys, b"\xfe\0")
    assert cache.get_many(keys, lambda _: rows) == cache.get_many(keys, never) == rows
    assert cache.get(keys[0], never) == b"\xfe\0"
    assert cache.get(key, lambda: {1}, codec=Codec(pickle.dumps, pickle.loads)) == {1}


def test_lifetimes_reach_the_server(cache, server, key):
    options = {"ttl": timedelta(hours=1), "null_ttl": 600, "grace": 1000, "jitter": 0}
    for suffix, row, seconds in [("a", 1, 4600), ("b", None, 600), ("c", Loaded(1, ttl=50), 1050)]:
        cache.get(key + suffix, Loader(row), **options)
        assert seconds - 30 < server.admin.ttl(key + suffix) <= seconds


@pytest.mark.parametrize("row", ["old", None])
def test_a_load_that_raced_an_invalidation_is_not_cached(cache, key, row):
    loader, read = loading(cache, key, row)
    assert cache.invalidate(key) == 1
    loader.open()
    assert read.result() == row
    assert cache.get(key, lambda: "new") == "new"


def test_a_stale_value_is_served_while_one_caller_refreshes_it(cache, key):
    cache.get(key, lambda: "old")
    cache.invalidate(key, soft=True)
    loader = Loader("new", gated=True)
    for _ in range(3):
        assert cache.get_entry(key, loader, **BACKGROUND)[:2] == ("old", "stale")
    loader.open()
    until(lambda: cache.get(key, loader, **BACKGROUND) == "new")
    assert len(loader.calls) == 1


@pytest.mark.parametrize("option", [{}, {"background": True}, {"serve_stale": True}], ids=str)
def test_a_caller_loads_a_stale_value_itself(cache, key, option):
    cache.get(key, lambda: "old")
    cache.invalidate(key, soft=True)
    assert cache.get(key, lambda: "new", **option) == "new"


def test_max_age_reloads_an_older_value(cache, key):
    cache.get(key, lambda: "old")
    assert cache.get(key, never, max_age=100) == "old"
    until(lambda: cache.get(key, lambda: "new", max_age=0.01) == "new")


def test_early_refreshes_a_value_that_is_still_fresh(flavour, standalone, key):
    cache = flavour.connect(standalone, ttl=1, jitter=0, early=True, background=True)

    # A load of over half the TTL is due for a refresh at once. A try that stalls past it is void.
    def attempt():
        cache.invalidate(key)
        cache.get(key, lambda: time.sleep(0.55) or "old")
        return cache.get_entry(key, lambda: "new", ttl=600)[:2] == ("old", "hit")

    until(attempt)
    until(lambda: peek(standalone, key) == (b"hit", b'"new"'))


def test_closing_waits_for_background_refreshes(cache, server, key):
    cache.get(key, lambda: "old")
    cache.invalidate(key, soft=True)
    loader = Loader("new", gated=True)
    cache.get(key, loader, **BACKGROUND)
    closing = start(cache.close)
    loader.open()
    closing.result()
    assert peek(server, key) == (b"hit", b'"new"')


@pytest.mark.parametrize("server", ["standalone"], indirect=True)
def test_a_long_load_keeps_its_lease(cache, server, key):
    def span():
        found = json.loads(server.admin.execute_command("CACHEASIDE.INSPECT", key, "JSON"))
        return found["lease"]["age_ms"] + found["lease"]["left_ms"]

    # The policy's lease is 10 s.
    loader, read = loading(cache, key, "slow")
    until(lambda: span() > 10_020)
    loader.open()
    assert read.result() == cache.get(key, never) == "slow"


def test_a_loader_that_hangs_is_replaced(cache, key):
    loader, read = loading(cache, key, "hung", lease=0.06, extend_for=0.1)
    assert cache.get(key, lambda: "second") == "second"
    loader.open()
    assert read.result() == "hung"


def test_a_loaders_error_is_raised_and_starts_a_back_off(cache, server, key):
    error = redis.ConnectionError("the loader's own, not an outage")
    with pytest.raises(redis.ConnectionError) as caught:
        cache.get(key, Loader(error), backoff=60)
    assert caught.value is error
    with pytest.raises(Unavailable):
        cache.get(key, never)
    assert peek(server, key) == (b"miss", None)
    stats = cache.stats
    assert (stats.loader_errors, stats.unavailable, stats.redis_errors) == (1, 1, 0)


def test_a_failed_refresh_is_logged_and_keeps_the_stale_value(cache, key, caplog):
    cache.get(key, lambda: "old")
    cache.invalidate(key, soft=True)
    error = ConnectionError("database down")
    assert cache.get(key, Loader(error), backoff=60, **BACKGROUND) == "old"
    until(lambda: any(r.exc_info and r.exc_info[1] is error for r in caplog.records))
    assert cache.get(key, never, **BACKGROUND) == "old"


def test_stale_if_error_serves_the_old_value_and_logs(cache, key, caplog):
    cache.get(key, lambda: Loaded("old", version=1))
    cache.invalidate(key, soft=True)
    options = {"no_stale": True, "stale_if_error": True, "backoff": 60}
    assert cache.get_entry(key, Loader(ConnectionError("database down")), **options)[:2] == (
        "old",
        "stale",
    )
    assert "database down" in caplog.text
    assert cache.get(key, never, **options) == "old"
    assert cache.get_many([key], never, **options) == {key: "old"}
    assert cache.stats.stale_on_error == 3
    with pytest.raises(Unavailable):
        cache.get(key, never, min_version=2, **options)


def test_stale_if_error_never_brings_back_an_invalidated_value(cache, key):
    cache.get(key, lambda: "old")
    cache.invalidate(key)
    with pytest.raises(OSError, match="down"):
        cache.get(key, Loader(OSError("down")), stale_if_error=True)


def test_a_lagging_replica_is_read_again_until_it_has_caught_up(cache, key):
    cache.invalidate(key, version=8)
    rows = iter([Loaded("old", version=7), Loaded("new", version=8)])
    assert cache.get(key, lambda: next(rows)) == cache.get(key, never) == "new"


def test_min_version_never_returns_an_older_version(cache, key):
    cache.get(key, lambda: Loaded("old", version=7))
    with pytest.raises(Outdated):
        cache.get(key, lambda: Loaded("old", version=7), min_version=8, wait=0)
    assert cache.get(key, lambda: Loaded("new", version=8), min_version=8) == "new"


def test_a_deleted_row_is_cached_only_on_the_word_of_the_primary(cache, server, key):
    cache.invalidate(key, version=8)
    assert cache.get(key, lambda: None) is None
    assert peek(server, key) == (b"miss", None)
    assert cache.get(key, lambda: Loaded(None, primary=True)) is None
    assert peek(server, key) == (b"hit", None)


@pytest.mark.parametrize(
    ("row", "error"),
    [(object(), TypeError), (Loaded(1, tags="t" * 2000), redis.ResponseError)],
    ids=["unencodable", "refused"],
)
def test_a_value_that_cannot_be_stored_raises_and_frees_the_key(cache, server, key, row, error):
    with pytest.raises(error):
        cache.get(key, lambda: row)
    assert cache.get(key, lambda: "next", wait=0) == "next"


@pytest.mark.parametrize(
    "option",
    [{"ttl": 0}, {"ttl": "60"}, {"wait": float("nan")}, {"jitter": 0.1}, {"min_version": -1}],
    ids=str,
)
def test_a_bad_option_is_named_before_anything_is_sent(flavour, standalone, key, option):
    with pytest.raises(ValueError, match=next(iter(option)).removeprefix("min_")):
        flavour.connect(standalone).get(key, never, **option)
    assert not standalone.admin.exists(key)


def test_a_key_of_another_type_is_an_error_and_not_an_outage(cache, server, key):
    server.admin.set(key, "plain")
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        cache.get(key, never)


def test_loaders_that_close_over_a_loop_variable_load_their_own_rows(flavour, own_server):
    cache = flavour.connect(own_server)
    keys = [f"user:{n}" for n in range(100)]
    cache.get_many(keys, lambda _: dict.fromkeys(keys, "old"))
    own_server.admin.execute_command("CACHEASIDE.INHERIT", "STALE")
    assert [cache.get(key, lambda: key) for key in keys] == keys  # noqa: B023
    assert cache.get_many(keys, never) == {key: key for key in keys}


def test_refreshes_past_the_queue_are_left_to_later_readers(flavour, own_server):
    own_server.admin.config_set("cacheaside.policies", '{"": {"max-refreshes": 1000}}')
    cache = flavour.connect(own_server, **BACKGROUND)
    keys = [f"user:{n}" for n in range(80)]
    cache.get_many(keys, lambda _: dict.fromkeys(keys, "old"))
    cache.invalidate(*keys, soft=True)
    loader = Loader("new", gated=True)
    assert [cache.get(key, loader) for key in keys] == ["old"] * 80
    until(lambda: len(loader.calls) == 4)
    loader.open()
    cache.close()
    assert len(loader.calls) == 68
    assert cache.get(keys[-1], lambda: "later", serve_stale=False, wait=0) == "later"


def test_a_batch_that_reads_its_own_keys_does_not_wait_for_itself(cache, key):
    def load(keys):
        return cache.get_many(keys, lambda keys: dict.fromkeys(keys, 1), wait=0)

    assert cache.get_many([key], load) == cache.get_many([key], never) == {key: 1}
