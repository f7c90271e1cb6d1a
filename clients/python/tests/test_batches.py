import pytest
import redis

from cacheaside import Loaded, Unavailable
from servers import until
from support import Loader, blocked, loading, never, peek, start


def doubled(ids):
    return {n: 2 * n for n in ids}


@pytest.fixture
def key_of(key):
    return lambda n: f"{key}{n}"


def test_all_misses_are_loaded_in_one_call(cache, key_of):
    cache.get(key_of(2), lambda: "cached")
    loader = Loader({1: "one", 3: Loaded("three", version=5)})
    expected = [(3, "three"), (2, "cached"), (1, "one")]
    for source in (loader, never):
        assert list(cache.get_many([4, 3, 2, 1, 3], source, key=key_of).items()) == expected
    assert loader.calls == [([4, 3, 1],)]
    assert cache.get_many([], never) == {}


def test_a_batch_may_exceed_the_servers_limit(flavour, standalone, key_of):
    loader = Loader(doubled)
    ids = range(10_001)
    assert flavour.connect(standalone).get_many(ids, loader, key=key_of) == doubled(ids)
    assert len(loader.calls) == 1


def test_a_batch_writes_back_before_it_waits(cache, server, key_of):
    other, _ = loading(cache, key_of(1), "theirs")
    batch = start(cache.get_many, [1, 2], doubled, key=key_of)
    until(lambda: blocked(server))
    assert peek(server, key_of(2)) == (b"hit", b"4")
    other.open()
    assert batch.result() == {1: "theirs", 2: 4}


def test_overlapping_batches_load_each_key_once(cache, key_of):
    loader = Loader(doubled)
    batches = [[(n + 3 * step) % 20 for step in range(10)] for n in range(20)]
    reads = [start(cache.get_many, ids, loader, key=key_of) for ids in batches]
    assert [read.result() for read in reads] == [doubled(ids) for ids in batches]
    assert sorted(n for (ids,) in loader.calls for n in ids) == list(range(20))


def test_stale_values_are_refreshed_together_in_the_background(cache, key, key_of):
    cache.get_many([1, 2], lambda ids: dict.fromkeys(ids, "old"), key=key_of)
    cache.purge(prefixes=key, soft=True)
    loader = Loader(doubled, gated=True)
    options = {"key": key_of, "serve_stale": True, "background": True}
    assert cache.get_many([1, 2], loader, **options) == {1: "old", 2: "old"}
    loader.open()
    until(lambda: cache.get_many([1, 2], loader, **options) == {1: 2, 2: 4})
    assert loader.calls == [([1, 2],)]


def test_a_batch_is_not_refused_for_its_own_load_slots(cache, key_of, policy):
    policy({"max-loads": 2, "max-refreshes": 2})
    assert cache.get_many(range(20), doubled, key=key_of) == doubled(range(20))
    assert cache.preload(range(20), doubled, key=key_of) == 20


def test_a_failed_batch_backs_off_and_is_never_null(cache, key_of):
    with pytest.raises(OSError, match="down"):
        cache.get_many([1, 2], Loader(ConnectionError("down")), key=key_of, backoff=60)
    for read in (cache.get_many, cache.preload):
        with pytest.raises(Unavailable):
            read([2], never, key=key_of)


def test_a_row_from_a_lagging_replica_is_loaded_again(cache, key_of):
    cache.invalidate(key_of(1), version=8)
    rows = iter([{1: Loaded("old", version=7), 2: "two"}, {1: Loaded("new", version=8)}])
    assert cache.get_many([1, 2], lambda _: next(rows), key=key_of) == {1: "new", 2: "two"}


def test_rows_under_the_wrong_ids_are_not_cached_as_nulls(cache, server, key_of):
    with pytest.raises(ValueError, match="not asked for"):
        cache.get_many([1], lambda _: {"1": "one"}, key=key_of)
    assert peek(server, key_of(1)) == (b"miss", None)


def test_one_bad_key_leaves_no_lease_on_the_others(cache, server, key_of):
    server.admin.set(key_of(2), "plain")
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        cache.get_many([1, 2, 3], never, key=key_of)
    assert cache.get_many([1, 3], doubled, key=key_of, wait=0) == {1: 2, 3: 6}


def test_what_is_not_a_batch_of_keys_is_refused(flavour, standalone):
    cache = flavour.connect(standalone)
    for ids, options in [("abc", {}), ([1], {}), (["a"], {"min_version": 1})]:
        with pytest.raises(TypeError):
            cache.get_many(ids, never, **options)


def test_preloading_replaces_values_and_skips_running_loads(cache, key_of):
    cache.get(key_of(0), lambda: "old")
    other, read = loading(cache, key_of(1), 2)
    loader = Loader(doubled)
    assert cache.preload(iter(range(7)), loader, key=key_of, batch_size=3) == 6
    assert loader.calls == [([0, 2],), ([3, 4, 5],), ([6],)]
    other.open()
    read.result()
    assert cache.get_many(range(7), never, key=key_of) == doubled(range(7))
