"""Sends commands to the right server. A command that fails has its error in place of a reply."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from time import monotonic
from typing import Any, NamedTuple, Protocol

from redis import exceptions as errors
from redis.crc import key_slot

from ._connections import Connections, Pin
from ._outages import FAILURES, Breaker, is_outage, is_silence
from ._pool import PoolQueue, is_full
from ._runtime import Command, Runtime
from ._servers import Servers
from ._stats import Counters, log
from ._target import Target

Answer = list[Any]
"""GET's five-part reply: status, value, token, version, age. A `Pin` may follow."""

HIT, STALE, MISS, WAIT, UNAVAILABLE = b"hit", b"stale", b"miss", b"wait", b"unavailable"
GET, MGET = "CACHEASIDE.GET", "CACHEASIDE.MGET"

_POLL = 0.05
_MAX_BLOCK = 30.0
_MAX_MGET = 1000
# How long a primary waits for the others to confirm a purge.
_PURGE_WAIT = 2.0
# While a read is blocked: how often to look for a new primary, and for signs of life.
_LOOK_EVERY = 0.25
_PROBE_EVERY = 1.0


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
    async def read(self, key: bytes, options: Command) -> Answer | None:
        """GET, or None in an outage."""

    async def read_many(self, keys: Sequence[bytes], options: Command) -> dict[bytes, Any]:
        """MGET: an answer or an error for each key, so that no token is lost to another's error."""

    async def wait(self, key: bytes, options: Command, seconds: float) -> Answer | None:
        """GET with BLOCK. A wait for a load slot that is not over yet also answers `wait`."""

    async def send_all(self, commands: Sequence[Command]) -> list[Any]:
        """Commands whose first argument is their key: one pipeline a server, side by side."""

    async def send_to_any(self, command: Command) -> Any:
        """A command with no key, to any primary that answers."""

    async def end(self, leases: Iterable[Lease], name: str, options: Command = ()) -> None:
        """RELEASE or FAIL, even if the caller is cancelled."""

    def node(self, key: bytes) -> str: ...

    def is_down(self, key: bytes) -> bool: ...


class RedisLink(Link):
    def __init__(
        self, target: Target, runtime: Runtime, counters: Counters, max_waiting: int
    ) -> None:
        self.servers = Servers(target, runtime, max_waiting)
        self._runtime = runtime
        self._timeout = target.timeout
        self._breaker = Breaker(counters)
        self._queue = PoolQueue(runtime, target.pool_size)

    def node(self, key: bytes) -> str:
        return self.servers.node(key)

    def is_down(self, key: bytes) -> bool:
        return self._breaker.is_open(self.node(key))

    async def send_all(self, commands: Sequence[Command]) -> list[Any]:
        if not commands:
            return []
        if error := await self._prepare():
            return [error] * len(commands)
        by_node = defaultdict(list)
        for index, command in enumerate(commands):
            by_node[self.node(command[1])].append(index)
        jobs = [self._send(node, [commands[i] for i in each]) for node, each in by_node.items()]
        results = [await jobs[0]] if len(jobs) == 1 else await self._runtime.gather(jobs)
        replies: dict[int, Any] = {}
        for indexes, result in zip(by_node.values(), results, strict=True):
            replies.update(zip(indexes, result, strict=True))
        return [replies[index] for index in range(len(commands))]

    async def send_to_any(self, command: Command) -> Any:
        if error := await self._prepare():
            return error
        reply: Any = errors.ConnectionError("no primary is known")
        for node in sorted(self.servers.primaries(), key=self._breaker.silences.__contains__):
            try:
                reply = await self._send_to(node, command)
            except FAILURES as error:
                reply = error
            self._breaker.record(node, [reply])
            if not (isinstance(reply, Exception) and is_outage(reply)):
                break
        return reply

    async def _send_to(self, node: str, command: Command) -> Any:
        """In a cluster, a healthy primary may take longer than the client's time-out to answer."""
        pool = self.servers.connections(node, blocking=True) if self.servers.clustered else None
        if pool and (connection := pool.take()):
            try:
                await pool.send(connection, [command])
                reply = await self._runtime.receive(connection, _PURGE_WAIT + self._timeout)
                if reply is None:
                    raise errors.TimeoutError(f"no answer from {node}")
            except BaseException as error:
                await pool.discard(connection)
                # The connection may just have been stale.
                if not isinstance(error, errors.ConnectionError):
                    raise
            else:
                pool.idle.append(connection)
                return reply
        return await self._queue.run(partial(self.servers.execute, command, node))

    async def end(self, leases: Iterable[Lease], name: str, options: Command = ()) -> None:
        held = [lease for lease in leases if lease.token]

        async def job() -> None:
            try:
                await self.send_all([(name, lease.key, lease.token, *options) for lease in held])
            finally:
                unpin(held)

        if held:
            await self._runtime.shield(job())

    async def _prepare(self, reading: bool = False) -> Exception | None:
        if monotonic() < self.servers.ready_until:
            return None
        first = self.servers.ready_until == -math.inf
        if first and reading and not self._breaker.admits(""):
            return errors.ConnectionError("Redis failed a moment ago")
        try:
            await self.servers.prepare()
        except FAILURES as error:
            self._breaker.record("", [error])
            return error
        return None

    async def _send(self, node: str, commands: list[Command], reading: bool = False) -> list[Any]:
        """Through the client, which follows a cluster's redirections and reconnects."""
        hopeless = partial(self._breaker.is_open, node) if reading else lambda: False
        replies: list[Any] = [errors.MaxConnectionsError()] * len(commands)
        if len(commands) > 1:
            try:
                replies = await self._queue.run(partial(self.servers.pipeline, commands), hopeless)
            except FAILURES as error:
                replies = [error] * len(commands)
        # What got no connection goes one by one, until the server proves unreachable.
        lost = None
        for index, command in enumerate(commands):
            if is_full(replies[index]):
                try:
                    send = partial(self.servers.execute, command)
                    replies[index] = lost or await self._queue.run(send, hopeless)
                except FAILURES as error:
                    replies[index] = error
                    lost = error if is_silence(error) else None
        self._breaker.record(node, replies)
        return replies

    async def read(self, key: bytes, options: Command) -> Answer | None:
        if monotonic() < self.servers.ready_until or not (reply := await self._prepare(True)):
            [reply] = await self._read(self.servers.node(key), [(GET, key, *options)])
        if isinstance(reply, list):
            return reply
        if is_outage(reply):
            return None
        raise reply

    async def read_many(self, keys: Sequence[bytes], options: Command) -> dict[bytes, Any]:
        if error := await self._prepare(reading=True):
            return dict.fromkeys(keys, error)
        by_slot = defaultdict(list)
        for key in keys:
            by_slot[key_slot(key) if self.servers.clustered else 0].append(key)
        by_node = defaultdict(list)
        for group in by_slot.values():
            for start in range(0, len(group), _MAX_MGET):
                part = group[start : start + _MAX_MGET]
                by_node[self.node(part[0])].append((MGET, len(part), *part, *options))
        replies: dict[bytes, Any] = {}
        try:
            for node, commands in by_node.items():
                replies.update(_by_key(commands, await self._read(node, commands)))
        except BaseException:
            await self.end(leases_in(replies.items()), "CACHEASIDE.RELEASE")
            raise
        return replies

    async def _read(self, node: str, commands: list[Command]) -> list[Any]:
        """Binds the leases if a connection can be spared, and otherwise lets them run by time."""
        if node in self._breaker.silences:
            if not self._breaker.admits(node):
                return [errors.ConnectionError("Redis failed a moment ago")] * len(commands)
            return await self._read_unbound(node, commands)
        pool = self.servers.readers.get(node) or self.servers.connections(node, blocking=False)
        if not (pool and (connection := pool.take())):
            return await self._read_unbound(node, commands)

        resolve = self._runtime.resolve
        replies = []
        try:
            await pool.send(connection, [(*each, b"BOUND") for each in commands])
            for _ in commands:
                replies.append(await resolve(connection.read_response(disable_decoding=True)))
        except BaseException as error:
            await pool.discard(connection)
            if not isinstance(error, FAILURES):
                raise
            if isinstance(error, errors.TimeoutError):
                self._breaker.record(node, [error])
                return [error] * len(commands)
        else:
            if commands[0][0] is GET and replies[0][2] is None:
                pool.idle.append(connection)
            else:
                _pin(pool, connection, [answer for _, answer in _by_key(commands, replies)])
            return replies
        # The connection may just have been stale, or the slot may have moved.
        return await self._read_unbound(node, commands)

    async def _read_unbound(self, node: str, commands: list[Command]) -> list[Any]:
        replies: list[Any] = []
        answered = self._runtime.event()

        async def send() -> None:
            try:
                replies.extend(await self._send(node, commands, reading=True))
            finally:
                answered.set()

        async def release() -> None:
            if await answered.within(_MAX_BLOCK) and replies:
                await self.end(leases_in(_by_key(commands, replies)), "CACHEASIDE.RELEASE")

        try:
            await self._runtime.shield(send())
        except BaseException:
            # Others would wait out the leases of a caller that is gone.
            self._runtime.spawn(release())
            raise
        return replies

    async def wait(self, key: bytes, options: Command, seconds: float) -> Answer | None:
        seconds = min(seconds, _MAX_BLOCK)
        node = self.node(key)
        pool = None if node in self._breaker.silences else self.servers.connections(node, True)
        if pool and (connection := pool.take()):
            began = monotonic()
            try:
                answer = await self._block(pool, connection, key, options, seconds)
            except BaseException as error:
                await pool.discard(connection)
                if not isinstance(error, FAILURES):
                    raise
                log.debug("polling for %r: %r", key, error)
            else:
                _pin(pool, connection, [answer])
                # A back-off answers before the time is up, and a full load limit only then.
                return _still_waiting(answer) if monotonic() >= began + seconds - 0.002 else answer
        await self._runtime.sleep(min(_POLL, seconds))
        polled = await self.read(key, options)
        return polled and _still_waiting(polled)

    async def _block(
        self, pool: Connections, connection: Any, key: bytes, options: Command, seconds: float
    ) -> Answer:
        node = self.node(key)
        command = (GET, key, *options, b"BOUND", b"BLOCK", math.ceil(seconds * 1000))
        await pool.send(connection, [command])
        give_up = monotonic() + seconds + max(self._timeout, _PROBE_EVERY)
        probe_at = monotonic() + _PROBE_EVERY
        while (answer := await self._runtime.receive(connection, _LOOK_EVERY)) is None:
            await self._prepare()
            if monotonic() >= probe_at and self.node(key) == node:
                await self._send(node, [("EXISTS", key)], reading=True)
                probe_at = monotonic() + _PROBE_EVERY
            if self.node(key) != node or node in self._breaker.silences or monotonic() >= give_up:
                raise errors.TimeoutError("no answer to a blocked read")
        return list(answer)


class NoLink(Link):
    """For a cache that is switched off: every read misses, and every write is confirmed."""

    async def read(self, key: bytes, options: Command) -> Answer:
        return [MISS, None, None, None, -1]

    async def read_many(self, keys: Sequence[bytes], options: Command) -> dict[bytes, Any]:
        return {key: await self.read(key, options) for key in keys}

    async def wait(self, key: bytes, options: Command, seconds: float) -> Answer:
        return await self.read(key, options)

    async def send_all(self, commands: Sequence[Command]) -> list[Any]:
        return [0] * len(commands)

    async def send_to_any(self, command: Command) -> Any:
        return 0

    async def end(self, leases: Iterable[Lease], name: str, options: Command = ()) -> None:
        pass

    def node(self, key: bytes) -> str:
        return ""

    def is_down(self, key: bytes) -> bool:
        return True


def leases_in(answers: Iterable[tuple[bytes, Any]]) -> list[Lease]:
    return [Lease.of(key, answer) for key, answer in answers if _has_token(answer)]


def unpin(leases: Iterable[Lease]) -> None:
    for lease in leases:
        if lease.pin and lease.token:
            lease.pin.release(lease.token)


def _has_token(answer: Any) -> bool:
    return isinstance(answer, list) and answer[2] is not None


def _pin(pool: Connections, connection: Any, answers: list[Any]) -> None:
    if granted := list(filter(_has_token, answers)):
        pin = Pin(pool, connection, [answer[2] for answer in granted])
        for answer in granted:
            answer.append(pin)
    else:
        pool.idle.append(connection)


def _by_key(commands: list[Command], replies: list[Any]) -> Iterator[tuple[bytes, Any]]:
    for command, reply in zip(commands, replies, strict=True):
        if command[0] is GET:
            yield command[1], reply
        else:
            keys = command[2 : 2 + command[1]]
            answers = [reply] * len(keys) if isinstance(reply, Exception) else reply
            yield from zip(keys, answers, strict=True)


def _still_waiting(answer: Answer) -> Answer:
    return [WAIT, *answer[1:]] if answer[0] == UNAVAILABLE else answer
