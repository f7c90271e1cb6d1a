"""What the cache needs of Redis. A command that fails has its error in place of a reply."""

import math
from collections.abc import Callable, Iterable, Sequence
from time import monotonic
from typing import Any, NamedTuple, Protocol

from redis import exceptions as errors

from ._connections import Pin
from ._runtime import Command
from ._servers import Servers
from ._syncs import Unsynced

Answer = list[Any]
"""GET's five-part reply: status, value, token, version, age. A `Pin` may follow.

So may the two parts that let a hit be kept as a copy.
"""

Naming = Callable[[Servers, str, Sequence[bytes]], Command]
"""Gives the option that names a watcher, for a command that reads these keys from this server."""

HIT, STALE, MISS, WAIT, UNAVAILABLE = b"hit", b"stale", b"miss", b"wait", b"unavailable"
GET, MGET = "CACHEASIDE.GET", "CACHEASIDE.MGET"


class Lease(NamedTuple):
    key: bytes
    token: bytes | None = None
    """Without one, the key is loaded but not stored."""
    floor: int | None = None
    """The source is known to be at this version or later."""
    granted: float = math.inf
    pin: Pin | None = None

    @staticmethod
    def of(key: bytes, answer: Answer) -> "Lease":
        floor = None if answer[3] is None else int(answer[3])
        return Lease(key, answer[2], floor, monotonic(), *answer[5:])


class Link(Protocol):
    async def read(self, key: bytes, options: Command, near: Naming | None = None) -> Answer | None:
        """GET, or None in an outage."""

    async def read_many(
        self, keys: Sequence[bytes], options: Command, near: Naming | None = None
    ) -> dict[bytes, Any]:
        """MGET: an answer or an error for each key, so that no token is lost to another's error."""

    async def wait(self, key: bytes, options: Command, seconds: float) -> Answer | None:
        """GET with BLOCK. A wait for a load slot that is not over yet also answers `wait`."""

    async def send_all(self, commands: Sequence[Command], optional: bool = False) -> list[Any]:
        """Commands whose first argument is their key: one pipeline a server, side by side.

        `optional` ones, like reads, fail at once if their server has gone silent.
        """

    async def send_once(self, command: Command, replicated: bool) -> None:
        """See `Once.send`. Unlike the others, this raises its error."""

    async def primaries(self, afresh: bool) -> list[str]:
        """Raises if none can be found. Unless `afresh`, it looks only on signs of a change."""

    async def send_to(self, node: str, command: Command) -> Any:
        """A command with no key, which is not sent twice."""

    async def write(
        self, commands: Sequence[Command], unsynced: Unsynced | None, optional: bool = False
    ) -> list[Any]:
        """`send_all`, for commands that end copies. Call `sync` before the writer returns.

        A writer that will not wait gives no `unsynced`.
        """

    async def purge(
        self, command: Command, unsynced: Unsynced | None, optional: bool = False
    ) -> Any:
        """The same for a command with no key, to any primary that answers."""

    async def sync(self, unsynced: Unsynced) -> None:
        """Waits until no process can use a copy that those writes have ended."""

    async def end(self, leases: Iterable[Lease], name: str, options: Command = ()) -> None:
        """RELEASE or FAIL, even if the caller is cancelled."""

    def node(self, key: bytes) -> str: ...

    def is_down(self, key: bytes) -> bool: ...


class NoLink(Link):
    """For a cache that is switched off: every read misses, and an invalidation is confirmed."""

    async def read(self, key: bytes, options: Command, near: Naming | None = None) -> Answer:
        return [MISS, None, None, None, -1]

    async def read_many(
        self, keys: Sequence[bytes], options: Command, near: Naming | None = None
    ) -> dict[bytes, Any]:
        return {key: await self.read(key, options) for key in keys}

    async def wait(self, key: bytes, options: Command, seconds: float) -> Answer:
        return await self.read(key, options)

    async def send_all(self, commands: Sequence[Command], optional: bool = False) -> list[Any]:
        return [0] * len(commands)

    async def send_once(self, command: Command, replicated: bool) -> None:
        # Unlike an invalidation, this is the only copy of the application's data.
        raise errors.ConnectionError("the cache is switched off")

    async def primaries(self, afresh: bool) -> list[str]:
        return []

    async def send_to(self, node: str, command: Command) -> Any:
        return 0

    async def write(
        self, commands: Sequence[Command], unsynced: Unsynced | None, optional: bool = False
    ) -> list[Any]:
        return await self.send_all(commands)

    async def purge(
        self, command: Command, unsynced: Unsynced | None, optional: bool = False
    ) -> Any:
        return 0

    async def sync(self, unsynced: Unsynced) -> None:
        pass

    async def end(self, leases: Iterable[Lease], name: str, options: Command = ()) -> None:
        pass

    def node(self, key: bytes) -> str:
        return ""

    def is_down(self, key: bytes) -> bool:
        return True


def leases_in(answers: Iterable[tuple[bytes, Any]]) -> list[Lease]:
    return [Lease.of(key, answer) for key, answer in answers if has_token(answer)]


def unpin(leases: Iterable[Lease]) -> None:
    for lease in leases:
        if lease.pin and lease.token:
            lease.pin.release(lease.token)


def has_token(answer: Any) -> bool:
    return isinstance(answer, list) and answer[2] is not None
