import asyncio

import pytest

from cacheaside import AsyncCache, Cache, CacheError, InvalidationError, UnsupportedValue
from support import Threads, never, peek, start


def test_a_namespace_keeps_keys_tags_prefixes_and_filters_apart(flavour, own_server):
    shop, blog = (flavour.connect(own_server, namespace=n, tags="t") for n in ("shop", "blog:"))
    assert blog.get("a", lambda: "blog") == "blog"
    for forget in (
        lambda: shop.invalidate("a"),
        lambda: shop.purge(tags="t"),
        lambda: shop.purge(prefixes=""),
    ):
        assert shop.get_many(["a"], lambda _: {"a": "shop"}) == {"a": "shop"}
        assert peek(own_server, "shop:a") == (b"hit", b'"shop"')
        forget()
        assert peek(own_server, "shop:a")[0] == b"miss"
    assert peek(own_server, "blog:a") == (b"hit", b'"blog"')
    shop.build_filter("u:", lambda: ["u:1"], capacity=10, ttl=60, error_rate=1e-9)
    assert [shop.get("u:1", int), shop.get("u:2", never), blog.get("u:2", int)] == [0, None, 0]
    own_server.stop()
    with pytest.raises(InvalidationError) as caught:
        shop.invalidate("a")
    assert caught.value.keys == ("a",)


def test_a_cache_is_configured_after_its_functions_are_decorated(own_server):
    with Cache(jitter=0) as cache:
        square = cache.cached("square:{n}")(lambda n: n * n)
        with pytest.raises(CacheError, match="configure"):
            square(2)
        cache.configure(own_server.url, timeout=10, ttl=1000)
        assert square(2) == 4
        cache.configure(namespace="shop")
        assert square(2) == 4
        assert all(900 < own_server.admin.ttl(key) <= 1000 for key in ("square:2", "shop:square:2"))
        with pytest.raises(TypeError, match="tll"):
            cache.configure(tll=1, namespace="other")
        assert square.invalidate(2) == 1


def test_a_cache_that_is_switched_off_runs_loaders_and_needs_no_redis(caplog):
    cache = Cache(enabled=False)
    rows = iter(range(10))
    count = cache.cached("count")(lambda: next(rows))
    assert [count(), count(), count.invalidate()] == [0, 1, 0]
    assert cache.get_many(["a", "b"], lambda _: {"a": 1}) == {"a": 1}
    assert cache.preload(["a"], never) == 0
    with cache.writing("a") as write:
        write.set("a", 1, version=1)
    cache.hold("a", time=1)
    cache.purge(tags="t")
    cache.build_filter("a", list, capacity=1, ttl=1)
    with pytest.raises(UnsupportedValue):
        cache.get("a", lambda: {1: 2})
    assert asyncio.run(AsyncCache(enabled=False).get("a", lambda: asyncio.sleep(0, 1))) == 1
    assert not caplog.records


def test_the_switch_works_on_a_cache_in_use(own_server, monkeypatch):
    with Cache(own_server.url, timeout=10) as cache:
        cache.get("a", lambda: "cached")
        with monkeypatch.context() as patch:
            patch.setattr(cache, "enabled", False)
            cache.configure(own_server.url)
            assert cache.get("a", lambda: "source") == "source"
        assert cache.get("a", never) == "cached"


def test_a_clients_settings_are_copied_but_not_its_patience(flavour, own_server):
    own_server.admin.config_set("requirepass", "secret")
    client = flavour.client(own_server, db=3, password="secret")
    flavour.wrap(client).get("a", lambda: 1)
    assert "db3" in own_server.admin.info("keyspace")
    own_server.freeze()
    with Cache(Threads().client(own_server)) as cache:
        assert start(cache.get, "a", lambda: 2).result(30) == 2
