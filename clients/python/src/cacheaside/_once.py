"""Sends a command that must not run twice.

redis-py sends a command again when its connection breaks, so these go on connections of our own.
They are sent again only after a reply that says that they did not run.
"""

from contextlib import suppress
from math import ceil
from time import monotonic
from typing import Any

from redis import exceptions as errors

from ._connections import Connections
from ._outages import FAILURES, first_word, is_denied, is_silence
from ._packed import Packed
from ._runtime import Command, Runtime
from ._servers import Servers
from ._slots import Slots

# After this long, a firewall may have forgotten a connection without telling either end.
_IDLE = 1.0
_PATIENCE = 10.0
_ATTEMPTS = 6


class InDoubt(errors.RedisError):
    """The command may have run. Any other error of `Once` means that it did not."""


class Once:
    def __init__(self, servers: Servers, runtime: Runtime) -> None:
        self._servers = servers
        self._runtime = runtime
        self._timeout = servers.target.timeout
        self._turns: dict[str, Slots] = {}
        self._used: dict[Any, float] = {}

    async def send(self, command: Command, replicated: bool = False) -> Any:
        """To the server of its first argument. If `replicated`, a replica must confirm it."""
        servers = self._servers
        await servers.prepare()
        node, commands = servers.node(command[1]), [command]
        for _ in range(_ATTEMPTS):
            try:
                return await self._exchange(node, commands, replicated)
            except errors.AskError as redirect:
                if not servers.clustered:
                    raise
                moved = isinstance(redirect, errors.MovedError)
                if moved:
                    await servers.refresh()
                node = servers.named_by(redirect, node)
                commands = [command] if moved else [("ASKING",), command]
            except FAILURES as error:
                # A primary that has been replaced tells nobody.
                if isinstance(error, InDoubt) or is_silence(error):
                    await servers.refresh()
                if isinstance(error, InDoubt | errors.ResponseError):
                    raise
                if node == (node := servers.node(command[1])):
                    raise
                commands = [command]
        raise errors.ClusterError("the cluster's nodes disagree on who has the key")

    async def send_to(self, node: str, command: Command) -> Any:
        return await self._exchange(node, [command], False)

    async def _exchange(self, node: str, commands: list[Command], replicated: bool) -> Any:
        if not (pool := self._servers.senders(node)):
            raise errors.ConnectionError("no server is known for it")
        turns = self._turns.get(node) or self._turns.setdefault(
            node, Slots(self._runtime, pool.size)
        )
        if not await turns.take(min(_PATIENCE, 2 * self._timeout)):
            raise errors.ConnectionError("no connection came free")
        connection = pool.take()
        try:
            await self._revive(pool, connection)
            reply = await self._ask(connection, commands, replicated)
        except BaseException:
            await pool.discard(connection)
            raise
        else:
            self._used[connection] = monotonic()
            pool.idle.append(connection)
        finally:
            turns.release()
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def _revive(self, pool: Connections, connection: Any) -> None:
        """Finds a dead connection while it is still certain that nothing has been sent."""
        if pool.is_open(connection) and not await self._is_alive(connection):
            await pool.close(connection)
        await pool.open(connection)

    async def _is_alive(self, connection: Any) -> bool:
        with suppress(*FAILURES, OSError):
            if await self._runtime.has_input(connection):
                return False
            if monotonic() < self._used[connection] + _IDLE:
                return True
            await self._runtime.send(connection, [("PING",)])
            await self._read(connection)
            return True
        return False

    async def _ask(self, connection: Any, commands: list[Command], replicated: bool) -> Any:
        """The last command's reply, or an error that leaves the connection fit for use."""
        try:
            if isinstance(last := commands[0][-1], Packed):
                await self._runtime.send_packed(connection, last.after(commands[0][:-1]))
            else:
                await self._runtime.send(connection, commands)
            for _ in commands:
                reply = await self._read(connection)
        except FAILURES as error:
            # These are replies too, although redis-py files them under connection errors.
            if isinstance(error, errors.BusyLoadingError) or is_denied(error):
                raise
            raise InDoubt(str(error)) from error
        if first_word(reply) == "INTERNAL":
            raise InDoubt(str(reply)) from reply
        if replicated and not isinstance(reply, Exception):
            await self._await_replica(connection)
        return reply

    async def _await_replica(self, connection: Any) -> None:
        """WAIT speaks only of the writes of its own connection."""
        try:
            await self._runtime.send(connection, [("WAIT", 1, ceil(self._timeout * 1000))])
            replicas = await self._runtime.receive(connection, 2 * self._timeout)
        except FAILURES as error:
            raise InDoubt(f"no replica confirmed it: {error}") from error
        if not replicas:
            raise InDoubt("no replica confirmed it in time")

    async def _read(self, connection: Any) -> Any:
        try:
            return await self._runtime.resolve(connection.read_response(disable_decoding=True))
        except errors.ResponseError as error:
            return error
