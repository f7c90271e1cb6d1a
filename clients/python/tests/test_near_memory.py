"""The copies stay within `near_bytes`, and a purge looks only at those that it ends.

No work on them holds a watcher up for long.
"""

import gc
import threading
import tracemalloc
from dataclasses import replace
from math import inf

import pytest

from cacheaside import BYTES, JSON, Cache, Codec
from cacheaside._keys import Namespace
from cacheaside._near import _SLICE, Claim, Near
from cacheaside._options import Plan
from cacheaside._sharing import maker_of
from cacheaside._stats import Counters
from cacheaside._store import Copy, Grant, Store
from cacheaside._watcher import News, clock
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


@pytest.mark.parametrize("limit", [0, "64MB", None])
def test_a_limit_that_is_no_number_of_bytes_is_refused_by_name(limit):
    with pytest.raises(ValueError, match="near_bytes"):
        Cache(near_bytes=limit)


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
    store.end_all(grant) if tags else store.end_prefix(grant, b"key")
    store.sweep(-1, len(copies))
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
    store.end_tag(grant, b"x")
    store.end_prefix(grant, b"ab")
    store.sweep(0, 10)
    assert sorted(store) == [b"ac", b"b", b"d"]
    store.end_all(grant)
    store.sweep(0, 10)
    assert list(store) == [b"d"]


def test_a_purge_of_other_keys_looks_at_few_copies_and_leaves_nothing():
    looks = []

    class Key(bytes):
        def __gt__(self, other):
            looks.append(self)
            return super().__gt__(other)

        def __lt__(self, other):
            looks.append(self)
            return super().__lt__(other)

    store, grant = Store(2**30), Grant()
    for n in range(4096):
        store.add(Copy(Key(b"key%d" % n), grant, b"", None, 0, 1, (b"tag",)))
    looks.clear()
    store.end_prefix(grant, b"key1x")
    store.end_tag(grant, b"other")
    assert 0 < len(looks) < 50
    assert not store.ended
    assert (len(store), list(grant.tagged)) == (4096, [b"tag"])


@pytest.mark.parametrize("prefix", [b"", b"a", b"a\xff", b"\xff", b"\xff\xff"])
def test_a_prefix_may_end_in_any_byte(prefix):
    store, grant = Store(2**20), Grant()
    names = [b"", b"a", b"a\xfe", b"a\xff", b"a\xff\xff", b"b", b"\xff", b"\xff\xffa"]
    for name in names:
        store.add(Copy(name, grant, b"", None, 0, 1, ()))
    store.end_prefix(grant, prefix)
    assert store.ended == {name for name in names if name.startswith(prefix)}


KEYS = [b"key%d" % n for n in range(4 * _SLICE)]
PLAN = Plan(Namespace(None))


def hit(data=b"1"):
    return [b"hit", data, None, None, 0, 600_000, [b"tag"]]


def claimed(near, grant, keys):
    claim = Claim(near)
    claim.grants = dict.fromkeys(keys, grant)
    near._claims.add(claim)
    return claim


def test_news_gets_in_between_the_slices_of_a_batch_and_overtakes_the_rest():
    near, grant = Near(2**30, Counters(), None), Grant()
    news = News(0, [KEYS[0], KEYS[_SLICE]], [], [])
    watcher = threading.Thread(target=near.apply, args=(grant, news, inf))

    def answers():
        watcher.start()
        until(near._turn.locked)
        for key in KEYS:
            yield key, hit()

    near.keep(claimed(near, grant, KEYS), answers())
    watcher.join()
    assert set(KEYS) - set(near.store) == set(news.keys)
    assert not near._claims


def test_room_for_a_large_value_is_made_in_slices(monkeypatch):
    near, grant, removed = Near(2**22, Counters(), None), Grant(), []
    near.keep(claimed(near, grant, KEYS), [(key, hit()) for key in KEYS])

    class Turn:
        def __enter__(self):
            removed.append(len(KEYS) - len(near.store))

        def __exit__(self, *_):
            pass

    monkeypatch.setattr(near, "_turn", Turn())
    near.keep(claimed(near, grant, [b"large"]), [(b"large", hit(bytes(2**22 - 2000)))])
    assert list(near.store) == [b"large"]
    assert removed[:2] == [_SLICE, 2 * _SLICE]


@pytest.mark.parametrize("news", [News(0, [], [b"tag"], []), News(0, [], [], [b"key"])])
def test_a_large_purge_ends_its_copies_at_once_and_removes_them_in_slices(news):
    near, grant = Near(2**30, Counters(), None), Grant(until=inf)
    near.keep(claimed(near, grant, KEYS), [(key, hit()) for key in KEYS])
    copies = list(near.store.values())
    assert near.read(KEYS[0], PLAN).value == 1
    near.apply(grant, news, inf)
    # A reader that was about to share one's decoded value must not bring it back.
    copy = next(iter(near.store.values()))
    near._in_slices(near._swap(copy, replace(copy, expires=inf)))
    assert not any(near.read(each.key, PLAN) for each in copies)
    assert len(near.store) == len(KEYS) - _SLICE
    near.clean_up()
    assert near.store.currsize == 0


def test_copies_whose_time_is_up_are_swept_in_slices():
    near, grant = Near(2**30, Counters(), None), Grant()
    for key in KEYS:
        near.store.add(Copy(key, grant, b"", None, 0, clock() - 1, ()))
    near.apply(grant, News(0, [], [], []), inf)
    assert len(near.store) == len(KEYS) - _SLICE
