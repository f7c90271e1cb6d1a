"""Runs loaders, and ends every token that it is handed."""

from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from time import monotonic
from typing import Any, NamedTuple

from ._errors import Unavailable, WaitTimeout
from ._link import Link, raise_mistakes
from ._options import Plan, versioned
from ._runtime import Command, Event, Job
from ._slots import Slots
from ._stats import log
from ._values import Entry, Key, Loaded

EncodedEntry = Entry[bytes | None]
"""Still encoded, so that callers who share one do not share a mutable object."""

Source = Callable[[list[Key]], Job[Mapping[Key, Any]]]
"""Any loader, in batch form. A key that it leaves out has no row."""

# The caches in which this call stack holds a fallback slot. A loader that reads through the
# cache must not wait for a second one.
_holding: ContextVar[tuple["Loads", ...]] = ContextVar("cacheaside_holding", default=())


class Lease(NamedTuple):
    key: Key
    token: bytes
    floor: int | None
    """The source is known to be at this version or later."""


class Loads:
    def __init__(self, link: Link, max_fallback_loads: int) -> None:
        self._link = link
        self._runtime = link.runtime
        self._may_fall_back = max_fallback_loads > 0
        self._slots = Slots(link.runtime, max_fallback_loads)

    async def fill(
        self, leases: Sequence[Lease], source: Source, plan: Plan
    ) -> dict[Key, EncodedEntry]:
        """Loads in one call and writes back.

        A fenced value is still right for this caller, who arrived before the load began.
        """
        began = monotonic()
        done = type(self._runtime).event()
        ending: tuple[str, Command] = ("CACHEASIDE.RELEASE", ())
        try:
            if plan.extend_every and plan.extend_for:
                self._runtime.spawn(self._extend(leases, plan, done))
            try:
                rows = await self._call(source, [lease.key for lease in leases])
            except Exception:
                ending = ("CACHEASIDE.FAIL", plan.backoff)
                raise
            found, writes = {}, []
            for key, token, floor in leases:
                row = rows[key]
                version = floor if row.primary and row.version is None else row.version
                data = plan.encode(row.value)
                found[key] = Entry(data, "loaded", version, monotonic() - began)
                writes.append((*plan.store(key, data, row), b"TOKEN", token, *versioned(version)))
            raise_mistakes(await self._runtime.shield(self._link.send_all(writes)))
            return found
        except BaseException:
            await self.end(leases, *ending)
            raise
        finally:
            done.set()

    async def end(
        self, leases: Sequence[Lease], name: str = "CACHEASIDE.RELEASE", options: Command = ()
    ) -> None:
        commands = [(name, lease.key, lease.token, *options) for lease in leases]
        await self._runtime.shield(self._link.send_all(commands))

    def refresh(self, leases: Sequence[Lease], source: Source, plan: Plan) -> None:
        """`fill` in the background, where only the log can be told of an error."""

        async def job() -> None:
            try:
                await self.fill(leases, source, plan)
            except Exception:
                log.exception("the refresh of %r failed", leases[0].key)

        self._runtime.spawn(job())

    @property
    def nested(self) -> bool:
        return self in _holding.get()

    async def fall_back(
        self, keys: list[Key], source: Source, plan: Plan, deadline: float
    ) -> dict[Key, EncodedEntry]:
        """Loads without Redis. There is no token, so nothing is stored."""
        if not self._may_fall_back:
            raise Unavailable("Redis is down, and max_fallback_loads is 0")
        nested = self.nested
        if not nested and not await self._slots.take(deadline - monotonic()):
            raise WaitTimeout("Redis is down, and max_fallback_loads loads are running")
        mark = _holding.set((*_holding.get(), self))
        began = monotonic()
        try:
            self._link.counters.add("fallback_loads")
            rows = await self._call(source, keys)
        finally:
            _holding.reset(mark)
            if not nested:
                self._slots.release()
        age = monotonic() - began
        return {
            key: Entry(plan.encode(row.value), "loaded", row.version, age)
            for key, row in rows.items()
        }

    async def _call(self, source: Source, keys: list[Key]) -> dict[Key, Loaded[Any]]:
        try:
            results = await source(keys)
        except Exception:
            self._link.counters.add("loader_errors")
            raise
        rows = ((key, results.get(key)) for key in keys)
        return {key: row if isinstance(row, Loaded) else Loaded(row) for key, row in rows}

    async def _extend(self, leases: Sequence[Lease], plan: Plan, done: Event) -> None:
        # It stops at some point, so that a loader that hangs does not keep the key for ever.
        stop = monotonic() + plan.extend_for
        while leases and not await done.within(plan.extend_every) and monotonic() < stop:
            replies = await self._link.send_all(
                [("CACHEASIDE.EXTEND", lease.key, lease.token, *plan.lease) for lease in leases]
            )
            leases = [lease for lease, live in zip(leases, replies, strict=True) if live != 0]
