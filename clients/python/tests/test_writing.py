from contextlib import suppress

import pytest
import redis

from cacheaside import InvalidationError, Loaded, transaction
from servers import until
from support import let_time_pass, loading, never, peek


def test_nothing_is_cached_during_a_write(cache, key):
    keys = [key + "a", key + "b"]
    cache.get_many(keys, lambda _: dict.fromkeys(keys, "old"))
    with cache.writing(*keys):
        for value in ("before the commit", "after the commit"):
            assert [cache.get(each, lambda value=value: value) for each in keys] == [value] * 2
    for each in keys:
        assert cache.get(each, lambda: "new") == cache.get(each, never) == "new"


def test_a_value_is_written_through_with_its_version_and_tags(cache, key):
    with cache.writing(key) as write:
        write.set(key, "new", version=8, tags=key)
    assert cache.get_entry(key, never)[:3] == ("new", "hit", 8)
    cache.purge(tags=key)
    assert cache.get(key, lambda: Loaded("again", version=8)) == "again"


def test_a_slow_writer_does_not_overwrite_a_newer_version(cache, key):
    with cache.writing(key) as slow:
        slow.set(key, "first", version=8)
        with cache.writing(key) as quick:
            quick.set(key, "second", version=9)
    assert cache.get(key, lambda: Loaded("second", version=9)) == "second"


def test_a_failed_transaction_ends_its_hold_and_writes_nothing(cache, key):
    with pytest.raises(OSError, match="rolled back"), cache.writing(key) as write:
        write.set(key, "uncommitted", version=8)
        raise OSError("rolled back")
    assert cache.get(key, lambda: Loaded("old", version=7)) == cache.get(key, never) == "old"


def test_a_key_first_known_inside_the_block_is_invalidated(cache, key):
    assert cache.get(key, lambda: None) is None
    with cache.writing() as write:
        write.invalidate(key)
    assert cache.get(key, lambda: "inserted") == "inserted"


def test_a_bad_key_stops_the_write_and_leaves_no_hold(cache, server, key):
    server.admin.set(key + "plain", "x")
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"), cache.writing(key, key + "plain"):
        never()
    assert cache.get(key, lambda: 1) == cache.get(key, never)


def test_a_hold_left_to_run_out_is_a_delayed_double_delete(cache, server, key):
    cache.hold(key + "long", time=60)
    cache.get(key + "long", lambda: "lagging")
    assert peek(server, key + "long") == (b"miss", None)
    cache.hold(key, time=0.05)
    until(lambda: cache.get_entry(key, lambda: "new").status == "hit")


def test_a_purge_reaches_every_node(cache, key):
    keys = [f"{key}:{n}" for n in range(20)]
    for value, target in [(1, {"tags": [key]}), (2, {"prefixes": key}), (3, {"tags": key})]:
        rows = dict.fromkeys(keys, value)
        assert cache.get_many(keys, lambda _, rows=rows: rows, tags=[key]) == rows
        cache.purge(**target)


def test_a_purge_fences_a_load_whose_tag_is_not_yet_known(cache, key):
    loader, read = loading(cache, key, Loaded("old", tags=[key]))
    cache.purge(tags=[key])
    loader.open()
    read.result()
    assert cache.get(key, lambda: "new") == "new"


def test_a_calls_tags_add_to_the_caches(flavour, standalone, key):
    cache = flavour.connect(standalone, tags=key + "cache")
    for tag in ("cache", "call", "row"):
        entry = cache.get_entry(key, lambda: Loaded(1, tags=key + "row"), tags=key + "call")
        assert entry.status == "loaded"
        cache.purge(tags=key + tag)
    assert peek(standalone, key) == (b"miss", None)


def test_a_refused_purge_is_reported(cache):
    with pytest.raises(InvalidationError, match="purge"):
        cache.purge(prefixes="user:*")


@pytest.mark.parametrize("commits", [False, True])
def test_another_librarys_transaction_can_be_declared(flavour, standalone, key, commits):
    cache, server = flavour.connect(standalone), standalone
    let_time_pass()
    with suppress(KeyError), transaction():
        assert cache.get(key, lambda: "row") == "row"
        assert cache.invalidate(key + "other") == 0
        assert peek(server, key)[0] == b"miss"
        if not commits:
            raise KeyError
    assert peek(server, key)[0] == (b"hit" if commits else b"miss")
    assert cache.get(key + "other", lambda: 1) == cache.get(key + "other", never)
