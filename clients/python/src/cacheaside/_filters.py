"""Builds and drops existence filters: on every primary, from one scan."""

from collections.abc import Callable
from dataclasses import dataclass
from time import monotonic
from typing import Any

from . import _views as views
from ._errors import CacheError
from ._keys import Namespace
from ._link import Link
from ._outages import first_word
from ._packed import Packed
from ._runtime import Command, Event, Runtime
from ._scans import scanning
from ._stats import log
from ._values import Key, Seconds, millis

_FILTER = b"CACHEASIDE.FILTER"
_BATCH = 5000
_BEGIN_PATIENCE = 10.0
# The server takes a build for abandoned after 10 seconds with no ADD.
_HEARTBEAT = 3.0
_HUNG_AFTER = 300.0


@dataclass(frozen=True, slots=True)
class Recipe:
    prefix: Key
    scan: Callable[[], Any]
    capacity: int
    ttl: Seconds
    error_rate: float

    def __post_init__(self) -> None:
        if not callable(self.scan):
            raise TypeError(
                "scan is a function that returns the keys: a query that ran before the build began"
                " would hide the rows inserted in between"
            )
        millis("ttl", self.ttl)
        if type(self.capacity) is not int or self.capacity < 1:
            raise ValueError(f"capacity is a whole number of at least 1, not {self.capacity!r}")
        if not 1e-12 <= self.error_rate < 1:
            raise ValueError(f"error_rate is from 1e-12 to below 1, not {self.error_rate!r}")


class Stopped(Exception):
    """The build's keeper was stopped."""


class Build:
    """A primary that fails drops out, and the others go on."""

    def __init__(self, link: Link, runtime: Runtime, namespace: Namespace, recipe: Recipe) -> None:
        self._link = link
        self._runtime = runtime
        self._namespace = namespace
        self._recipe = recipe
        self._prefix = namespace.add(recipe.prefix)
        self._ids: dict[str, Any] = {}
        self._lost: dict[str, Any] = {}
        self._count = 0
        self.scanned = False
        self.yielded = False
        """Whether it was due, but left to another process."""
        self.failures: dict[str, Exception] = {}

    async def run(self, if_due: bool = False, stopping: Event | None = None) -> int | None:
        """The number of keys, or None if no primary has a new filter."""
        answered = self._runtime.event()

        async def begin() -> None:
            try:
                await (self._begin_if_due() if if_due else self._begin(await self._primaries(True)))
            finally:
                answered.set()

        async def abort(error: BaseException) -> None:
            # A caller that was cancelled during BEGIN has yet to learn the builds' ids.
            await answered.within(_BEGIN_PATIENCE)
            await self._abort(self._ids | self._lost, error)

        try:
            await self._runtime.shield(begin())
            if self._ids:
                await self._scan(stopping)
            await self._each(b"COMMIT", b"PX", millis("ttl", self._recipe.ttl))
        except BaseException as error:
            # The server would keep the build's memory, and so refuse later builds.
            await self._runtime.shield(abort(error))
            raise
        await self._runtime.shield(self._abort(self._lost))
        if not self._ids:
            return None
        if not self._count:
            message = "the scan for %r gave no keys, so any row under it now reads as missing"
            log.warning(message, self._recipe.prefix)
        elif self._count > self._recipe.capacity:
            message = "the filter of %r has %d keys, past its capacity, so it stops fewer reads"
            log.warning(message, self._recipe.prefix, self._count)
        return self._count

    @property
    def dropped_out(self) -> bool:
        """Whether a primary that began the build did not finish it."""
        return bool(self._lost)

    async def _primaries(self, afresh: bool) -> list[str]:
        return sorted(await self._link.primaries(afresh), key=_address)

    async def _begin(self, nodes: list[str], *options: bytes) -> None:
        recipe = self._recipe
        command = (b"BEGIN", self._prefix, recipe.capacity, b"ERROR", recipe.error_rate, *options)
        replies = await _send(self._link, self._runtime, dict.fromkeys(nodes, command))
        for node, reply in replies.items():
            if isinstance(reply, Exception):
                self.failures[node] = reply
            elif reply is not None:
                self._ids[node] = reply

    async def _begin_if_due(self) -> None:
        """One by one, in the order that all use, so that two processes do not each get a part."""
        for node in (nodes := await self._primaries(False)):
            await self._begin([node], b"IFDUE")
            if first_word(self.failures.get(node)) == "BUILDING":
                del self.failures[node]
                self._lost, self._ids, self.yielded = self._ids, {}, True
                return
        if self._ids:
            asked = self._ids.keys() | self.failures.keys()
            await self._begin([node for node in nodes if node not in asked])

    async def _scan(self, stopping: Event | None) -> None:
        self.scanned = True
        began = monotonic()
        self._runtime.spawn(self._keep_alive(done := self._runtime.event()))
        try:
            with views.Load(()) as load:
                _check_view(load, began)
                await self._add_all(stopping)
            _check_view(load, began)
        finally:
            done.set()

    async def _add_all(self, stopping: Event | None) -> None:
        add, batch = self._namespace.add, []
        async with scanning(self._recipe.scan, self._runtime, lambda: self._count) as keys:
            async for key in keys:
                if stopping and stopping.is_set():
                    raise Stopped
                self._count += 1
                batch.append(add(key))
                if len(batch) == _BATCH:
                    await self._add(batch)
                    if not self._ids:
                        break
        if batch:
            await self._add(batch)

    async def _add(self, batch: list[bytes]) -> None:
        await self._each(b"ADD", Packed(batch))
        batch.clear()

    async def _keep_alive(self, done: Event) -> None:
        """Or every other process would start a scan too, while a slow query has given no row."""
        count, progressed = 0, monotonic()
        while not await done.within(_HEARTBEAT):
            if count < self._count:
                count, progressed = self._count, monotonic()
            elif monotonic() >= progressed + _HUNG_AFTER:
                log.warning("the scan for %r hangs, so others may take over", self._recipe.prefix)
                return
            adds = {node: (b"ADD", id, self._prefix) for node, id in self._ids.copy().items()}
            await _send(self._link, self._runtime, adds)

    async def _each(self, verb: bytes, *arguments: Any) -> None:
        commands = {node: (verb, id, *arguments) for node, id in self._ids.items()}
        for node, reply in (await _send(self._link, self._runtime, commands)).items():
            if isinstance(reply, Exception):
                self.failures[node] = reply
                self._lost[node] = self._ids.pop(node)

    async def _abort(self, ids: dict[str, Any], error: BaseException | None = None) -> None:
        commands = {node: (b"ABORT", id) for node, id in ids.items()}
        for node, reply in (await _send(self._link, self._runtime, commands)).items():
            if isinstance(reply, Exception) and (noted := error or self.failures.get(node)):
                noted.add_note(f"cacheaside: the filter's build was not aborted: {reply}")


class Filters:
    def __init__(self, link: Link, runtime: Runtime, namespace: Callable[[], Namespace]) -> None:
        self._link = link
        self._runtime = runtime
        self._namespace = namespace

    def new_build(self, recipe: Recipe) -> Build:
        return Build(self._link, self._runtime, self._namespace(), recipe)

    async def build(self, recipe: Recipe) -> int:
        build = self.new_build(recipe)
        count = await build.run()
        for node, error in build.failures.items():
            if count is not None:
                error.add_note(f"cacheaside: {node} has no new filter, but other primaries have")
            raise error
        return count or 0

    async def drop(self, prefix: Key) -> None:
        command = (b"DROP", self._namespace().add(prefix))
        commands = dict.fromkeys(await self._link.primaries(True), command)
        for reply in (await _send(self._link, self._runtime, commands)).values():
            if isinstance(reply, Exception):
                raise reply


async def _send(link: Link, runtime: Runtime, commands: dict[str, Command]) -> dict[str, Any]:
    jobs = [link.send_to(node, (_FILTER, *command)) for node, command in commands.items()]
    replies = [await jobs[0]] if len(jobs) == 1 else await runtime.gather(jobs)
    return dict(zip(commands, replies, strict=True))


def _address(node: str) -> tuple[str, int]:
    host, _, port = node.rpartition(":")
    return (host, int(port)) if port.isdigit() else (node, 0)


def _check_view(load: views.Load, began: float) -> None:
    if load.oldest_transaction < began:
        raise CacheError(
            "a filter's scan cannot run in a transaction that began before the build: it would"
            " hide the rows inserted in between"
        )
