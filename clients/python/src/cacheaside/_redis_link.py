"""Sends commands to the right server, and reads on connections that a lease can be bound to."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from random import choice
from time import monotonic
from typing import Any

from redis import exceptions as errors
from redis.crc import key_slot

from ._connections import Connections, Pin
from ._link import (
    GET,
    MGET,
    UNAVAILABLE,
    WAIT,
    Answer,
    Lease,
    Link,
    Naming,
    has_token,
    leases_in,
    unpin,
)
from ._near import Near
from ._once import InDoubt, Once
from ._outages import FAILURES, Breaker, first_word, is_outage, is_silence
from ._pool import PoolQueue, is_full
from ._runtime import Command, Job, Runtime
from ._servers import Servers
from ._stats import Counters, described, log
from ._syncs import SYNCPURGE, Syncs, Unsynced
from ._target import Target

_POLL = 0.05
_MAX_BLOCK = 30.0
_MAX_MGET = 1000
# How long a primary waits for the others to confirm a purge.
_PURGE_WAIT = 2.0
# While a read is blocked: how often to look for a new primary, and for signs of life.
_LOOK_EVERY = 0.25
_PROBE_EVERY = 1.0
# The command has not run, and the client will look for where it can. MOVED is a kind of ASK.
_REDIRECTED = (errors.AskError, errors.TryAgainError, errors.ClusterDownError)


class RedisLink(Link):
    def __init__(
        self, target: Target, runtime: Runtime, counters: Counters, max_waiting: int, near: Near
    ) -> None:
        self.servers = Servers(target, runtime, max_waiting, near.stop)
        self._near = near
        self._syncs = Syncs(self.servers, runtime, counters)
        self._once = Once(self.servers, runtime)
        self._epoch: bytes | None = None
        self._runtime = runtime
        self._timeout = target.timeout
        self._breaker = Breaker(counters)
        self._queue = PoolQueue(runtime, target.pool_size)

    def node(self, key: bytes) -> str:
        return self.servers.node(key)

    def is_down(self, key: bytes) -> bool:
        return self._breaker.is_open(self.node(key))

    async def send_all(self, commands: Sequence[Command], optional: bool = False) -> list[Any]:
        return await self._by_node(self._send, commands, optional)

    async def write(
        self, commands: Sequence[Command], unsynced: Unsynced | None, optional: bool = False
    ) -> list[Any]:
        async def send(node: str, writes: list[Command]) -> list[Any]:
            syncs = self._syncs.after(writes) if unsynced else []
            return await self._write(node, writes, syncs, unsynced)

        return await self._by_node(send, commands, optional)

    async def purge(
        self, command: Command, unsynced: Unsynced | None, optional: bool = False
    ) -> Any:
        if not self.servers.clustered:
            if error := await self._prepare(optional):
                return error
            [node] = self.servers.primaries()
            if optional and not self._breaker.admits(node):
                return _skipped()
            return (
                await self._write(node, [command], [(SYNCPURGE,)] if unsynced else [], unsynced)
            )[0]
        reply = await self._send_to_any(command, optional)
        if not unsynced:
            return reply
        if not isinstance(reply, Exception):
            await self._syncs.ask_primaries(unsynced)
        elif first_word(reply) == "UNCONFIRMED":
            # This process goes on taking hits, as the nodes that can be reached have purged.
            unsynced.wait_out_lease()
        return reply

    async def sync(self, unsynced: Unsynced) -> None:
        await self._syncs.wait(unsynced)
        if self.servers.clustered and self.servers.ready_until == math.inf:
            self._near.check_primaries(self.servers)

    async def _write(
        self, node: str, writes: list[Command], syncs: list[Command], unsynced: Unsynced | None
    ) -> list[Any]:
        """A SYNC counts only if it ran after the write, so the two share a connection of ours.

        The client may redirect or repeat a command, so after it the SYNC takes a round of its own.
        """
        replies: list[Any] = [_skipped()] * len(writes)
        pool = None if node in self._breaker.silences else self.servers.connections(node, False)
        if pool and (connection := pool.take()):
            replies = await pool.exchange(connection, writes + syncs)
            replies, answers = replies[: len(writes)], replies[len(writes) :]
            if not any(map(self._needs_client, replies)):
                self._breaker.record(node, replies)
                if unsynced and not all(isinstance(reply, Exception) for reply in replies):
                    for sync, answer in zip(syncs, answers, strict=True):
                        unsynced.note(node, sync, answer)
                return replies
        again = [index for index, reply in enumerate(replies) if self._needs_client(reply)]
        for index, reply in zip(
            again, await self._send(node, [writes[i] for i in again]), strict=True
        ):
            replies[index] = reply
        if not unsynced or all(isinstance(reply, Exception) for reply in replies):
            return replies
        if any(map(is_silence, replies)):
            unsynced.wait_out_lease()
        else:
            await self._syncs.ask_through(partial(self._send, node, syncs), syncs, unsynced)
        return replies

    def _needs_client(self, reply: Any) -> bool:
        """The connection may just have been stale, or the slot may have moved.

        A write that has timed out may yet run, and a second hold would outlast the first's token.
        """
        if isinstance(reply, errors.ConnectionError):
            return True
        return self.servers.clustered and isinstance(reply, _REDIRECTED)

    async def _by_node(
        self,
        send: Callable[[str, list[Command]], Job[list[Any]]],
        commands: Sequence[Command],
        optional: bool,
    ) -> list[Any]:
        if not commands:
            return []
        if error := await self._prepare(optional):
            return [error] * len(commands)
        by_node = defaultdict(list)
        for index, command in enumerate(commands):
            by_node[self.node(command[1])].append(index)
        if optional:
            send = partial(self._unless_silent, send)
        jobs = [send(node, [commands[i] for i in each]) for node, each in by_node.items()]
        results = [await jobs[0]] if len(jobs) == 1 else await self._runtime.gather(jobs)
        replies: dict[int, Any] = {}
        for indexes, result in zip(by_node.values(), results, strict=True):
            replies.update(zip(indexes, result, strict=True))
        return [replies[index] for index in range(len(commands))]

    async def _unless_silent(
        self,
        send: Callable[[str, list[Command]], Job[list[Any]]],
        node: str,
        commands: list[Command],
    ) -> list[Any]:
        if not self._breaker.admits(node):
            return [_skipped()] * len(commands)
        return await send(node, commands)

    async def send_once(self, command: Command, replicated: bool) -> None:
        await self._once.send(command, replicated)

    async def primaries(self, afresh: bool) -> list[str]:
        servers = self.servers
        await servers.prepare()
        if servers.clustered and (afresh or await self._has_changed()):
            # Those that are known are better than none.
            try:
                await servers.find_primaries()
            except FAILURES:
                self._epoch = None
        return servers.primaries()

    async def _has_changed(self) -> bool:
        """A new primary gives no other sign, and listing the slots takes far longer than this."""
        primaries = self.servers.primaries()
        info = await self.send_to(choice(primaries), ("CLUSTER", "INFO")) if primaries else None
        if not isinstance(info, bytes):
            return True
        fields = dict(line.partition(b":")[::2] for line in info.splitlines())
        before, self._epoch = self._epoch, fields.get(b"cluster_current_epoch")
        return before != self._epoch or int(fields[b"cluster_size"]) != len(primaries)

    async def send_to(self, node: str, command: Command) -> Any:
        try:
            return await self._once.send_to(node, command)
        except FAILURES as error:
            failure: Any = error.__cause__ if isinstance(error, InDoubt) else error
            if is_outage(failure):
                # It may have been replaced.
                self._epoch = None
            return failure

    async def _send_to_any(self, command: Command, optional: bool) -> Any:
        if error := await self._prepare(optional):
            return error
        reply: Any = errors.ConnectionError("no primary is known")
        for node in sorted(self.servers.primaries(), key=self._breaker.silences.__contains__):
            if optional and not self._breaker.admits(node):
                reply = _skipped()
                continue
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

    async def _prepare(self, optional: bool = False) -> Exception | None:
        if monotonic() < self.servers.ready_until:
            return None
        first = self.servers.ready_until == -math.inf
        if first and optional and not self._breaker.admits(""):
            return _skipped()
        try:
            await self.servers.prepare()
        except FAILURES as error:
            self._breaker.record("", [error])
            return error
        return None

    async def _send(self, node: str, commands: list[Command], reading: bool = False) -> list[Any]:
        """Through the client, which follows a cluster's redirections and reconnects."""
        if self.servers.clustered and len(commands) > 1:
            # Its pipeline would try each command again by itself, and wait out a time-out for each.
            [first] = await self._send_together(node, commands[:1], reading)
            if is_silence(first):
                return [first] * len(commands)
            return [first, *await self._send_together(node, commands[1:], reading)]
        return await self._send_together(node, commands, reading)

    async def _send_together(self, node: str, commands: list[Command], reading: bool) -> list[Any]:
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

    async def read(self, key: bytes, options: Command, near: Naming | None = None) -> Answer | None:
        if monotonic() < self.servers.ready_until or not (reply := await self._prepare(True)):
            node = self.servers.node(key)
            if near:
                options += near(self.servers, node, (key,))
            [reply] = await self._read(node, [(GET, key, *options)])
        if isinstance(reply, list):
            return reply
        if is_outage(reply):
            return None
        raise reply

    async def read_many(
        self, keys: Sequence[bytes], options: Command, near: Naming | None = None
    ) -> dict[bytes, Any]:
        if error := await self._prepare(optional=True):
            return dict.fromkeys(keys, error)
        by_slot = defaultdict(list)
        for key in keys:
            by_slot[key_slot(key) if self.servers.clustered else 0].append(key)
        by_node = defaultdict(list)
        for group in by_slot.values():
            for start in range(0, len(group), _MAX_MGET):
                part = group[start : start + _MAX_MGET]
                node = self.node(part[0])
                named = near(self.servers, node, part) if near else ()
                by_node[node].append((MGET, len(part), *part, *options, *named))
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
                return [_skipped()] * len(commands)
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
                log.debug("polling for %r: %s", key, described(error))
            else:
                _pin(pool, connection, [answer])
                # A back-off answers before the time is up, and a full load limit only then.
                return _still_waiting(answer) if monotonic() >= began + seconds - 0.002 else answer
        # The pause comes second, as a released key's waiters come here one after another.
        polled = await self.read(key, options)
        if polled and (polled := _still_waiting(polled))[0] == WAIT:
            await self._runtime.sleep(min(_POLL, seconds))
        return polled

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


def _skipped() -> Exception:
    return errors.ConnectionError("Redis failed a moment ago")


def _pin(pool: Connections, connection: Any, answers: list[Any]) -> None:
    if granted := list(filter(has_token, answers)):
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
