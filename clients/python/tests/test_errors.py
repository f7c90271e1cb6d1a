"""Which of a loader's errors start a back-off."""

import sqlite3
import urllib.error

import httpx
import pymysql
import pytest
import sqlalchemy.exc

from cacheaside import Cache, Unavailable
from servers import until
from support import Loader, start


def driver_error(name="OperationalError", **attributes):
    return type(name, (Exception,), attributes)("message")


def raised_while_handling(cause):
    error = LookupError()
    error.__context__ = cause
    return error


def sqlite_error():
    with pytest.raises(sqlite3.OperationalError) as caught:
        sqlite3.connect(":memory:").execute("SELECT * FROM nothing")
    return caught.value


@pytest.mark.parametrize(
    ("error", "backs_off"),
    [
        (TimeoutError(), True),
        (httpx.ConnectError("refused"), True),
        (httpx.ReadTimeout("slow"), True),
        (sqlalchemy.exc.TimeoutError(), True),
        (pymysql.OperationalError(2013, "lost"), True),
        (driver_error(sqlstate=None), True),
        (driver_error(sqlstate="57014"), True),
        (raised_while_handling(ConnectionResetError()), True),
        (ExceptionGroup("", [KeyError(), TimeoutError()]), True),
        (ZeroDivisionError("named in back_off_on"), True),
        (KeyError(), False),
        (StopIteration(), False),
        (FileNotFoundError(), False),
        (urllib.error.HTTPError("url", 404, "not found", {}, None), False),
        (sqlalchemy.exc.NoResultFound(), False),
        (pymysql.OperationalError(1213, "deadlock"), False),
        (driver_error(sqlstate="40001"), False),
        (driver_error(sqlstate="55P03"), False),
        (pymysql.OperationalError(1205, "NOWAIT"), False),
        (sqlite_error(), False),
    ],
    ids=repr,
)
def test_only_a_failing_source_backs_off(standalone, key, error, backs_off):
    with Cache(standalone.url, timeout=10, backoff=60, back_off_on=ArithmeticError) as cache:
        for expected in (type(error), Unavailable if backs_off else type(error)):
            with pytest.raises(expected):
                cache.get(key, Loader(error))


def test_an_error_that_the_caller_is_handling_is_no_cause(standalone, key):
    with Cache(standalone.url, timeout=10, backoff=60) as cache:
        try:
            raise TimeoutError
        except TimeoutError:
            for _ in range(2):
                with pytest.raises(KeyError):
                    cache.get(key, Loader(KeyError()))


@pytest.mark.parametrize("outage", [False, True])
def test_200_callers_each_get_their_own_not_found(flavour, own_server, outage):
    cache = flavour.connect(own_server, wait=50, backoff=60)
    if outage:
        own_server.stop()
    loader = Loader(lambda: {}["row"], gated=True)
    reads = [start(cache.get, "a", loader) for _ in range(200)]
    until(lambda: loader.calls)
    loader.open()
    errors = [read.exception() for read in reads]
    assert {type(error) for error in errors} == {KeyError}
    assert len(set(errors)) == 200
