"""Django on MariaDB, with ATOMIC_REQUESTS and no set-up for the cache."""

import asyncio
import threading
from contextlib import nullcontext, suppress

import pymysql
import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.conf import settings
from django.db import OperationalError, connection, models, transaction
from django.http import Http404, JsonResponse, QueryDict
from django.test import AsyncClient, Client
from django.urls import path

import django_settings  # noqa: F401
from cacheaside import AsyncCache, Cache, InvalidationError, Loaded, Unavailable, UnsupportedValue
from servers import until
from support import ABORT, blocked, calls, from_copies, let_time_pass, peek, start

cache, async_cache = Cache(), AsyncCache()
loads = []
actions = []


class Item(models.Model):
    price = models.IntegerField()

    class Meta:
        app_label = "shop"

    def __str__(self):
        return "an item"


@cache.cached("price:{number}")
def price(number: int) -> int:
    loads.append(number)
    try:
        return Item.objects.get(pk=number).price
    except Item.DoesNotExist:
        raise Http404 from None


@async_cache.cached("price:{number}")
async def async_price(number: int) -> int:
    loads.append(number)
    return (await Item.objects.aget(pk=number)).price


def view(request):
    return JsonResponse(actions[-1](), safe=False)


@transaction.non_atomic_requests
async def async_view(request):
    return JsonResponse(await actions[-1](), safe=False)


urlpatterns = [path("sync", view), path("async", async_view)]


def request(action, url="/sync"):
    actions.append(action)
    return Client(raise_request_exception=False).get(url)


def set_price(value, number=1):
    Item.objects.filter(pk=number).update(price=value)


def elsewhere(function):
    def run():
        try:
            return function()
        finally:
            connection.close()

    return start(run)


@pytest.fixture(scope="module", autouse=True)
def database(mariadb):
    connection.settings_dict.update(
        NAME="shop", USER="shop", PASSWORD=mariadb.password, PORT=mariadb.port
    )
    with connection.schema_editor() as editor:
        editor.create_model(Item)
    yield
    connection.close()


@pytest.fixture(autouse=True)
def server(database, own_server):
    for each in (cache, async_cache):
        each.configure(own_server.url, timeout=10)
    Item.objects.all().delete()
    Item.objects.bulk_create([Item(pk=1, price=100), Item(pk=2, price=200)])
    loads.clear()
    let_time_pass()
    yield own_server
    cache.close()
    asyncio.run(async_cache.aclose())


def test_a_missing_row_is_a_404_every_time_until_it_is_made():
    assert [request(lambda: price(9)).status_code for _ in range(4)] == [404] * 4
    Item.objects.create(pk=9, price=900)
    assert request(lambda: price(9)).json() == 900


@pytest.mark.parametrize("has_read", [False, True])
def test_a_request_stores_what_it_loads_at_its_first_miss(has_read):
    def action():
        if has_read:
            Item.objects.count()
        return [price(1) for _ in range(100)]

    assert request(action).json() == request(action).json() == [100] * 100
    assert loads == [1]


def test_a_request_takes_copies_until_it_changes_their_rows():
    def near():
        return cache.get("price:1", lambda: Item.objects.get(pk=1).price, near=True)

    def action():
        Item.objects.count()
        before = from_copies(cache, near)
        set_price(120)
        price.invalidate(1)
        return before, near()

    assert request(action).json() == [100, 120]
    assert request(near).json() == 120


def test_requests_that_have_read_nothing_share_one_load(server):
    gate = threading.Event()

    def action():
        return cache.get("slow", lambda: gate.wait(30) and price(1))

    requests = [elsewhere(lambda: request(action).json()) for _ in range(20)]
    until(lambda: calls(server, "get") > 20 and blocked(server))
    gate.set()
    assert [each.result() for each in requests] == [100] * 20
    assert loads == [1]


@pytest.mark.parametrize("how", ["writing", "invalidate", "invalidate first", "soft", "purge"])
def test_an_invalidation_follows_the_real_commit(server, how):
    def action():
        price(1)
        if how == "invalidate first":
            price.invalidate(1)
        with transaction.atomic(), cache.writing(*[price.key(1)] * (how == "writing")):
            set_price(120)
        if how == "purge":
            cache.purge(prefixes="price:")
        elif how in ("invalidate", "soft"):
            assert cache.invalidate(price.key(1), soft=how == "soft") == 0
        return [elsewhere(lambda: price(1)).result(), price(1)]

    assert request(action).json() == [100, 120]
    assert price(1) == 120
    assert peek(server, "price:1") == (b"hit", b"120")


def test_commit_hooks_find_the_cache_up_to_date():
    seen = []

    def action():
        transaction.on_commit(lambda: seen.append(elsewhere(lambda: price(1)).result()))
        set_price(120)
        cache.purge(prefixes="price:")
        elsewhere(lambda: price(1)).result()

    request(action)
    assert seen == [120]


@pytest.mark.parametrize("invalidates", [False, True])
def test_a_rolled_back_value_is_never_cached(server, invalidates):
    def action():
        set_price(999)
        if invalidates:
            with cache.writing(price.key(1)) as write:
                write.set(price.key(1), 999, version=8)
        seen.append([price(1), elsewhere(lambda: peek(server, "price:1")[0]).result()])
        raise RuntimeError("rolled back")

    seen = []
    assert request(action).status_code == 500
    assert seen == [[999, b"miss"]]
    assert cache.get("price:1", lambda: Loaded(100, version=7)) == 100
    assert peek(server, "price:1") == (b"hit", b"100")


def test_a_loader_that_writes_is_stored_with_the_commit_and_keeps_nobody_waiting(server):
    def load():
        loads.append(5)
        return Item.objects.get_or_create(pk=5, defaults={"price": 500})[0].price

    def action():
        values = [cache.get("made", load) for _ in range(3)]
        assert peek(server, "made")[0] == b"miss"
        assert server.admin.execute_command("CACHEASIDE.LEASES") == []
        return values

    assert request(action).json() == [500] * 3
    assert loads == [5]
    assert peek(server, "made") == (b"hit", b"500")


def test_a_savepoint_that_is_rolled_back_takes_only_its_own_values_with_it(server):
    def action():
        set_price(220, number=2)
        price(2)
        with suppress(RuntimeError), transaction.atomic():
            set_price(999)
            assert price(1) == 999
            with cache.writing("other") as write:
                write.set("other", 999, version=8)
            raise RuntimeError
        return peek(server, "price:1")[0].decode()

    assert request(action).json() == "miss"
    assert peek(server, "price:2") == (b"hit", b"220")
    assert price(1) == cache.get("other", lambda: Loaded(100, version=7)) == 100


def test_a_transaction_sees_its_own_write_after_it_has_loaded_the_key():
    with transaction.atomic():
        set_price(110)
        assert price(1) == 110
        with cache.writing(price.key(1)):
            set_price(120)
            assert price(1) == 120
            set_price(130)
            assert price(1) == 130
        assert price(1) == 130
    assert price(1) == 130


@pytest.mark.parametrize("batch", [False, True])
def test_a_transaction_drops_its_own_copy_when_another_changes_the_key(batch):
    def read():
        if batch:
            return cache.get_many([1], lambda _: {1: price.__wrapped__(1)}, key=price.key)[1]
        return price(1)

    with transaction.atomic():
        set_price(220, number=2)
        assert read() == read() == 100
        elsewhere(lambda: [set_price(120), price.invalidate(1)]).result()
        assert read() == read() == 120
        assert loads == [1, 1]
    assert price(1) == 120


def test_a_row_from_an_old_snapshot_is_not_cached():
    def write():
        set_price(120)
        price.invalidate(1)

    connection.cursor().execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
    with transaction.atomic():
        Item.objects.count()
        elsewhere(write).result()
        assert price(1) == 100
        assert cache.get_many([1], lambda _: {1: Item.objects.get(pk=1).price}, key=price.key)
    assert price(1) == 120


def test_a_transaction_that_is_managed_by_hand_is_followed(server):
    transaction.set_autocommit(False)
    try:
        for end, expected in (transaction.rollback, None), (transaction.commit, b"120"):
            set_price(120)
            assert price(1) == 120
            end()
            assert peek(server, "price:1")[1] == expected
    finally:
        transaction.set_autocommit(True)


def test_an_unconfirmed_invalidation_is_raised_after_the_commit(server):
    server.stop()
    with pytest.raises(InvalidationError), transaction.atomic():
        set_price(120)
        price.invalidate(1)
    assert elsewhere(lambda: price(1)).result() == 120
    assert connection.get_autocommit()


def test_an_async_view_works_on_a_new_loop_for_each_request(server):
    before = server.admin.info("clients")["connected_clients"]
    assert [request(lambda: async_price(1), "/async").json() for _ in range(5)] == [100] * 5
    assert loads == [1]
    assert async_cache.stats.redis_errors == 0
    until(lambda: server.admin.info("clients")["connected_clients"] == before)


def test_views_under_asgi(server):
    @sync_to_async
    @transaction.atomic
    def write():
        set_price(120)
        price.invalidate(1)

    async def action():
        before = await asyncio.gather(*(async_price(1) for _ in range(10)))
        await write()
        return [*set(before), await async_price(1)]

    def failing():
        set_price(999, number=2)
        price(2)
        raise Http404

    async def main():
        actions.append(action)
        assert (await AsyncClient().get("/async")).json() == [100, 120]
        actions.append(failing)
        assert (await AsyncClient().get("/sync")).status_code == 404

    asyncio.run(main())
    assert loads == [1, 1, 2]
    assert price(2) == 200


@pytest.mark.parametrize("commits", [False, True])
def test_async_code_inside_a_transaction_belongs_to_it(server, commits):
    async def inside():
        await async_price.invalidate(2)
        return await async_price(1)

    with transaction.atomic():
        set_price(120)
        assert async_to_sync(inside)() == 120
        transaction.set_rollback(not commits)
    assert peek(server, "price:1")[1] == (b"120" if commits else None)
    assert price(2) == 200
    assert peek(server, "price:2") == (b"hit", b"200")


def test_a_wrong_query_is_no_failure_of_the_source_but_a_time_out_is():
    def run(sql):
        return cache.get("query", lambda: connection.cursor().execute(sql), backoff=60)

    for _ in range(2):
        with pytest.raises(OperationalError, match="Unknown column"):
            run("SELECT nothing FROM shop_item")
    with pytest.raises(OperationalError, match="max_statement_time"):
        run("SET STATEMENT max_statement_time=0.01 FOR SELECT price FROM shop_item WHERE SLEEP(5)")
    with pytest.raises(Unavailable):
        run("SELECT 1")


def test_rows_are_neither_keys_nor_values():
    by_row = cache.cached("row:{row}")(lambda row: row)
    for argument in (Item(pk=1), QueryDict("a=1&a=2")):
        with pytest.raises(TypeError, match=r"\{row\.id\}"):
            by_row(argument)

    @cache.cached("row:{row.pk}")
    def same(row: Item) -> Item:
        return row

    with pytest.raises(UnsupportedValue):
        same(Item(pk=1))


@pytest.mark.parametrize("savepoint", [False, True])
def test_a_rollback_inside_a_writing_block_writes_nothing_through(server, savepoint):
    with transaction.atomic() if savepoint else nullcontext(), cache.writing("a", "b") as write:
        with transaction.atomic():
            set_price(999)
            write.set("a", 999, version=8)
            write.set("b", 999, version=8)
            transaction.set_rollback(True)
        with transaction.atomic():
            set_price(120)
            write.set("b", 120, version=8)
    assert cache.get("a", lambda: Loaded(100, version=7)) == 100
    assert peek(server, "b") == (b"hit", b"120")


def test_a_commit_vouches_for_nothing_once_the_database_has_rolled_back(server):
    with transaction.atomic():
        set_price(999)
        assert price(1) == 999
        with suppress(OperationalError):
            connection.cursor().execute(ABORT)
    assert price(1) == 100


def test_an_error_that_a_savepoint_took_back_costs_no_value(server):
    with transaction.atomic():
        set_price(120)
        price(1)
        with suppress(OperationalError), transaction.atomic():
            connection.cursor().execute("SELECT nothing")
    assert peek(server, "price:1") == (b"hit", b"120")


def test_a_key_stays_held_after_a_commit_that_got_no_answer(server, monkeypatch):
    def lost():
        raise OperationalError(2013, "Lost connection")

    monkeypatch.setattr(connection, "_commit", lost)
    with pytest.raises(OperationalError), transaction.atomic():
        set_price(120)
        price.invalidate(1)
    assert price(1) == 100
    assert peek(server, "price:1")[0] == b"miss"


@pytest.mark.parametrize("debug", [False, True])
def test_a_write_by_a_method_of_the_drivers_own_is_not_cached(monkeypatch, debug):
    monkeypatch.setattr(pymysql.cursors.Cursor, "copy", pymysql.cursors.Cursor.execute, False)
    monkeypatch.setattr(settings, "DEBUG", debug)
    sql = "UPDATE shop_item SET price = 999"
    with transaction.atomic(), connection.cursor() as cursor:
        if debug:
            # As PostgreSQL's backend does.
            with cursor.debug_sql(sql):
                cursor.cursor.copy(sql)
        else:
            cursor.copy(sql)
        assert price(1) == 999
        transaction.set_rollback(True)
    assert price(1) == 100
