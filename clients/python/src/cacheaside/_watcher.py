"""Polls one primary for news of this process's copies.

Writers everywhere wait for it, so it has a thread and a connection of its own, also for asyncio.
It does not outlive a failure: a later read starts another.
"""

import os
import socket
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol

from ._connections import Connections
from ._outages import FAILURES
from ._runtime import Command, Runtime
from ._sentinel import Sentinel
from ._servers import Servers
from ._store import Grant

_NEAR = "CACHEASIDE.NEAR"
_MAX_NAME = 128
PATIENCE = 1.0

# A lease runs out while the machine sleeps, which time.monotonic does not count on these.
clock: Callable[[], float]
if sys.platform == "linux":
    clock = partial(time.clock_gettime, time.CLOCK_BOOTTIME)
elif sys.platform == "darwin":
    clock = partial(time.clock_gettime, time.CLOCK_MONOTONIC)
else:
    clock = time.monotonic


class News(NamedTuple):
    everything: int
    keys: list[bytes]
    tags: list[bytes]
    prefixes: list[bytes]


class Replaced(Exception):
    """The server answers, but is no longer the primary."""


class Keeper(Protocol):
    """Has the copies."""

    def apply(self, grant: Grant, news: News, until: float) -> None: ...

    def end(self, watcher: "Watcher", error: Exception | None) -> None: ...

    def clean_up(self) -> None: ...


class Watcher:
    def __init__(self, keeper: Keeper, servers: Servers, node: str, model: Any) -> None:
        """`model` makes the client's connections to the node."""
        self.node = node
        self.grant = Grant()
        self.option: Command = ()
        """What names it in a read, once it is open."""
        self.pool: Connections | None = None
        self._keeper = keeper
        self._target = servers.target
        self._readers_sentinel = servers.sentinel
        self._model = model

    async def run(self, runtime: Runtime) -> None:
        pool = self.pool = Connections(self._model, 1, runtime)
        sentinel = failure = None
        try:
            # Hits on copies send no command, so nobody else would notice a switch.
            if self._target.sentinels and self._readers_sentinel:
                sentinel = Sentinel(self._target.sentinels, runtime, self._target.timeout)
                sentinel.start_from(self._readers_sentinel)
            await self._poll(pool, sentinel)
        except Exception as error:
            failure = error
        finally:
            self._keeper.end(self, failure)
        with suppress(*FAILURES):
            if self.option and (not failure or isinstance(failure, Replaced)):
                await _call(pool, b"CLOSE", self.option[1])
        self._keeper.clean_up()
        for connection in pool.made:
            await runtime.disconnect(connection)
        await runtime.drain()
        for client in sentinel.clients if sentinel else ():
            await runtime.close(client)

    async def _poll(self, pool: Connections, sentinel: Sentinel | None) -> None:
        name = await _call(pool, b"OPEN", b"NAME", _process_name())
        self.option = (b"NEAR", name)
        applied = 0
        while not self.grant.ended:
            if sentinel and "{}:{}".format(*await sentinel.primary()) != self.node:
                raise Replaced("Sentinel names another primary")
            sent = clock()
            lease, *news = await _call(pool, b"POLL", name, applied)
            self._keeper.apply(self.grant, News(*news), sent + lease / 1000)
            applied += 1


def _process_name() -> bytes:
    """For the server's log, should writers have to wait this process out."""
    pid = b"/%d" % os.getpid()
    return os.fsencode(socket.gethostname())[: _MAX_NAME - len(pid)] + pid


async def _call(pool: Connections, *arguments: Any) -> Any:
    [reply] = await pool.exchange(pool.take(), [(_NEAR, *arguments)], patience=PATIENCE)
    if isinstance(reply, Exception):
        raise reply
    return reply
