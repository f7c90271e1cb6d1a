"""Lets one blocking test drive both `Cache` and `AsyncCache`."""

import asyncio
import functools
import subprocess
import sys
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

import redis
import redis.asyncio

from cacheaside import AsyncCache, Cache
from servers import HOST, until

# Ends as a deadlock does: with an error, and the transaction rolled back by the database.
ABORT = "BEGIN NOT ATOMIC ROLLBACK; SIGNAL SQLSTATE '40001' SET MYSQL_ERRNO = 1213; END"

_task_name = ContextVar("task_name", default="")


def in_background():
    """For a loader: whether the cache runs it on a thread or task of its own."""
    return "cacheaside" in (threading.current_thread().name, _task_name.get())


class Threads(ExitStack):
    module = redis

    def function(self, function):
        """A blocking function, in the form in which this kind of cache takes it."""
        return function

    def client(self, server, **settings):
        kind = self.module.RedisCluster if server.clustered else self.module.Redis
        return kind(host=HOST, port=server.port, **settings)

    def wrap(self, client, **options):
        options = {"timeout": 10, **options}
        self.callback(client.close)
        return self.enter_context(Cache(client, **options))

    def connect(self, server, **options):
        options = {"timeout": 10, "cluster": server.clustered, **options}
        return self.enter_context(Cache.from_url(server.url, **options))


class Asyncio(Threads):
    module = redis.asyncio

    def __init__(self):
        super().__init__()
        self._loop = asyncio.new_event_loop()
        self._loop.set_default_executor(ThreadPoolExecutor(256))
        thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        thread.start()
        self.callback(self._loop.close)
        self.callback(thread.join)
        self.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self.callback(lambda: self.run(self._loop.shutdown_asyncgens()))

    def run(self, job):
        return asyncio.run_coroutine_threadsafe(job, self._loop).result()

    def function(self, function):
        return functools.partial(asyncio.to_thread, function)

    def wrap(self, client, **options):
        options = {"timeout": 10, **options}
        self.callback(lambda: self.run(client.aclose()))
        return self._bridge(AsyncCache(client, **options))

    def connect(self, server, **options):
        options = {"timeout": 10, "cluster": server.clustered, **options}
        return self._bridge(AsyncCache.from_url(server.url, **options))

    def _bridge(self, cache):
        self.callback(lambda: self.run(cache.aclose()))
        return Bridge(cache, self.run)


class Bridge:
    """An `AsyncCache` on another thread's loop, with the interface of a `Cache`.

    Its buffers, workers and keepers get one too.
    """

    def __init__(self, cache, run):
        self._cache, self._run = cache, run

    @property
    def stats(self):
        return self._cache.stats

    def __getattr__(self, name):
        method = getattr(self._cache, "aclose" if name == "close" else name)
        if name in ("buffer", "worker"):
            return lambda *args, **options: Bridge(method(*args, **options), self._run)
        if name == "keep_filter":
            return lambda *args, **options: Bridge(self._run(method(*args, **options)), self._run)
        if name not in ("get", "get_entry", "get_many", "preload"):
            return lambda *args, **options: self._run(method(*args, **options))

        def read(what, loader, **options):
            @functools.wraps(loader, ["__annotations__"], [])
            async def load(*args):
                _task_name.set(asyncio.current_task().get_name())
                return await asyncio.to_thread(loader, *args)

            return self._run(method(what, load, **options))

        return read

    @contextmanager
    def writing(self, *keys, **options):
        manager = self._cache.writing(*keys, **options)
        write = self._run(manager.__aenter__())
        try:
            yield write
        except BaseException:
            if not self._run(manager.__aexit__(*sys.exc_info())):
                raise
        else:
            self._run(manager.__aexit__(None, None, None))


class Loader:
    """Counts its calls. A gated one does not return until the test opens it."""

    def __init__(self, result, gated=False):
        self.result = result
        self.calls = []
        self._gate = threading.Event()
        if not gated:
            self.open()

    def open(self):
        self._gate.set()

    def started(self):
        until(lambda: self.calls)

    def __call__(self, *args):
        result = self.result
        self.calls.append(args)
        assert self._gate.wait(30)
        if isinstance(result, BaseException):
            raise result
        return result(*args) if callable(result) else result


def never(*args):
    raise AssertionError(f"the source was asked for {args}")


def start(function, *args, **options):
    future = Future()

    def work():
        try:
            future.set_result(function(*args, **options))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


def loading(cache, key, result, **options):
    """Starts a read, and returns once it is inside its loader."""
    loader = Loader(result, gated=True)
    future = start(cache.get, key, loader, **options)
    loader.started()
    return loader, future


def let_time_pass():
    """A backdated load is fenced by a server's start, and a slow reply backdates it further."""
    time.sleep(0.15)


def peek(server, key):
    return tuple(server.admin.execute_command("CACHEASIDE.PEEK", key)[:2])


def copied(cache, key, value, **options):
    """Reads until a copy answers. On a loaded machine a lease can lapse at any moment."""
    read = functools.partial(cache.get_entry, key, lambda: value, near=True, **options)
    return from_copies(cache, read)


def from_copies(cache, read, count=1):
    """Repeats a read until that many copies answer it, and returns what it gave then."""

    def attempt():
        before = cache.stats.near_hits
        result = read()
        return [result] if cache.stats.near_hits == before + count else None

    return until(attempt)[0]


def near_info(server, field):
    return sum(node.admin.info("cacheaside")[f"cacheaside_near_{field}"] for node in server.nodes)


class FrozenWatcher:
    """Stands for a process that holds a copy, and then stops polling."""

    def __init__(self, server, key):
        call = (server.owner(key) if server.clustered else server).admin.execute_command
        name = call("CACHEASIDE.NEAR", "OPEN")
        store = "CACHEASIDE.SET", key, '"old"', "FORCE", "TAG", "frozen"
        until(lambda: call(*store) and len(call("CACHEASIDE.GET", key, "NEAR", name)) == 7)
        sent = time.monotonic()
        self.until = sent + call("CACHEASIDE.NEAR", "POLL", name, 0)[0] / 1000

    @property
    def may_use_its_copy(self):
        return time.monotonic() < self.until


@contextmanager
def python(program, *arguments):
    command = [sys.executable, "-c", program, *arguments]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, **pipes) as process:
        try:
            yield process
        finally:
            process.kill()


def filters(server):
    """The filters and the builds."""
    return server.admin.execute_command("CACHEASIDE.FILTER", "LIST")


def answering(server, prefix):
    """The id of the prefix's filter, if it answers for all of this server's slots."""
    for fields in filters(server):
        each = dict(zip(fields[::2], fields[1::2], strict=True))
        if (each[b"prefix"].decode(), each[b"state"]) == (prefix, b"answering"):
            return None if each[b"slots_missed"] else each[b"id"]


def drained(server, key):
    """Empties a buffer, and answers what its rows come to."""
    call, totals = server.admin.execute_command, {}
    while batch := call("CACHEASIDE.BUFCLAIM", key):
        for id, kind, value in (map(bytes.decode, row) for row in batch[1]):
            totals[id] = totals.get(id, 0) + int(value) if kind == "add" else value
        call("CACHEASIDE.BUFSAVED", key, batch[0])
    return totals


def blocked(server):
    return sum(node.admin.info("clients")["blocked_clients"] for node in server.nodes)


def calls(server, command):
    name = f"cmdstat_cacheaside.{command}"
    stats = [item for node in server.nodes for item in node.admin.info("commandstats").items()]
    return sum(stat["calls"] for key, stat in stats if key.lower() == name)
