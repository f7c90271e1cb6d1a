import enum
import json
import math
import pickle
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, NamedTuple, Self, TypedDict
from uuid import UUID, uuid4
from zoneinfo import ZoneInfo

import pytest
from django.utils.safestring import mark_safe
from pydantic import BaseModel, Field, SecretStr, TypeAdapter

from cacheaside import Cache, Codec, Loaded, UnsupportedValue
from support import never, peek


class Colour(enum.Enum):
    RED = "red"


@dataclass
class Order:
    total: Decimal
    placed: datetime
    lines: dict[int, int] = field(default_factory=dict)
    receipt: bytes = b"\xff"


class User(BaseModel):
    admin: bool = Field(False, alias="isAdmin")
    name: str = Field("", validation_alias="in", serialization_alias="out")


class Point(NamedTuple):
    x: int


class Row(TypedDict):
    name: str


class Bare:
    pass


class Team(BaseModel):
    id: UUID = Field(default_factory=uuid4)
    users: list[User] = []


class Shelf:
    @dataclass
    class Book:
        n: int

    @staticmethod
    def first() -> "Book":
        return Shelf.Book(1)


BERLIN = ZoneInfo("Europe/Berlin")
ORDER = Order(Decimal("9.90"), datetime(2027, 1, 4, 1, 2, 3, 4, UTC), {1: 990})


@pytest.fixture
def cache(standalone):
    standalone.admin.flushall()
    with Cache(standalone.url, timeout=10) as cache:
        yield cache


def returning(kind, value):
    def load():
        return value

    load.__annotations__["return"] = kind
    return load


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (dict[int, int], {1: 990}),
        (Order, ORDER),
        ("list[Order] | None", [ORDER]),
        (User, User(isAdmin=True, **{"in": "Ada"})),
        (Decimal, Decimal("0.10")),
        (tuple[date, timedelta, UUID], (date.max, timedelta(1, 2, 3), UUID(int=7))),
        (set[Colour], {Colour.RED}),
        (Point, Point(1)),
        (Row, {"name": "Ada"}),
        (bytes, b"\xff\0"),
        (float, math.inf),
        (int, 2**70),
        (Annotated[int, []], 1),
        (int, "5"),
        (datetime, datetime(2027, 1, 1, tzinfo=UTC)),
        (datetime, datetime(2027, 1, 1, tzinfo=ZoneInfo("UTC"))),
        (Order, Order(0, ORDER.placed)),
        (dict[str, str], {"id": 1, "name": None}),
        ("NeverImported", [1]),
        (Any, {"a": [1.0, True, None]}),
    ],
    ids=str,
)
def test_a_value_comes_back_as_its_annotation_says(cache, kind, value):
    decorated = cache.cached("decorated")(returning(kind, value))
    reads = [decorated(), decorated()]
    reads += [cache.get("plain", partial(returning(kind, each))) for each in (value, None)]
    assert [(type(read), read) for read in reads] == [(type(value), value)] * 4


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Any, {1: 990}),
        (Any, [(1, 2)]),
        (Any, ORDER),
        (dict, {"total": Decimal(1)}),
        (list[int], (1, 2)),
        (SecretStr, SecretStr("secret")),
        (Bare, Bare()),
        (datetime, datetime(2027, 10, 30, 2, 30, tzinfo=BERLIN)),
        (datetime, datetime(2027, 10, 31, 2, 30, tzinfo=BERLIN)),
        (Order, Order(Decimal(1), datetime(2027, 1, 1, tzinfo=BERLIN))),
        (str, mark_safe("<b>")),
        (set[str], {mark_safe("<b>")}),
        (Any, {mark_safe("<b>"): 1}),
        (dict[str, int], defaultdict(int, a=1)),
        (defaultdict[str, int], defaultdict(lambda: 5)),
        (list[float], [Decimal("1.5")]),
        (User, type("Admin", (User,), {})()),
    ],
    ids=str,
)
def test_a_value_that_would_change_is_refused(cache, standalone, kind, value):
    with pytest.raises(UnsupportedValue, match="annotate"):
        cache.get("a", returning(kind, value))
    assert peek(standalone, "a") == (b"miss", None)


def test_a_refusal_says_what_would_be_lost(cache):
    with pytest.raises(UnsupportedValue, match="Europe/Berlin, so convert it to UTC"):
        cache.get("a", returning(list[datetime], [datetime.now(BERLIN)]))
    with pytest.raises(UnsupportedValue, match="SecretStr is written out only by a codec"):
        cache.get("a", returning(SecretStr, SecretStr("secret")))


def test_a_model_remembers_which_fields_were_set(cache, standalone):
    team = Team(users=[User(), User(isAdmin=False)])
    for _ in range(2):
        [copy] = cache.get("a", returning(list[Team], [team]))
        assert copy == team
        assert copy.model_dump(exclude_unset=True) == {"users": [{}, {"admin": False}]}
    assert json.loads(peek(standalone, "a")[1])[0]["id"] == str(team.id)


def test_a_method_may_return_self_or_a_nested_class(cache):
    @dataclass
    class Shape:
        @dataclass
        class Corner:
            n: int

        @classmethod
        @cache.cached("all:{cls.__name__}")
        def all(cls) -> list[Self] | None:
            return [cls()]

        @cache.cached("corners", ignore=["self"])
        def list(self) -> "list[Corner]":
            return [self.Corner(1)]

        def copy(self) -> "Self":
            return self

    class Square(Shape):
        pass

    for _ in range(2):
        assert [Shape.all(), Square.all()] == [[Shape()], [Square()]]
        assert Square().list() == [Shape.Corner(1)]
        assert cache.get("copy", Square().copy) == Square()
        assert cache.get("first", Shelf.first) == Shelf.Book(1)


def test_a_codec_of_the_applications_own_is_held_to_the_same(cache):
    adapter = TypeAdapter(User)
    with pytest.raises(UnsupportedValue):
        codec = Codec(adapter.dump_json, adapter.validate_json)
        cache.get("a", lambda: User(isAdmin=True), codec=codec)
    # These have no equal, not even in themselves.
    copy = cache.get("a", lambda: [Bare(), math.nan], codec=Codec(pickle.dumps, pickle.loads))
    assert isinstance(copy[0], Bare) and math.isnan(copy[1])


def test_batches_and_writes_share_a_functions_entries(cache):
    @cache.cached("order:{number}")
    def order(number: "NeverImported") -> Loaded[Order] | None:  # noqa: F821
        return Loaded(ORDER)

    def orders(ids) -> dict[int, Loaded[Order]]:
        return {n: Loaded(ORDER) for n in ids}

    assert order(1) == ORDER
    assert cache.get_many([1, 2], orders, key="order:{}".format) == {1: ORDER, 2: ORDER}
    with cache.writing() as write:
        write.set(order.key(3), ORDER, version=1)
    assert cache.get_many([1, 2, 3], never, key=order.key) == dict.fromkeys([1, 2, 3], ORDER)
    assert cache.get("order:3", never, codec=Codec.of(Order)) == ORDER


@pytest.mark.parametrize("again", [False, True])
def test_a_local_class_is_found_by_its_name(cache, again):
    @dataclass
    class Local:
        n: int

    def load() -> "Local":
        return Local(1)

    assert cache.get("a", load) == cache.get("a", load) == Local(1)


def test_an_entry_from_before_a_change_of_type_is_loaded_again(cache, caplog):
    cache.get("a", lambda: {"total": "1"})
    assert cache.get("a", returning(Order, ORDER)) == ORDER
    assert cache.get("a", never, codec=Codec.of(Order)) == ORDER
    assert cache.stats.decode_errors == 1
    assert "does not decode" in caplog.text
