"""Makes a writer wait until no near cache, in any process, can use a copy from before its write.

A lease after the write that is always so. SYNC only tells the writer that it may return sooner.
"""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from redis import exceptions as errors
from redis.crc import key_slot

from ._outages import FAILURES
from ._runtime import Command, Runtime
from ._servers import Servers
from ._stats import Counters

SYNC, SYNCPURGE = "CACHEASIDE.SYNC", "CACHEASIDE.SYNCPURGE"

_LEASE = 0.5
_PAUSE = 0.01


@dataclass(slots=True)
class _Wait:
    until: float = 0.0
    commands: list[Command] = field(default_factory=list)


class Unsynced:
    """What one writer has yet to wait for. Each time counts from a reply, so waits overlap."""

    def __init__(self) -> None:
        self.waits: dict[str, _Wait] = {}
        """For each server that may let it go sooner."""
        self.until = 0.0
        """For those that will not."""
        self.refusal: Exception | None = None
        """A mistake in the set-up, which would make every write slow."""
        self.lost_primary = False

    def note(self, node: str, command: Command, reply: Any) -> None:
        """Takes in the reply to a SYNC that ran after the write."""
        if reply == 0:
            return
        if isinstance(reply, int):
            self._ask_again(node, command, reply / 1000)
        elif isinstance(reply, errors.ConnectionError):
            # The connection may just have been stale.
            self._ask_again(node, command, _LEASE)
        else:
            self.wait_out_lease()
            self.failed(command, reply)

    def _ask_again(self, node: str, command: Command, seconds: float) -> None:
        wait = self.waits.setdefault(node, _Wait())
        wait.until = max(wait.until, monotonic() + seconds)
        wait.commands.append((*command, b"WAIT"))

    def wait_out_lease(self) -> None:
        self.until = monotonic() + _LEASE

    def failed(self, command: Command, error: Exception) -> None:
        if isinstance(error, errors.NoPermissionError) or "unknown command" in str(error):
            self.refusal = error
        elif command[0] is SYNCPURGE:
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

    async def ask_primaries(self, unsynced: Unsynced) -> None:
        """After a purge that a whole cluster has confirmed."""
        primaries = self._servers.primaries()
        command = (SYNCPURGE, b"PRIMARIES", len(primaries))
        until = monotonic() + _LEASE
        for node in primaries:
            [reply] = await self._ask(node, [command], until, blocking=False)
            if monotonic() >= until:
                unsynced.lost_primary = True
                return
            unsynced.note(node, command, reply)

    async def wait(self, unsynced: Unsynced) -> None:
        if unsynced.waits or unsynced.until:
            self._counters.add("near_waits")
        for node, wait in unsynced.waits.items():
            if not await self._is_confirmed(node, wait, unsynced):
                unsynced.until = max(unsynced.until, wait.until)
        if unsynced.lost_primary and self._servers.clustered:
            with suppress(*FAILURES):
                await self._servers.find_primaries()
        if (left := unsynced.until - monotonic()) > 0:
            await self._runtime.sleep(left)

    async def _is_confirmed(self, node: str, wait: _Wait, unsynced: Unsynced) -> bool:
        failure = None
        while monotonic() < wait.until:
            replies = await self._ask(node, wait.commands, wait.until, blocking=True)
            left = [pair for pair in zip(wait.commands, replies, strict=True) if pair[1] != 0]
            if not left:
                return True
            failure = next((pair for pair in left if isinstance(pair[1], Exception)), None)
            if failure and not isinstance(failure[1], errors.ConnectionError):
                break
            await self._runtime.sleep(min(_PAUSE, wait.until - monotonic()))
        # A frozen watcher's lease ends when the time is up, so silence until then is no failure.
        if failure and not isinstance(failure[1], errors.TimeoutError):
            unsynced.failed(*failure)
        return False

    async def _ask(
        self, node: str, commands: list[Command], until: float, blocking: bool
    ) -> list[Any]:
        # Readers can do without their connections, so one will do if the others are all blocked.
        for kind in (blocking, not blocking):
            pool = self._servers.connections(node, kind)
            if pool and (connection := pool.take()):
                return await pool.exchange(connection, commands, until)
        return [errors.ConnectionError("no connection is free")] * len(commands)
