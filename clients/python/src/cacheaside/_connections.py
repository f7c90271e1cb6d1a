"""Connections that one caller has to itself, for reads that may block or win a lease.

A lease is bound to the connection that won it, so that it ends if the process dies. But redis-py
closes a connection whose command is cancelled or times out. So one that carries a lease is pinned:
nothing else is sent on it until the lease has ended.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ._target import copied


class Connections:
    """Up to `size` of them, to one server. redis-py's pools can only be used with a wait."""

    def __init__(self, model: Any, size: int) -> None:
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
        return connection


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
