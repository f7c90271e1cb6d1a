"""After a restart or failover, `no_stale` readers queue for a refresh, with no lease to wait on."""

import pytest

from cacheaside import WaitTimeout
from servers import until
from support import Loader, blocked, loading, never, start

KEYS = ["a", "b", "c"]


def new_rows(keys):
    return dict.fromkeys(keys, "new")


@pytest.fixture
def cache(flavour, own_server):
    cache = flavour.connect(own_server, no_stale=True)
    cache.get_many(["first", *KEYS], lambda keys: dict.fromkeys(keys, "old"))
    own_server.admin.config_set("cacheaside.policies", '{"": {"max-refreshes": 1}}')
    own_server.admin.execute_command("CACHEASIDE.INHERIT", "STALE")
    return cache


@pytest.fixture
def refresh(cache):
    """Takes the only refresh slot, until the test opens it."""
    loader, read = loading(cache, "first", "new")
    yield loader
    loader.open()
    assert read.result() == "new"


def test_a_reader_waits_for_its_turn_and_then_loads(cache, own_server, refresh):
    with pytest.raises(WaitTimeout):
        cache.get("b", never, wait=0.05)
    until(lambda: not blocked(own_server))
    loader = Loader("new")
    read = start(cache.get, "a", loader)
    until(lambda: blocked(own_server))
    assert loader.calls == []
    refresh.open()
    assert read.result() == "new"
    assert cache.get("a", never) == "new"


def test_a_batch_waits_for_its_turn_and_then_loads_each_key_once(cache, own_server, refresh):
    loader = Loader(new_rows)
    read = start(cache.get_many, KEYS, loader)
    until(lambda: blocked(own_server))
    assert loader.calls == []
    refresh.open()
    assert read.result() == new_rows(KEYS)
    assert sorted(key for (keys,) in loader.calls for key in keys) == KEYS
    assert cache.get_many(KEYS, never) == new_rows(KEYS)


def test_a_preload_skips_no_key_that_nobody_is_loading(cache, refresh):
    assert cache.preload(KEYS, new_rows) == len(KEYS)
