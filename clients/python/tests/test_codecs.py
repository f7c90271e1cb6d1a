import enum
import math
import pickle
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from functools import partial
from typing import Annotated, Any, NamedTuple, TypedDict
from uuid import UUID

import pytest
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
        (User, type("Admin", (User,), {})()),
    ],
    ids=str,
)
def test_a_value_that_would_change_is_refused(cache, standalone, kind, value):
    with pytest.raises(UnsupportedValue, match="annotate"):
        cache.get("a", returning(kind, value))
    assert peek(standalone, "a") == (b"miss", None)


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
