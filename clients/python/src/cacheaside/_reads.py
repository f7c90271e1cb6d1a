"""The read-through loop, for one key and for many."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any, TypeGuard

from ._coalescer import Coalescer
from ._errors import Outdated, Unavailable, WaitTimeout
from ._link import FAILURES, Answer, FirstTry, Link, is_outage
from ._loads import EncodedEntry, Lease, Loads, Source
from ._options import Plan
from ._runtime import Command
from ._stats import log
from ._values import Entry, Key

HIT, STALE, MISS, WAIT, UNAVAILABLE = b"hit", b"stale", b"miss", b"wait", b"unavailable"

Loader = Callable[[], Any]
BatchLoader = Callable[[list[Any]], Any]
KeyOf = Callable[[Any], Key] | None


def _number(digits: bytes | None) -> int | None:
    return None if digits is None else int(digits)


def is_plain_hit(first: FirstTry) -> TypeGuard[Answer]:
    return type(first) is list and first[0] == HIT and first[2] is None


def _found(answer: Answer) -> EncodedEntry:
    status, data, _, version, age = answer
    return Entry(data, "hit" if status == HIT else "stale", _number(version), age / 1000)


def hit_entry(answer: Answer, plan: Plan) -> Entry[Any]:
    return Entry(plan.decode(answer[1]), "hit", _number(answer[3]), answer[4] / 1000)


def _lease(key: Key, answer: Answer) -> Lease:
    return Lease(key, answer[2], _number(answer[3]))


def _behind(found: EncodedEntry, *floors: int | None) -> bool:
    return found.version is not None and any(found.version < (floor or 0) for floor in floors)


def _refusal(key: Key) -> Unavailable:
    return Unavailable(f"the source of {key!r} is backing off or at its load limit")


class Reads:
    def __init__(self, link: Link, max_fallback_loads: int) -> None:
        self._link = link
        self._runtime = link.runtime
        self._loads = Loads(link, max_fallback_loads)
        self._coalescer = Coalescer(link.runtime, link.counters)

    async def get(self, key: Key, loader: Loader, plan: Plan, first: FirstTry) -> Entry[Any]:
        async def source(_: list[Key]) -> Mapping[Key, Any]:
            return {key: await self._runtime.resolve(loader())}

        answer = await self._link.resume(key, plan.read, first)
        try:
            found = await self._resolve(key, answer, source, plan, monotonic() + plan.wait)
        except Exception as error:
            found = (await self._stale_or_raise([key], plan, error))[key]
        return found._replace(value=plan.decode(found.value))

    async def get_many(
        self, items: Iterable[Any], loader: BatchLoader, key_of: KeyOf, plan: Plan
    ) -> dict[Any, Any]:
        by_key, source = self._batch(_batchable(items, plan), loader, key_of)
        found: dict[Key, EncodedEntry] = {}
        try:
            await self._resolve_many(list(by_key), source, plan, found)
        except Exception as error:
            found |= await self._stale_or_raise(
                [key for key in by_key if key not in found], plan, error
            )
        return {item: plan.decode(found[key].value) for key, item in by_key.items()}

    async def preload(
        self, items: Iterable[Any], loader: BatchLoader, key_of: KeyOf, batch_size: int, plan: Plan
    ) -> int:
        if batch_size < 1:
            raise ValueError(f"batch_size is at least 1, not {batch_size!r}")
        rest = iter(_batchable(items, plan))
        loaded = 0
        while batch := list(islice(rest, batch_size)):
            by_key, source = self._batch(batch, loader, key_of)
            keys = list(by_key)
            # In a cluster a batch takes many load slots, so it may need several rounds.
            while keys:
                answers, leases = await self._claim(keys, (*plan.read, b"RELOAD"))
                if not leases:
                    for key, answer in answers.items():
                        if isinstance(answer, Exception):
                            raise answer
                        if answer[0] == UNAVAILABLE:
                            raise _refusal(key)
                    break
                filled = await self._loads.fill(leases, source, plan)
                loaded += len(filled)
                keys = [key for key in keys if key not in filled]
        return loaded

    async def _resolve(
        self, key: Key, answer: Answer | None, source: Source, plan: Plan, deadline: float
    ) -> EncodedEntry:
        pause = 0.05
        while True:
            try:
                if found := await self._step(key, answer, source, plan, deadline):
                    return found
            except Outdated:
                # Give the database's replica time to catch up.
                if monotonic() + pause > deadline:
                    raise
                await self._runtime.sleep(pause)
                pause *= 2
            answer = await self._link.read(key, plan.read)

    async def _step(
        self, key: Key, answer: Answer | None, source: Source, plan: Plan, deadline: float
    ) -> EncodedEntry | None:
        if answer is None:
            fall_back = partial(self._fall_back, key, source, plan, deadline)
            if self._loads.nested:
                return await fall_back()  # A group's leader might wait for this caller's slot.
            return await self._coalescer.share((key, plan.min_version), fall_back, deadline)
        if answer[0] == WAIT or (answer[0] == UNAVAILABLE and plan.wait_for_slot):
            if monotonic() >= deadline:
                raise WaitTimeout(f"timed out waiting for another caller's load of {key!r}")
            wait = partial(self._wait, key, source, plan, deadline)
            return await self._coalescer.share((key, plan.read), wait, deadline)
        return await self._load_or_serve(key, answer, source, plan)

    async def _wait(
        self, key: Key, source: Source, plan: Plan, deadline: float
    ) -> EncodedEntry | None:
        while (left := deadline - monotonic()) > 0:
            answer = await self._link.wait(key, plan.read, left)
            if answer is None:
                break
            if answer[0] != WAIT:
                return await self._load_or_serve(key, answer, source, plan)
        return None

    async def _load_or_serve(
        self, key: Key, answer: Answer, source: Source, plan: Plan
    ) -> EncodedEntry:
        if answer[0] == UNAVAILABLE:
            raise _refusal(key)
        if answer[2] is None:
            return _found(answer)
        lease = _lease(key, answer)
        if answer[0] != MISS and plan.background:
            self._loads.refresh([lease], source, plan)
            return _found(answer)
        filled = await self._loads.fill([lease], source, plan)
        return _current(key, filled[key], lease.floor, plan.min_version)

    async def _fall_back(
        self, key: Key, source: Source, plan: Plan, deadline: float
    ) -> EncodedEntry:
        loaded = await self._loads.fall_back([key], source, plan, deadline)
        return _current(key, loaded[key], plan.min_version)

    async def _resolve_many(
        self, keys: list[Key], source: Source, plan: Plan, found: dict[Key, EncodedEntry]
    ) -> None:
        """Never waits while it holds a token, so batches that overlap cannot deadlock."""
        deadline = None
        while keys := [key for key in keys if key not in found]:
            results, leases = await self._claim(keys, plan.read)
            answers = {key: r for key, r in results.items() if not isinstance(r, Exception)}
            found |= {key: _found(r) for key, r in answers.items() if r[0] in (HIT, STALE)}

            filled = {}
            if leases and plan.background and all(lease.key in found for lease in leases):
                self._loads.refresh(leases, source, plan)
            elif leases:
                filled = await self._loads.fill(leases, source, plan)

            deadline = deadline or monotonic() + plan.wait
            for key, _, floor in leases if filled else ():
                if not _behind(filled[key], floor):
                    found[key] = filled[key]
                else:
                    answer = await self._link.read(key, plan.read)
                    found[key] = await self._resolve(key, answer, source, plan, deadline)
            if down := [key for key in keys if key not in answers]:
                found |= await self._loads.fall_back(down, source, plan, deadline)

            # After a load the other answers are old, and its own slots may have caused refusals.
            if not filled and (blocked := [key for key in keys if key not in found]):
                key = blocked[0]
                found[key] = await self._resolve(key, answers[key], source, plan, deadline)

    async def _claim(self, keys: list[Key], options: Command) -> tuple[dict[Key, Any], list[Lease]]:
        """Each key's answer, or the outage that it met, and the leases among the answers."""
        answers = await self._link.read_many(keys, options)
        leases = [
            _lease(key, answer)
            for key in keys
            if not isinstance(answer := answers[key], Exception) and answer[2] is not None
        ]
        for answer in answers.values():
            if isinstance(answer, Exception) and not is_outage(answer):
                await self._loads.end(leases)
                raise answer
        return answers, leases

    async def _stale_or_raise(
        self, keys: Sequence[Key], plan: Plan, error: Exception
    ) -> dict[Key, EncodedEntry]:
        """Stale-if-error: an old value for every key, or else the error."""
        found = {}
        for key in keys if plan.stale_if_error else ():
            if not (old := await self._peek(key, plan)):
                break
            found[key] = old._replace(status="stale")
        if not found or len(found) < len(keys):
            if isinstance(error, Unavailable):
                self._link.counters.add("unavailable")
            raise error
        self._link.counters.add("stale_on_error")
        # A refusal repeats for every reader, and the failure behind it was already reported.
        if not isinstance(error, Unavailable):
            log.error("serving an old value of %r, as its load failed", keys[0], exc_info=error)
        return found

    async def _peek(self, key: Key, plan: Plan) -> EncodedEntry | None:
        if self._link.is_down(key):
            return None
        try:
            answer = await self._link.send_to_primary(key, ("CACHEASIDE.PEEK", key))
        except FAILURES:
            return None
        if answer[0] == MISS:
            return None
        old = _found(answer)
        if plan.min_version is not None and (old.version is None or _behind(old, plan.min_version)):
            return None
        return old

    def _batch(
        self, items: Iterable[Any], loader: BatchLoader, key_of: KeyOf
    ) -> tuple[dict[Key, Any], Source]:
        by_key: dict[Key, Any] = {}
        for item in items:
            key = key_of(item) if key_of else item
            if not isinstance(key, (str, bytes)):
                raise TypeError(f"{key!r} is not a key: pass key= to make keys from ids")
            if by_key.setdefault(key, item) != item:
                raise ValueError(f"{by_key[key]!r} and {item!r} have the same key, {key!r}")

        async def source(keys: list[Key]) -> Mapping[Key, Any]:
            asked = {by_key[key]: key for key in keys}
            rows = await self._runtime.resolve(loader(list(asked)))
            if not isinstance(rows, Mapping):
                raise TypeError(f"a batch loader returns a mapping, not {type(rows).__name__}")
            # Rows under the wrong ids ("7" for 7) would otherwise be cached as "no such row".
            if strays := [item for item in rows if item not in asked]:
                raise ValueError(f"the loader returned {strays[0]!r}, which it was not asked for")
            return {asked[item]: row for item, row in rows.items()}

        return by_key, source


def _current(key: Key, found: EncodedEntry, *floors: int | None) -> EncodedEntry:
    if _behind(found, *floors):
        raise Outdated(f"the loader returned version {found.version} of {key!r}, which is too old")
    return found


def _batchable(items: Iterable[Any], plan: Plan) -> Iterable[Any]:
    if isinstance(items, (str, bytes)):
        raise TypeError("a batch takes several keys, not one string")
    if plan.min_version is not None:
        raise TypeError("min_version is for one key, not for a batch")
    return items
