import inspect
from dataclasses import dataclass

import pytest

from cacheaside import Cache, Loaded


@pytest.fixture
def cache(standalone):
    standalone.admin.flushall()
    with Cache.from_url(standalone.url, timeout=10) as cache:
        yield cache


def test_calls_that_mean_the_same_share_a_value(cache):
    seen = []

    @cache.cached("page:{name}:{size}", tags=["name:{name}"])
    def page(name, size=10):
        """Doc."""
        seen.append(name)
        return Loaded([name, size], version=1)

    assert page("a") == page("a", 10) == page(size=10, name="a") == ["a", 10]
    assert page("b") == ["b", 10]
    assert (page.key("a"), page.__doc__) == ("page:a:10", "Doc.")
    assert list(inspect.signature(page).parameters) == ["name", "size"]
    assert page.invalidate("a") == 1
    page("a")
    cache.purge(tags="name:b")
    page("a")
    page("b")
    assert seen == ["a", "b", "a", "b"]


@pytest.mark.parametrize("separator", [":", "-", "~", "2"])
def test_arguments_cannot_pass_for_another_calls_key(cache, separator):
    pair = cache.cached("pair:{a}" + separator + "{b}")(lambda a, b: [a, b])
    parts = [
        "",
        "x",
        separator,
        "x" + separator,
        separator + "x",
        "%3A",
        "%2D",
        "%25",
        "%",
        None,
        "None",
    ]
    assert len({pair.key(a, b) for a in parts for b in parts}) == len(set(parts)) ** 2


def test_methods_attributes_hash_tags_and_key_functions(cache):
    @dataclass
    class Shop:
        tenant: str

        @cache.cached("{{{self.tenant}}}:item:{number:04}", ignore=["db"])
        def item(self, db, number):
            return f"{self.tenant} {number} from {db}"

    assert Shop("a").item("one", 7) == Shop("a").item("two", 7) == "a 7 from one"
    assert Shop("b").item("two", 7) == "b 7 from two"
    assert Shop.item.key(Shop("a"), None, 7) == "{a}:item:0007"
    total = cache.cached(lambda *numbers: f"sum:{sorted(numbers)}")(lambda *numbers: sum(numbers))
    assert (total(2, 1), total.invalidate(1, 2)) == (3, 1)


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("k:{a}", "leaves out"),
        ("k:{a}:{b}:{c}", "not parameters"),
        ("k:{a}{b}", "between"),
        ("k:{a}%{b}", "between"),
    ],
)
def test_a_template_that_would_mix_up_calls_is_refused(cache, template, message):
    with pytest.raises(ValueError, match=message):
        cache.cached(template)(lambda a, b: None)


def test_a_wrong_call_is_refused_even_on_a_hit(cache):
    pair = cache.cached("k:{a}:{b}")(lambda a, b=2: a)
    assert pair(1) == 1
    for args, kwargs in [((), {}), ((1, 2, 3), {}), ((1,), {"a": 1}), ((1,), {"c": 2})]:
        with pytest.raises(TypeError):
            pair(*args, **kwargs)


def test_a_misspelt_tag_is_refused(cache):
    with pytest.raises(ValueError, match="not parameters"):
        cache.cached("k:{a}", tags="t:{b}")(lambda a: None)


def test_a_memory_address_is_not_a_key(cache):
    with pytest.raises(TypeError, match="attributes"):
        cache.cached("k:{a}")(lambda a: None)(object())


def test_an_async_function_needs_the_async_cache(cache):
    async def load():
        pass

    with pytest.raises(TypeError, match="AsyncCache"):
        cache.cached("k")(load)
