import enum
import functools
import inspect
import pickle
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from uuid import UUID

import pydantic
import pytest

from cacheaside import AsyncCache, Cache, Loaded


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


key_of = Cache().cached("k:{a}")(lambda a: None).key
Size = enum.IntEnum("Size", ["SMALL"])
Colour = enum.Enum("Colour", {"RED": "red"})
Name = enum.Enum("Name", {"ADA": "ada"}, type=str)


def test_ids_are_spelt_as_other_clients_spell_them():
    arguments = [5, -5, "a b", "a:b%", "键", UUID(int=1), Size.SMALL, Name.ADA]
    expected = ["5", "-5", "a b", "a%3Ab%25", "键", str(UUID(int=1)), "1", "ada"]
    assert [key_of(each) for each in arguments] == [f"k:{each}" for each in expected]


def test_different_arguments_have_different_keys():
    arguments = [None, True, 1.0, Decimal(1), b"1", Colour.RED, date.min, datetime.min]
    arguments += [datetime.min.replace(tzinfo=UTC), timedelta(1), [], (), set(), {}, [1], ["1"]]
    arguments += [[1, 2], ["1,2"], [[1], 2], {1: 2}, {"1": 2}, [None], Decimal(10**40 + 1)]
    arguments += [Decimal(10**40)]
    texts = {str(each) for each in arguments} | {key_of(each)[2:] for each in arguments}
    arguments += list(texts)
    assert len({key_of(each) for each in arguments}) == len(arguments)


def test_equal_arguments_have_the_same_key():
    assert key_of({"a": 1, "b": [{2: 0, 3: 0}]}) == key_of({"b": [{3: 0, 2: 0}], "a": 1})
    assert key_of({0, 8, "a"}) == key_of(frozenset(["a", 8, 0]))
    assert key_of(Decimal("1.50")) == key_of(Decimal("1.5"))
    search = Cache().cached("s:{words}:{filters}")(lambda *words, **filters: None)
    assert search.key("a", x=1, y=2) == search.key("a", y=2, x=1) != search.key("a", x=2, y=1)


def logged(function):
    return functools.wraps(function)(lambda *args: function(*args))


methods = Cache()


class Repository(pydantic.BaseModel):
    tenant: str = "a"

    @methods.cached("orders:{self.tenant}:{user}:{page}")
    def orders(self, user: int, page: int = 1) -> list[int]:
        return [user, page]

    @logged
    @methods.cached("wrapped:{user}:{page}", ignore=["self"])
    def wrapped(self, user, page=1):
        pass

    @staticmethod
    @methods.cached("static:{user}")
    def static(user):
        return user

    @AsyncCache().cached("async:{user}", ignore=["self"])
    async def later(self, user):
        pass


def test_a_method_is_bound_for_its_key_and_its_invalidation_too(standalone):
    methods.configure(standalone.url, timeout=10)
    with methods:
        repo = Repository()
        assert repo.orders(5, 2) == Repository.orders(repo, 5, 2) == [5, 2]
        assert repo.orders.key(5, 2) == Repository.orders.key(repo, 5, 2) == "orders:a:5:2"
        assert repo.orders.invalidate(5, 2) == 1
        assert (repo.static(5), repo.static.key(5)) == (5, "static:5")
        assert pickle.loads(pickle.dumps(repo.orders))(5) == [5, 1]
    assert list(inspect.signature(repo.orders).parameters) == ["user", "page"]
    assert inspect.iscoroutinefunction(repo.later)
    for unbound in (repo.wrapped, Repository.orders):
        with pytest.raises(TypeError, match="not bound"):
            unbound.invalidate(5, 2)


def test_a_separator_outside_ascii_is_not_taken_for_an_escape():
    pair = Cache().cached("{a}\u2502{b}")(lambda a, b: None)
    assert pair.key("\u2502", "b") != pair.key("%02", "b")


@pytest.mark.parametrize("template", ["k:{b}:{a}", "{{{a}}}.{b}", "{a}-{b}", "{a}1{b}", "{a}é{b}x"])
def test_a_key_is_the_same_whether_arguments_are_named_or_not(template):
    function = Cache().cached(template)(lambda a, b: None)
    values = [1, -1, True, "1", "x", "é", "", "a:b", "%", "}", "a.b", None]
    for a in values:
        for b in values:
            assert function.key(a, b) == function.key(a=a, b=b)
