"""Runs loaders, stores what is safe to store, and ends every token that it is handed."""

import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

from . import _views as views
from ._changes import Changes
from ._errors import Outdated, Unavailable, WaitTimeout
from ._extender import Extender
from ._keys import readable
from ._link import GET, Lease, Link, leases_in, unpin
from ._options import Plan, versioned
from ._outages import raise_mistakes
from ._refreshes import Refreshes
from ._runtime import Command, Job, Runtime
from ._slots import Slots
from ._source_errors import source_is_failing
from ._stats import Counters, log
from ._transactions import Send, Transaction, defer
from ._values import EncodedEntry, Entry, Loaded

Source = Callable[[list[bytes]], Job[Mapping[bytes, Any]]]
"""Any loader, in batch form. A key that it leaves out has no row."""

RELEASE, FAIL = "CACHEASIDE.RELEASE", "CACHEASIDE.FAIL"
_ALL = (b"ALL",)

# How long a database's replica has to catch up with a version.
_CATCH_UP = 1.0
_MAX_DEFERRED = 10_000
_MAX_CLOSING = 60.0


@dataclass(slots=True)
class Filled:
    found: dict[bytes, EncodedEntry] = field(default_factory=dict)
    stored: int = 0
    private: bool = False
    """It was read from a view, and is right for its own caller alone."""


class Loads:
    def __init__(
        self,
        link: Link,
        runtime: Runtime,
        counters: Counters,
        send_later: Send,
        max_fallback_loads: int,
    ) -> None:
        self._link = link
        self._runtime = runtime
        self._counters = counters
        self._send_later = send_later
        self._may_fall_back = max_fallback_loads > 0
        self._slots = Slots(runtime, max_fallback_loads)
        self._extender = Extender(link, runtime)
        self._refreshes = Refreshes(runtime)

    async def fill(
        self, leases: Sequence[Lease], source: Source, plan: Plan, slots: Slots | None = None
    ) -> Filled:
        """Loads in one call and writes back.

        A fenced value is still right for this caller, who arrived before the load began.
        """
        began, outer = monotonic(), sys.exception()
        filled = Filled()
        left = list(leases)
        load = views.Load({lease.key for lease in leases}, slots)
        give_up, pause = math.inf, 0.05
        try:
            self._extender.add(leases, plan)
            while True:
                with load:
                    rows = await self._call(source, left)
                old = load.since < began
                filled.private = old or load.in_doubt or bool(load.uncommitted)
                ready = [each for each in left if not _behind(each, rows[each.key], plan, old)]
                await self._keep(ready, rows, plan, load, began, filled)
                left = [lease for lease in left if lease.key not in filled.found]
                if not left:
                    return filled
                give_up = min(give_up, monotonic() + _CATCH_UP)
                if monotonic() >= give_up:
                    break
                await self._runtime.sleep(min(pause, give_up - monotonic()))
                pause *= 2
            # A caller's own min_version says nothing to others about the source.
            lagging = [each for each in left if _below(rows[each.key].version, each.floor)]
            await self._link.end(lagging, FAIL, plan.backoff)
            key = left[0].key
            left = [lease for lease in left if lease not in lagging]
            raise Outdated(f"version {rows[key].version} of {readable(key)!r} is too old")
        except BaseException as error:
            if not isinstance(error, Exception):
                await self._link.end(left, RELEASE)
            elif source_is_failing(error, plan.back_off_on, outer):
                await self._link.end(left, FAIL, plan.backoff)
            else:
                await self._link.end(left, RELEASE, _ALL)
            raise
        finally:
            self._extender.remove(leases)
            unpin(lease for lease in leases if lease.key in filled.found)

    async def _call(self, source: Source, leases: list[Lease]) -> dict[bytes, Loaded[Any]]:
        keys = [lease.key for lease in leases]
        try:
            results = await source(keys)
        except Exception:
            self._counters.add("loader_errors")
            raise
        rows = ((key, results.get(key)) for key in keys)
        return {key: row if isinstance(row, Loaded) else Loaded(row) for key, row in rows}

    async def _keep(
        self,
        leases: list[Lease],
        rows: dict[bytes, Loaded[Any]],
        plan: Plan,
        load: views.Load,
        began: float,
        filled: Filled,
    ) -> None:
        """Stores the rows now, or when what they were read from is committed, or never."""
        found, stores = {}, {}
        age = monotonic() - (began if load.in_doubt else min(began, load.since))
        for lease in leases:
            row = rows[lease.key]
            # An earlier view of the primary may be from before the version that is known.
            current = row.primary and row.version is None and load.since >= began
            version = lease.floor if current else row.version
            data = plan.encode(row.value)
            found[lease.key] = Entry(data, "loaded", version, age)
            stores[lease.key] = (*plan.store(lease.key, data, row), *versioned(version))
        held = [lease for lease in leases if lease.token]
        if load.in_doubt:
            await self._link.end(held, RELEASE, _ALL)
        elif transactions := load.uncommitted:
            since = load.since
            if plan.leased:
                held, since = await self._give_way(held), min(since, began)
            kept = transactions[0].loaded
            held = held[: max(_MAX_DEFERRED - len(kept), 0)]
            for key, token, *_ in held:
                check = ("CACHEASIDE.CHECK", key, token, *plan.tags_of(rows[key]))
                kept[self._name(key)] = found[key], check
            if writes := [_write_back(stores[lease.key], lease, since) for lease in held]:
                defer(transactions, Changes(stores=writes), self._send_later)
        elif held:
            writes = [_write_back(stores[lease.key], lease, load.since) for lease in held]
            replies = await self._runtime.shield(self._link.send_all(writes))
            raise_mistakes(replies)
            filled.stored += replies.count(b"OK")
        filled.found |= found

    async def _give_way(self, leases: list[Lease]) -> list[Lease]:
        """Trades leases for tokens that keep nobody waiting for this caller's commit."""
        await self._link.end(leases, RELEASE, _ALL)
        keys = [lease.key for lease in leases]
        replies = await self._link.send_all([(GET, key, b"LEASE", 0, b"NOSTALE") for key in keys])
        return leases_in(zip(keys, replies, strict=True))

    def _name(self, key: bytes) -> tuple[object, ...]:
        return self._send_later, views.caller(), key

    def keeper(self, key: bytes) -> Transaction | None:
        """The transaction in which this caller has loaded the key, and waits to store it."""
        for transaction in views.open_transactions():
            if transaction.loaded and self._name(key) in transaction.loaded:
                return transaction
        return None

    async def kept(self, keys: Sequence[bytes]) -> dict[bytes, EncodedEntry]:
        """Those values, unless somebody has changed their keys since. Then they are forgotten."""
        keepers = {key: keeper.loaded for key in keys if (keeper := self.keeper(key))}
        kept = {key: loaded.pop(self._name(key)) for key, loaded in keepers.items()}
        replies = await self._link.send_all([check for _, check in kept.values()])
        good = [key for key, reply in zip(kept, replies, strict=True) if reply == 1]
        for key in good:
            keepers[key][self._name(key)] = kept[key]
        return {key: kept[key][0] for key in good}

    async def refresh(self, leases: Sequence[Lease], source: Source, plan: Plan) -> None:
        """`fill` in the background, where only the log can be told of an error."""

        async def job() -> None:
            try:
                await self.fill(leases, source, plan)
            except Exception:
                log.exception("the refresh of %r failed", readable(leases[0].key))

        # Their time runs while they queue.
        self._extender.add(leases, plan)
        if not self._refreshes.add(job):
            self._extender.remove(leases)
            await self._link.end(leases, RELEASE)

    @property
    def has_slot(self) -> bool:
        """A loader that reads through the cache must not wait for a second fallback slot."""
        return any(load.slots is self._slots for load in views.running_loads())

    async def fall_back(
        self, keys: list[bytes], source: Source, plan: Plan, deadline: float
    ) -> Filled:
        """Loads without Redis. There is no token, so nothing is stored."""
        if not self._may_fall_back:
            raise Unavailable("Redis is down, and max_fallback_loads is 0")
        # The loads that have the slots may be waiting for this caller's database connection.
        exempt = self.has_slot or views.in_view()
        if not exempt and not await self._slots.take(deadline - monotonic()):
            raise WaitTimeout("Redis is down, and max_fallback_loads loads are running")
        try:
            self._counters.add("fallback_loads")
            return await self.fill([Lease(key) for key in keys], source, plan, self._slots)
        finally:
            if not exempt:
                self._slots.release()

    async def close(self) -> None:
        await self._refreshes.drain(_MAX_CLOSING)
        self._extender.close()


def _below(version: int | None, floor: int | None) -> bool:
    return version is not None and floor is not None and version < floor


def _behind(lease: Lease, row: Loaded[Any], plan: Plan, old_view: bool) -> bool:
    # An old view cannot catch up, and its row is the one that the source would give this caller.
    floor = None if old_view else lease.floor
    return _below(row.version, floor) or _below(row.version, plan.min_version)


def _write_back(store: Command, lease: Lease, since: float) -> Command:
    command = (*store, b"TOKEN", lease.token)
    if since < lease.granted:
        command += (b"BACKDATE", math.ceil((lease.granted - since) * 1000))
    return command
