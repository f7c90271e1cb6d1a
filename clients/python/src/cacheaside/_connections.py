"""Connections that one caller has to itself, for reads that may block or win a lease.

A lease is bound to the connection that won it, so that it ends if the process dies. But redis-py
closes a connection whose command is cancelled or times out. So one that carries a lease is pinned:
nothing else is sent on it until the lease has ended.
"""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from math import inf
from time import monotonic
from typing import Any

from redis import exceptions as errors

from ._outages import FAILURES
from ._runtime import Command, Runtime
from ._target import copied

_forks = 0


def _count_fork() -> None:
    global _forks
    _forks += 1


if hasattr(os, "register_at_fork"):
    # On both sides, as other threads run between the first hook and the fork itself.
    os.register_at_fork(before=_count_fork, after_in_parent=_count_fork)


class Connections:
    """Up to `size` of them, to one server. A caller that finds none free does without."""

    def __init__(self, model: Any, size: int, runtime: Runtime) -> None:
        self.size = size
        self._runtime = runtime
        self._closed: set[Any] = set()
        self._kind = model.connection_class
        self._settings = copied(model.connection_kwargs)
        # None stands for one that is yet to be made. A list's pop and append need no lock.
        self.idle: list[Any] = [None] * size
        self.made: list[Any] = []

    def take(self) -> Any:
        """None if all are in use. Hand it back by appending it to `idle`."""
        try:
            connection = self.idle.pop()
        except IndexError:
            return None
        if connection is None:
            self.made.append(connection := self._kind(**self._settings))
            self._closed.add(connection)
        return connection

    def take_ready(self) -> Any:
        """`take`, but only one that sends at once, with no connecting or health check first."""
        connection = self.take()
        if connection and (connection in self._closed or connection.health_check_interval):
            self.idle.append(connection)
            return None
        return connection

    def is_open(self, connection: Any) -> bool:
        return connection not in self._closed

    async def open(self, connection: Any) -> None:
        while connection in self._closed:
            # A child cannot find a socket that was still connecting, to let go of it.
            before = _forks
            await self._runtime.connect(connection)
            if before == _forks:
                self._closed.remove(connection)
            else:
                await self._runtime.disconnect(connection)

    async def send(self, connection: Any, commands: Sequence[Command]) -> None:
        if connection in self._closed:
            await self.open(connection)
        await self._runtime.send(connection, commands)

    async def exchange(
        self,
        connection: Any,
        commands: Sequence[Command],
        until: float = inf,
        patience: float = inf,
        sent: bool = False,
    ) -> list[Any]:
        """A reply or an error for each command. It hands the connection back.

        The replies are due by `until`, and each within `patience`. With neither, within the
        connection's time-out. `sent` is for a caller that has used `send` already.
        """
        runtime = self._runtime
        replies: list[Any] = []
        try:
            if not sent:
                await self.send(connection, commands)
            for _ in commands:
                try:
                    if (seconds := min(until - monotonic(), patience)) == inf:
                        reply = await runtime.resolve(
                            connection.read_response(disable_decoding=True)
                        )
                    elif (reply := await runtime.receive(connection, max(seconds, 0.001))) is None:
                        raise errors.TimeoutError("no answer in time")
                except errors.ResponseError as error:
                    reply = error
                replies.append(reply)
        except BaseException as error:
            await self.discard(connection)
            if not isinstance(error, FAILURES):
                raise
            return replies + [error] * (len(commands) - len(replies))
        self.idle.append(connection)
        return replies

    async def close(self, connection: Any) -> None:
        self._closed.add(connection)
        await self._runtime.disconnect(connection)

    async def discard(self, connection: Any) -> None:
        """Hands it back closed, which also ends any lease that it has won."""
        try:
            await self.close(connection)
        finally:
            self.idle.append(connection)


class Pin:
    """Keeps a connection out of use until all the tokens that came on it have ended."""

    def __init__(self, owner: Connections, connection: Any, tokens: Iterable[bytes]) -> None:
        self._owner = owner
        self._connection = connection
        self._tokens = set(tokens)

    def release(self, token: bytes) -> None:
        self._tokens.discard(token)
        if not self._tokens and self._connection:
            self._owner.idle.append(self._connection)
            self._connection = None


def disown(connections: Iterable[Any]) -> None:
    """In a forked child, lets go of the parent's sockets, which would keep its leases alive.

    redis-py would shut them down for the parent too. Their numbers stay taken, as the objects that
    own them will still close them.
    """
    with open(os.devnull) as nothing:
        for connection in connections:
            with suppress(AttributeError, OSError):
                writer = getattr(connection, "_writer", None)
                sock = writer.get_extra_info("socket") if writer else connection._sock
                os.dup2(nothing.fileno(), sock.fileno(), inheritable=False)
