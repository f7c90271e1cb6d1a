"""What a copy may answer, and what it may not."""

import asyncio
import pickle
import time
from contextvars import ContextVar
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import NamedTuple

import pytest
from pydantic import BaseModel, PrivateAttr

from cacheaside import BYTES, JSON, TEXT, AsyncCache, Cache, Codec, Loaded, transaction
from cacheaside._codecs import own_codec
from servers import Proxy, until
from support import Threads, calls, copied, from_copies, never, start


@pytest.fixture
def plain(standalone):
    """For rules that neither the flavour nor the topology bears on."""
    with Cache(standalone.url, timeout=10, near=True) as cache:
        yield cache


def test_a_copy_answers_without_redis_as_the_entry_would(cache, server, key):
    copied(cache, key, Loaded("value", version=7))

    def read():
        before = calls(server, "get")
        return cache.get_entry(key, never, near=True), calls(server, "get") - before

    entry, gets = from_copies(cache, read)
    assert (entry[:3], gets) == (("value", "hit", 7), 0)
    assert 0 < entry.age < 60
    assert cache.stats.near_copies == 1


def test_a_batch_takes_copies_and_asks_only_for_the_rest(cache, key):
    keys = [f"{key}{n}" for n in range(8)]
    rows = dict.fromkeys(keys[1:], "old")

    def read():
        return cache.get_many(keys, lambda ids: {i: rows.get(i) for i in ids}, near=True)

    assert from_copies(cache, read, len(keys)) == rows
    rows = dict.fromkeys(keys, "new")
    cache.invalidate(keys[0], keys[3])
    assert list(read().values()) == ["new", "old", "old", "new", "old", "old", "old", "old"]
    assert cache.preload(keys, lambda _: rows, near=True) == len(keys)
    assert read() == rows


def test_decorated_functions_take_copies(standalone, key):
    with Cache(standalone.url, timeout=10) as cache:
        double = cache.cached(key + "{n}", near=True)(lambda n: [n, n])
        assert from_copies(cache, lambda: double(2)) == [2, 2]

    async def main():
        async with AsyncCache(standalone.url, timeout=10) as cache:

            @cache.cached(key + "{n}", near=True)
            async def triple(n: int) -> list[int]:
                return [n, n, n]

            while not cache.stats.near_hits:
                assert await triple(2) == [2, 2]
            await triple.invalidate(2)
            assert await triple(2) == [2, 2, 2]

    asyncio.run(main())


def test_copies_outlive_the_event_loop_that_read_them(standalone, key):
    cache = AsyncCache(standalone.url, timeout=10, near=True)
    from_copies(cache, lambda: asyncio.run(cache.get(key, lambda: asyncio.sleep(0, 1))))
    asyncio.run(cache.aclose())


def test_a_missing_row_is_copied_too(plain, key):
    assert copied(plain, key, None).value is None


def test_a_read_without_near_goes_to_redis(plain, standalone, key):
    copied(plain, key, "value")
    hits, gets = plain.stats.near_hits, calls(standalone, "get")
    assert plain.get(key, never, near=False) == "value"
    assert (plain.stats.near_hits, calls(standalone, "get")) == (hits, gets + 1)


def test_a_cache_that_is_switched_off_uses_no_copy(plain, key):
    copied(plain, key, "old")
    plain.enabled = False
    assert plain.get(key, lambda: "new") == "new"


def test_max_age_and_min_version_rule_a_copy_out(plain, key):
    copied(plain, key, Loaded("old", version=1), max_age=600, min_version=1)
    assert plain.get(key, lambda: Loaded("new", version=2), min_version=2) == "new"
    copied(plain, key + "aged", "old")
    time.sleep(0.03)
    assert plain.get(key + "aged", lambda: "new", max_age=0.02) == "new"
    copied(plain, key + "unversioned", "old")
    assert plain.get(key + "unversioned", lambda: Loaded("new", version=1), min_version=1) == "new"


def test_a_copy_ends_with_its_entry_and_is_freed_unread(plain, key):
    copied(plain, key, "old", ttl=0.4, grace=60)
    until(lambda: plain.stats.near_copies == plain.stats.near_bytes == 0)
    # A copy's time counts from when its read was sent, so the entry may last a little longer.
    until(lambda: plain.get(key, lambda: "new") == "new")


def test_a_stale_value_is_not_kept(plain, standalone, key):
    copied(plain, key, "old", grace=60)
    plain.invalidate(key, soft=True)
    standalone.admin.execute_command("CACHEASIDE.GET", key, "LEASE", 60_000)
    hits = plain.stats.near_hits
    assert [plain.get_entry(key, never, serve_stale=True).status for _ in "ab"] == ["stale"] * 2
    assert plain.stats.near_hits == hits


@dataclass(frozen=True)
class Frozen:
    day: date
    names: tuple[str, ...]


@dataclass(frozen=True)
class FrozenOutside:
    names: list[str]


@dataclass(frozen=True)
class Remembering:
    name: str

    @cached_property
    def letters(self):
        return list(self.name)


class Pair(NamedTuple):
    name: str
    frozen: Frozen


class Model(BaseModel):
    name: str


class FrozenModel(BaseModel, frozen=True):
    name: str


class Private(FrozenModel, frozen=True):
    _seen: int = PrivateAttr(0)


FROZEN = Frozen(date(2027, 1, 1), ("a",))


@pytest.mark.parametrize(
    "value, codec, shared",
    [
        ("some text", TEXT, True),
        ("some text", JSON, True),
        (FROZEN, None, True),
        (Pair("a", FROZEN), None, True),
        (FrozenModel(name="a"), None, True),
        ({"a": [1]}, replace(JSON, immutable=True), True),
        ({"a": [1]}, JSON, False),
        ([Model(name="a")], Codec.of(list[Model]), False),
        (([1],), Codec.of(tuple[list[int]]), False),
        (FrozenOutside(["a"]), None, False),
        (Remembering("a"), None, False),
        (Model(name="a"), None, False),
        (Private(name="a"), None, False),
    ],
)
def test_callers_share_only_what_none_can_change(plain, key, value, codec, shared):
    codec = codec or Codec.of(type(value))
    *_, first, second = hits = many_hits(plain, key, value, codec)
    assert hits == [value] * len(hits)
    assert (first is second) == shared


def many_hits(cache, key, value, codec):
    def read():
        return [cache.get(key, lambda: value, codec=codec) for _ in range(10)]

    return from_copies(cache, read, 10)


@pytest.mark.parametrize("codec", [JSON, own_codec(pickle.dumps, pickle.loads)])
def test_what_a_caller_changes_no_other_sees(plain, key, codec):
    value = {"name": "a", "rows": [{"tags": ["x"]}, {}, 1]}
    for hit in many_hits(plain, key, value, codec):
        assert hit == value
        hit["rows"][0]["tags"].append("y")
        hit["rows"][1]["more"] = hit["name"] = hit["rows"].pop()
    assert plain.get(key, never, codec=codec) == value


def test_a_value_keeps_its_shape_however_it_is_tied_together(plain, key):
    def loop(_):
        value = []
        value.append(value)
        return value

    def frozen_loop(_):
        value = FrozenOutside([])
        object.__setattr__(value, "names", (value,))
        return value

    for name, decode, holds in (
        ("twice", lambda _: [[]] * 2, lambda hit: hit[0] is hit[1]),
        ("loop", loop, lambda hit: hit[0] is hit),
        ("frozen", frozen_loop, lambda hit: hit.names[0] is hit),
    ):
        plain.get(key + name, lambda: 1)
        assert all(map(holds, many_hits(plain, key + name, 1, own_codec(bytes, decode))))


@pytest.mark.parametrize("make", [Codec, lambda _, decode: replace(TEXT, decode=decode)])
def test_what_a_users_codec_decodes_for_one_caller_no_other_gets(plain, key, make):
    tenant = ContextVar("tenant", default="owner")
    codec = make(str.encode, lambda data: data.decode() if tenant.get() == "owner" else "***")
    assert set(many_hits(plain, key, "secret", codec)) == {"secret"}
    tenant.set("guest")
    assert set(many_hits(plain, key, "secret", codec)) == {"***"}


def test_each_codec_decodes_a_copy_for_itself(plain, key):
    for _ in range(6):
        assert copied(plain, key, "a").value == "a"
        assert copied(plain, key, None, codec=TEXT).value == '"a"'
        assert copied(plain, key, None, codec=BYTES).value == b'"a"'


def test_a_copy_that_does_not_decode_is_replaced_with_its_entry(plain, key):
    copied(plain, key, "not JSON", codec=TEXT)
    assert plain.get(key, lambda: [1]) == [1]
    assert plain.stats.decode_errors > 0
    assert copied(plain, key, [1]).value == [1]


def test_what_goes_into_a_stored_value_is_read_from_redis(plain, standalone, key):
    def read():
        before = plain.stats.near_hits
        plain.get(key, never)
        plain.get_many([key], never)
        return plain.stats.near_hits - before

    copied(plain, key, "base")
    assert plain.get(key + "derived", read) == 0
    assert plain.get_many([key + "batch"], lambda ids: {ids[0]: read()}) == {key + "batch": 0}
    with Cache(standalone.url, timeout=10) as other:
        assert other.get(key + "other", read) == 0
    with plain.writing():
        assert read() == 0

    plain.get(key + "refreshed", lambda: "old", grace=60)
    plain.invalidate(key + "refreshed", soft=True)
    until(lambda: plain.get(key + "refreshed", read, grace=60, background=True) != "old")
    assert plain.get(key + "refreshed", never) == 0
    until(read)


def test_a_task_that_a_loader_starts_uses_no_copy(standalone, key):
    async def main():
        async def read(ready):
            await ready.wait()
            before = cache.stats.near_hits
            await cache.get(key, lambda: asyncio.sleep(0, "base"))
            return cache.stats.near_hits - before

        async def load():
            later.append(asyncio.create_task(read(loaded)))
            return await asyncio.create_task(read(at_once))

        at_once, loaded, later = asyncio.Event(), asyncio.Event(), []
        at_once.set()
        async with AsyncCache(standalone.url, timeout=10, near=True) as cache:
            while not await read(at_once):
                pass
            assert await cache.get(key + "derived", load) == 0
            loaded.set()
            assert await later[0] == 0

    asyncio.run(main())


def test_a_transaction_takes_copies_of_all_but_the_keys_that_it_changes(plain, key):
    copied(plain, key + "other", "value")
    with transaction():
        plain.purge(prefixes=key + "changed")
        # Another thread still sees the old row, and copies it.
        start(copied, plain, key + "changed", "old").result()
        assert plain.get(key + "changed", lambda: "mine") == "mine"
        assert plain.get_many([key + "changed"], lambda ids: {ids[0]: 1}) == {key + "changed": 1}
        assert copied(plain, key + "other", "value").value == "value"


@pytest.mark.parametrize("news", ["INVALIDATE {}", "PURGE TAG t", "PURGE PREFIX {}"])
@pytest.mark.parametrize("batch", [False, True])
def test_a_reply_that_news_has_overtaken_is_not_kept(standalone, key, news, batch):
    def read(value):
        if batch:
            return cache.get_many([key], lambda _: {key: value})[key]
        return cache.get(key, lambda: value)

    with Proxy(standalone) as proxy, Threads() as flavour:
        cache = flavour.connect(proxy, near=True, tags="t")
        read("old")
        copied(cache, key + "watched", 1)
        proxy.hold(b"GET")
        overtaken = start(read, "old")
        until(lambda: proxy.held)
        standalone.admin.execute_command(*f"CACHEASIDE.{news}".format(key).split())
        standalone.admin.execute_command("CACHEASIDE.SYNC", key, "WAIT")
        proxy.release()
        assert overtaken.result() == "old"
        assert read("new") == "new"


@pytest.mark.parametrize("settings", [{"protocol": 2}, {"protocol": 3, "decode_responses": True}])
def test_the_clients_protocol_and_decoding_do_not_matter(flavour, server, key, settings):
    cache = flavour.wrap(flavour.client(server, **settings), near=True, codec=BYTES, tags="t")
    name = key.encode() + b"\xff"
    for write in lambda: cache.invalidate(name), lambda: cache.purge(tags="t"):
        copied(cache, name, b"\xfe")
        write()
        assert cache.get_entry(name, lambda: b"\xfe").status == "loaded"
