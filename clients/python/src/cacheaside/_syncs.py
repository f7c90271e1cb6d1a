"""Makes a writer wait until no near cache, in any process, can use a copy from before its write.

A lease after the write that is always so. SYNC only tells the writer that it may return sooner.
"""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any, NamedTuple

from redis import exceptions as errors
from redis.crc import key_slot

from ._connections import Connections
from ._outages import FAILURES
from ._runtime import Command, Event, Job, Runtime
from ._servers import Servers
from ._stats import Counters

SYNC, SYNCPURGE = "CACHEASIDE.SYNC", "CACHEASIDE.SYNCPURGE"

_LEASE = 0.5
_PAUSE = 0.01


class _Ask(NamedTuple):
    command: Command
    until: float


class Unsynced:
    """What one writer has yet to wait for. Each time counts from a reply, so waits overlap."""

    def __init__(self) -> None:
        self.waits: dict[str, _Ask] = {}
        """For each server that may let it go sooner. One WAIT covers all of a server's news."""
        self.until = 0.0
        """For those that will not."""
        self.refusal: Exception | None = None
        """A mistake in the set-up, which would make every write slow."""
        self.lost_primary = False

    def note(self, node: str | None, command: Command, reply: Any, latest: float = inf) -> None:
        """Takes in the reply to a SYNC that ran after the write. None is for an unknown server."""
        if reply == 0:
            return
        seconds = reply / 1000 if isinstance(reply, int) else _LEASE
        until = min(monotonic() + seconds, latest)
        # A whole lease is the answer of a server that is new to the slot, which only time mends.
        if node is None or seconds >= _LEASE:
            self.give_up(command, reply, until)
        else:
            earlier = self.waits[node].until if node in self.waits else 0.0
            self.waits[node] = _Ask((*command, b"WAIT"), max(until, earlier))

    def wait_out_lease(self) -> None:
        self.until = monotonic() + _LEASE

    def give_up(self, command: Command, reply: Any, until: float) -> None:
        self.until = max(self.until, until)
        if isinstance(reply, errors.NoPermissionError) or "unknown command" in str(reply):
            self.refusal = reply
        elif isinstance(reply, Exception) and command[0] is SYNCPURGE:
            self.lost_primary = True


class Syncs:
    def __init__(self, servers: Servers, runtime: Runtime, counters: Counters) -> None:
        self._servers = servers
        self._runtime = runtime
        self._counters = counters

    def after(self, writes: Iterable[Command]) -> list[Command]:
        """The commands that follow these writes to one server."""
        syncs: dict[int, Command] = {}
        for write in writes:
            slot = key_slot(write[1]) if self._servers.clustered else 0
            syncs.setdefault(slot, (SYNC, write[1]))
        return list(syncs.values())

    async def ask_through(
        self, send: Callable[[], Job[list[Any]]], syncs: list[Command], unsynced: Unsynced
    ) -> None:
        """For syncs that `send` gives to the client, which does not say who has answered."""

        def owners() -> list[str]:
            return [self._servers.node(sync[1] if sync[1:] else b"") for sync in syncs]

        before, until = owners(), monotonic() + _LEASE
        [replies] = await self._side_by_side([(send, until)])
        if isinstance(replies, Exception):
            replies = [replies] * len(syncs)
        for sync, reply, node, after in zip(syncs, replies, before, owners(), strict=True):
            unsynced.note(node if node == after else None, sync, reply, until)

    async def ask_primaries(self, unsynced: Unsynced) -> None:
        """After a purge that a whole cluster has confirmed."""
        primaries = self._servers.primaries()
        command, until = (SYNCPURGE, b"PRIMARIES", len(primaries)), monotonic() + _LEASE
        asks = dict.fromkeys(primaries, _Ask(command, until))
        for node, reply in (await self._ask_all(asks, blocking=False)).items():
            unsynced.note(node, command, reply, until)

    async def wait(self, unsynced: Unsynced) -> None:
        if not (unsynced.waits or unsynced.until):
            return
        self._counters.add("near_waits")
        for node, reply in (await self._ask_all(unsynced.waits, blocking=True)).items():
            wait = unsynced.waits[node]
            if isinstance(reply, errors.TimeoutError):
                # A frozen watcher's lease ends when the time is up, so silence is no failure.
                unsynced.until = max(unsynced.until, wait.until)
            elif reply != 0:
                unsynced.give_up(wait.command, reply, wait.until)
        if unsynced.lost_primary:
            await self._side_by_side([(self._servers.refresh, unsynced.until)])
        if (left := unsynced.until - monotonic()) > 0:
            await self._runtime.sleep(left)

    async def _ask_all(self, asks: dict[str, _Ask], blocking: bool) -> dict[str, Any]:
        """Each server's reply or error."""
        replies = await self._ask_if_ready(asks, blocking)
        # A connection may just have been stale.
        left = [
            n for n in asks if n not in replies or isinstance(replies[n], errors.ConnectionError)
        ]
        jobs = [
            (partial(self._ask, node, *asks[node], blocking), asks[node].until) for node in left
        ]
        return replies | dict(zip(left, await self._side_by_side(jobs), strict=True))

    async def _ask_if_ready(self, asks: dict[str, _Ask], blocking: bool) -> dict[str, Any]:
        """The usual case needs no thread: it sends to all, and then reads the replies."""
        taken: dict[str, tuple[Connections, Any]] = {}
        for node in asks:
            pool = self._servers.connections(node, blocking)
            if not (pool and (connection := pool.take_ready())):
                for pool, connection in taken.values():
                    pool.idle.append(connection)
                return {}
            taken[node] = pool, connection
        replies: dict[str, Any] = {}
        try:
            with suppress(*FAILURES):
                for node, (pool, connection) in taken.items():
                    await pool.send(connection, [asks[node].command])
                for node, (command, until) in asks.items():
                    pool, connection = taken.pop(node)
                    [replies[node]] = await pool.exchange(connection, [command], until, sent=True)
        finally:
            for pool, connection in taken.values():
                await pool.discard(connection)
        return replies

    async def _ask(self, node: str, command: Command, until: float, blocking: bool) -> Any:
        while True:
            reply: Any = errors.ConnectionError("no connection is free")
            # Readers can do without their connections, so one will do if the others are blocked.
            for kind in (blocking, not blocking):
                pool = self._servers.connections(node, kind)
                if pool and (connection := pool.take()):
                    [reply] = await pool.exchange(connection, [command], until)
                    break
            # The connection may just have been stale.
            if not isinstance(reply, errors.ConnectionError) or monotonic() + 2 * _PAUSE >= until:
                return reply
            await self._runtime.sleep(_PAUSE)

    async def _side_by_side(
        self, jobs: Sequence[tuple[Callable[[], Job[Any]], float]]
    ) -> list[Any]:
        """Each job's result or error. One that is not done by its time is left to end by itself.

        They run in the background, as nothing else limits the time of a name lookup, a connection
        and its handshake together.
        """
        results: list[Any] = [errors.TimeoutError("no answer within the near lease")] * len(jobs)
        events = [self._runtime.event() for _ in jobs]

        async def run(index: int, job: Callable[[], Job[Any]], done: Event) -> None:
            try:
                results[index] = await job()
            except Exception as error:
                results[index] = error
            done.set()

        for index, (job, _) in enumerate(jobs):
            await self._runtime.spawn_or_run(run(index, job, events[index]))
        for (_, until), done in zip(jobs, events, strict=True):
            await done.within(until - monotonic())
        return list(results)
