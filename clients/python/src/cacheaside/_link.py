"""Sends commands, and tells an outage (worked around) from a mistake (raised)."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from time import monotonic
from typing import Any

from redis import exceptions as errors

from ._pool import PoolQueue, is_full
from ._runtime import RAW, Command, Runtime
from ._stats import Counters, log
from ._values import Key

Answer = list[Any]
"""GET's five-part reply: status, value, token, version, age."""

FirstTry = Answer | Exception | None
"""What came of a GET that was sent without `Link`. None if it was not sent."""

FAILURES = (errors.RedisError, errors.RedisClusterException)

_UNREACHABLE = (
    errors.ConnectionError,
    errors.TimeoutError,
    errors.ClusterError,
    errors.RedisClusterException,
)
_REFUSED = (errors.OutOfMemoryError, errors.ReadOnlyError, errors.TryAgainError)
_REFUSALS = ("BUSY ", "INTERNAL ", "MISCONF ", "NOREPLICAS ")

_RETRY_AFTER = 1.0
_FORGET_AFTER = 60.0
_LOG_EVERY = 10.0
_POLL = 0.05
_MAX_BLOCK = 3600.0
_MAX_MGET = 10_000


def is_outage(error: Exception) -> bool:
    if isinstance(error, errors.AuthenticationError):
        return False
    return isinstance(error, _UNREACHABLE + _REFUSED) or str(error).startswith(_REFUSALS)


def raise_mistakes(replies: Sequence[Any]) -> None:
    for reply in replies:
        if isinstance(reply, Exception) and not is_outage(reply):
            raise reply


class Link:
    def __init__(self, runtime: Runtime, counters: Counters) -> None:
        self.runtime = runtime
        self.counters = counters
        self.queue = PoolQueue(runtime)
        # Servers that reads go around, and until when. Writes are always tried.
        self.down: dict[str, float] = {}
        self._quiet_until = 0.0

    async def send(self, command: Command, options: dict[str, Any] = RAW) -> Any:
        return await self.queue.run(partial(self.runtime.execute, command, options))

    async def send_to_primary(self, key: Key, command: Command) -> Any:
        """For what a cluster client cannot route, or might route to a replica."""
        if not self.runtime.clustered:
            return await self.send(command)
        cluster = self.runtime.client

        async def attempt() -> Any:
            return await self.send(command, {**RAW, "target_nodes": cluster.get_node_from_key(key)})

        try:
            return await attempt()
        except FAILURES as error:
            if not is_outage(error):
                raise
        # redis-py does not look for a new primary when it is told where to send.
        await self.runtime.resolve(cluster.nodes_manager.initialize())
        return await attempt()

    async def send_all(self, commands: Sequence[Command], key_at: int = 1) -> list[Any]:
        """One pipeline a server. A command that fails has its error in place of a reply."""
        by_node = defaultdict(list)
        for index, command in enumerate(commands):
            by_node[self.runtime.node(command[key_at])].append(index)
        replies: list[Any] = [None] * len(commands)
        for node, indexes in by_node.items():
            results = await self._send_together([commands[index] for index in indexes])
            self._record(node, next((r for r in results if isinstance(r, Exception)), None))
            for index, result in zip(indexes, results, strict=True):
                replies[index] = result
        return replies

    async def _send_together(self, commands: list[Command]) -> list[Any]:
        replies: list[Any] = [errors.MaxConnectionsError()] * len(commands)
        if len(commands) > 1 and self.runtime.pooled:
            try:
                replies = await self.queue.run(partial(self.runtime.pipeline, commands))
            except FAILURES as error:
                replies = [error] * len(commands)
        # What got no connection goes one by one, until the server proves unreachable.
        lost = None
        for index, command in enumerate(commands):
            if is_full(replies[index]):
                try:
                    replies[index] = lost or await self.send(command)
                except FAILURES as error:
                    replies[index] = error
                    lost = error if isinstance(error, _UNREACHABLE) else None
        return replies

    async def read(self, key: Key, options: Command) -> Answer | None:
        """GET, or None in an outage."""
        if self.down and self._avoids(self.runtime.node(key)):
            return None
        send = partial(self.runtime.execute, ("CACHEASIDE.GET", key, *options), RAW)
        try:
            answer: Answer = await self.queue.run(send, hopeless=partial(self.is_down, key))
        except FAILURES as error:
            self._read_failed(key, error)
            return None
        if self.down:
            self._record(self.runtime.node(key), None)
        return answer

    async def resume(self, key: Key, options: Command, first: FirstTry) -> Answer | None:
        """`read`, for a caller that has already tried the client directly."""
        if first is None or is_full(first):
            return await self.read(key, options)
        if isinstance(first, Exception):
            self._read_failed(key, first)
            return None
        return first

    def _read_failed(self, key: Key, error: Exception) -> None:
        if not is_outage(error):
            raise error
        self._record(self.runtime.node(key), error)

    async def read_many(self, keys: Sequence[Key], options: Command) -> dict[Key, Any]:
        """MGET: an answer or an error for each key, so that no token is lost to another's error."""
        runtime = self.runtime
        nodes = {runtime.node(key) for key in keys} if self.down else ()
        avoided = {node for node in nodes if self._avoids(node)}
        replies: dict[Key, Any] = {}
        by_slot = defaultdict(list)
        for key in keys:
            if avoided and runtime.node(key) in avoided:
                replies[key] = errors.ConnectionError("Redis failed a moment ago")
            else:
                by_slot[runtime.client.keyslot(key) if runtime.clustered else 0].append(key)
        groups = [
            group[start : start + _MAX_MGET]
            for group in by_slot.values()
            for start in range(0, len(group), _MAX_MGET)
        ]
        commands = [("CACHEASIDE.MGET", len(group), *group, *options) for group in groups]
        for group, result in zip(groups, await self.send_all(commands, key_at=2), strict=True):
            results = [result] * len(group) if isinstance(result, Exception) else result
            replies.update(zip(group, results, strict=True))
        return replies

    async def wait(self, key: Key, options: Command, seconds: float) -> Answer | None:
        """GET with BLOCK. It polls once instead if it cannot have a connection to itself."""
        seconds = min(seconds, _MAX_BLOCK)
        command = ("CACHEASIDE.GET", key, *options, b"BLOCK", math.ceil(seconds * 1000))
        try:
            answer: Answer = await self.runtime.block(key, command, seconds + _RETRY_AFTER)
        except FAILURES as error:
            # The application's client follows redirections, and finds out about outages.
            log.debug("polling for %r: %r", key, error)
            await self.runtime.sleep(min(_POLL, seconds))
            return await self.read(key, options)
        return answer

    def is_down(self, key: Key) -> bool:
        return monotonic() < self.down.get(self.runtime.node(key), 0)

    def _avoids(self, node: str) -> bool:
        # A node that was replaced never answers again, and would keep hits off their short path.
        for name, since in self.down.copy().items():
            if monotonic() > since + _FORGET_AFTER:
                self.down.pop(name, None)
        until = self.down.get(node)
        if until is None:
            return False
        if monotonic() < until:
            return True
        # This caller finds out whether the server is back, and the others keep away meanwhile.
        self.down[node] = monotonic() + _RETRY_AFTER
        return False

    def _record(self, node: str, error: Exception | None) -> None:
        name = node or "Redis"
        if error is None:
            if self.down.pop(node, None):
                log.info("%s answers again", name)
        elif is_outage(error):
            self.counters.add("redis_errors")
            if monotonic() >= self._quiet_until:
                self._quiet_until = monotonic() + _LOG_EVERY
                log.warning("%s failed, so reads fall back on the source: %r", name, error)
            # One that only refuses, for lack of memory say, may still have hits to give.
            if isinstance(error, _UNREACHABLE):
                self.down[node] = monotonic() + _RETRY_AFTER
