"""The copies stay within `near_bytes`, and a purge looks only at those that it ends."""

import gc
import tracemalloc

import pytest

from cacheaside import BYTES, JSON, Cache, Codec
from cacheaside._sharing import maker_of
from cacheaside._store import Copy, Grant, Store
from servers import until
from support import copied


def test_the_oldest_copies_make_room(standalone, key):
    with Cache(standalone.url, timeout=10, near_bytes=50_000, codec=BYTES, near=True) as cache:
        for n in range(20):
            copied(cache, f"{key}{n}", bytes(5000))
            assert 5000 < cache.stats.near_bytes <= 50_000
        hits = cache.stats.near_hits
        assert [len(cache.get(key, lambda: bytes(50_000))) for _ in range(4)] == [50_000] * 4
        assert cache.stats.near_hits == hits


def test_a_decoded_value_counts_too(standalone, key):
    numbers = tuple(range(1000, 2000))
    with Cache(standalone.url, timeout=10, codec=Codec.of(tuple[int, ...])) as cache:
        until(lambda: copied(cache, key, numbers) and cache.stats.near_bytes > 32 * len(numbers))


@pytest.mark.parametrize("row", [{"id": 1000, "name": "Tea"}, {"tags": [[]]}, "text"])
def test_a_decoded_value_counts_for_no_less_than_it_takes(row):
    data = JSON.encode([row] * 500)
    tracemalloc.start()
    try:
        _make, size = maker_of(JSON.decode(data), immutable=False)
        assert size / 4 < tracemalloc.get_traced_memory()[0] <= size + 1000
    finally:
        tracemalloc.stop()


def test_a_limit_of_nothing_is_refused():
    with pytest.raises(ValueError, match="near_bytes"):
        Cache(near_bytes=0)


@pytest.mark.parametrize("tags", [0, 3])
def test_the_limit_covers_keys_tags_and_indexes(tags):
    store, grant = Store(1_000_000), Grant()
    gc.collect()
    tracemalloc.start()
    try:
        for n in range(5000):
            names = tuple(b"%d-%d" % (n, tag) for tag in range(tags))
            store.add(Copy(b"key%d" % n, grant, b"%d" % n, n, n / 3, n / 2, names))
        assert 500_000 < tracemalloc.get_traced_memory()[0] <= 1_000_000
    finally:
        tracemalloc.stop()
    copies = list(store.values())
    store.drop_all(grant) if tags else store.drop_prefix(grant, b"key")
    assert (store.currsize, list(grant.keys), grant.tagged) == (0, [], {})
    # A reader may have looked one up just before.
    assert all(copy.expires < 0 for copy in copies)


def test_a_purge_ends_only_the_copies_that_it_covers():
    store, grant, other = Store(2**20), Grant(), Grant()
    tags = {b"a": b"x", b"ab": b"y", b"ab\xff": b"y", b"ac": b"y", b"b": b"y", b"c": b"x"}
    for name, tag in tags.items():
        store.add(Copy(name, grant, b"", None, 0, 1, (tag,)))
    # A tag's number means nothing to another watcher.
    store.add(Copy(b"d", other, b"", None, 0, 1, (b"x",)))
    store.drop_tag(grant, b"x")
    store.drop_prefix(grant, b"ab")
    assert sorted(store) == [b"ac", b"b", b"d"]
    store.drop_all(grant)
    assert list(store) == [b"d"]


def test_a_purge_of_other_keys_looks_at_few_copies_and_leaves_nothing():
    looks = []

    class Key(bytes):
        def startswith(self, prefix):
            looks.append(self)
            return super().startswith(prefix)

    store, grant = Store(2**30), Grant()
    for n in range(4096):
        store.add(Copy(Key(b"key%d" % n), grant, b"", None, 0, 1, (b"tag",)))
    store.drop_prefix(grant, b"key1x")
    store.drop_tag(grant, b"other")
    assert len(looks) == 1
    assert (len(store), list(grant.tagged)) == (4096, [b"tag"])
