"""The read-through loop, for one key and for many."""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import islice
from time import monotonic
from typing import Any

from . import _views as views
from ._backlog import Backlog
from ._batches import BatchLoader, KeyOf, batch_source, check_batch, ids_by_key
from ._coalescer import Coalescer, Turn
from ._errors import Unavailable, UnsupportedValue, WaitTimeout
from ._keys import readable
from ._link import HIT, MISS, STALE, UNAVAILABLE, WAIT, Answer, Lease, Link, leases_in
from ._loads import RELEASE, Filled, Loads, Source
from ._near import Claim, Near
from ._options import Plan
from ._outages import raise_mistakes
from ._runtime import Command, Runtime
from ._source_errors import source_is_failing
from ._stats import Counters, log
from ._values import EncodedEntry, Entry, Key, Keys
from ._writes import Writes

_MAX_DECODE_ERRORS = 3


def _cached(answer: Answer, value: Any) -> Entry[Any]:
    version = None if answer[3] is None else int(answer[3])
    return Entry(value, "hit" if answer[0] == HIT else "stale", version, answer[4] / 1000)


def _refusal(key: bytes) -> Unavailable:
    return Unavailable(f"the source of {readable(key)!r} is backing off or at its load limit")


@dataclass(slots=True)
class Reads:
    link: Link
    runtime: Runtime
    counters: Counters
    backlog: Backlog
    loads: Loads
    writes: Writes
    coalescer: Coalescer
    near: Near

    def from_copy(self, key: Key, plan: Plan) -> Entry[Any] | None:
        """Comes before `get`, and is no coroutine, as running one would add half to a hit."""
        if views.is_deriving():
            return None
        name = plan.namespace.add(key)
        in_doubt = views.views.get() or self.backlog.keys or self.backlog.purges
        return None if in_doubt and self.avoids(name, plan) else self.near.read(name, plan)

    async def get(self, key: Key, loader: Callable[[], Any], plan: Plan, tags: Keys) -> Entry[Any]:
        """A plain hit ends here, as the layers below would add a tenth to it."""
        name = plan.namespace.add(key)
        options, answer = plan.read, None
        if in_view := views.in_view():
            options = plan.unleased.read
        in_doubt = in_view or self.backlog.keys or self.backlog.purges
        if not (in_doubt and self.avoids(name, plan)):
            if plan.near and not views.is_deriving():
                claim = Claim(self.near)
                try:
                    answer = await self.link.read(name, options, claim)
                finally:
                    self.near.keep(claim, [(name, answer)])
            else:
                answer = await self.link.read(name, options)
            if answer and answer[2] is None and answer[0] == HIT:
                try:
                    return _cached(answer, plan.decode(answer[1]))
                except Exception:
                    pass  # It is met again below.

        async def source(_: list[bytes]) -> Mapping[bytes, Any]:
            return {name: await self.runtime.resolve(loader())}

        try:
            read = _Read(self, source, plan.tagged(tags), in_view)
        except BaseException:
            await self.link.end(leases_in([(name, answer)]), RELEASE)
            raise
        return await read.one(name, answer)

    async def get_many(
        self, items: Iterable[Any], loader: BatchLoader, key_of: KeyOf, plan: Plan
    ) -> dict[Any, Any]:
        check_batch(items, plan)
        ids = ids_by_key(items, key_of, plan)
        found = self._from_copies(ids, plan) if plan.near else {}
        if left := [key for key in ids if key not in found]:
            found |= await _Read(self, batch_source(ids, loader, self.runtime), plan).many(left)
        return {item: found[key].value for key, item in ids.items() if found[key].value is not None}

    def _from_copies(self, keys: Iterable[bytes], plan: Plan) -> dict[bytes, Entry[Any]]:
        if views.is_deriving():
            return {}
        if views.views.get() or self.backlog.keys or self.backlog.purges:
            keys = [key for key in keys if not self.avoids(key, plan)]
        return {key: entry for key in keys if (entry := self.near.read(key, plan))}

    async def preload(
        self, items: Iterable[Any], loader: BatchLoader, key_of: KeyOf, batch_size: int, plan: Plan
    ) -> int:
        check_batch(items, plan)
        if batch_size < 1:
            raise ValueError(f"batch_size is at least 1, not {batch_size!r}")
        rest = iter(items)
        stored = 0
        while batch := list(islice(rest, batch_size)):
            ids = ids_by_key(batch, key_of, plan)
            stored += await _Read(self, batch_source(ids, loader, self.runtime), plan).reload(
                list(ids)
            )
        return stored

    def avoids(self, key: bytes, plan: Plan) -> bool:
        """Whether this caller knows better than Redis about the key."""
        if (self.backlog.keys or self.backlog.purges) and self.backlog.covers(key):
            return True
        return _has_written(key) or self.keeps(key, plan)

    def keeps(self, key: bytes, plan: Plan) -> bool:
        """Whether the caller's transaction has a value of its own that may do."""
        if not self.loads.keeper(key) or plan.max_age is not None or plan.min_version is not None:
            return False
        return not (_has_written(key) or self.writes.is_being_written(key))


def _has_written(key: bytes) -> bool:
    for view in views.views.get():
        if (transaction := view.transaction) and transaction.has_written(key):
            return True
    return False


def _is_loading(key: bytes) -> bool:
    return any(key in load.keys for load in views.running_loads())


class _Read:
    """One call that is not a plain hit."""

    def __init__(self, reads: Reads, source: Source, plan: Plan, in_view: bool = False) -> None:
        self._reads = reads
        self._link = reads.link
        self._loads = reads.loads
        self._source = source
        self._plan = plan.unleased if in_view else plan
        self._deadline = monotonic() + plan.wait
        self._found: dict[bytes, Entry[Any]] = {}
        self._refreshing: set[bytes] = set()
        self._decode_errors: dict[bytes, int] = {}

    async def one(self, key: bytes, answer: Answer | None) -> Entry[Any]:
        try:
            await self._resolve(key, answer)
        except Exception as error:
            if not await self._serve_cached([key], error):
                raise
        return self._found[key]

    async def many(self, keys: list[bytes]) -> dict[bytes, Entry[Any]]:
        try:
            while left := self._left(keys):
                await self._round(left)
        except Exception as error:
            if not await self._serve_cached(self._left(keys), error):
                raise
        return self._found

    async def reload(self, keys: list[bytes]) -> int:
        stored = 0
        # In a cluster a batch takes many load slots, so it may need several rounds.
        while keys:
            answers, leases = await self._claim(keys, (b"RELOAD",))
            if not leases:
                for key, answer in answers.items():
                    if isinstance(answer, Exception):
                        raise answer
                    if answer[0] == UNAVAILABLE:
                        raise _refusal(key)
                break
            filled = await self._fill(leases)
            stored += filled.stored
            keys = [key for key in keys if key not in filled.found]
        return stored

    def _left(self, keys: list[bytes]) -> list[bytes]:
        return [key for key in keys if key not in self._found]

    async def _options(self) -> Command:
        """For the next read. The caller's own last load may have opened a view."""
        if views.in_view():
            self._plan = self._plan.unleased
        if self._decode_errors:
            # Ages are whole milliseconds, and the bad entry must be past the one that it showed.
            await self._reads.runtime.sleep(0.002)
        return self._plan.read

    def _avoids(self, key: bytes) -> bool:
        hopeless = self._decode_errors.get(key, 0) >= _MAX_DECODE_ERRORS
        return hopeless or self._reads.avoids(key, self._plan)

    def _accept(self, key: bytes, found: EncodedEntry) -> None:
        try:
            self._found[key] = found._replace(value=self._plan.decode(found.value))
        except Exception as error:
            errors = self._decode_errors[key] = self._decode_errors.get(key, 0) + 1
            if errors > 2 * _MAX_DECODE_ERRORS:
                raise
            message = "the entry of %r does not decode, so it is loaded again: %r"
            self._reads.counters.warn("decode_errors", message, readable(key), error)
            # Refusing its age makes it a miss, with one load for all callers, and fences nobody.
            ages = (round(found.age * 1000), self._plan.max_age)
            self._plan = self._plan.but(max_age=min(age for age in ages if age is not None))

    async def _resolve(self, key: bytes, answer: Answer | None) -> None:
        while True:
            if found := await self._step(key, answer):
                self._accept(key, found)
            if key in self._found:
                return
            options = await self._options()
            answer = None if self._avoids(key) else await self._link.read(key, options)

    async def _step(self, key: bytes, answer: Answer | None) -> EncodedEntry | None:
        """None means: ask again."""
        plan = self._plan
        if answer is None:
            return await self._without_redis(key)
        if answer[0] == WAIT and (_is_loading(key) or not plan.leased):
            return (await self._fill([Lease(key)])).found[key]
        if answer[0] == WAIT or (answer[0] == UNAVAILABLE and plan.wait_for_slot and plan.leased):
            if monotonic() >= self._deadline:
                raise WaitTimeout(f"timed out waiting for another's load of {readable(key)!r}")
            wait = partial(self._wait, key)
            return await self._reads.coalescer.share((key, plan.read), wait, self._deadline)
        return (await self._load_or_serve(key, answer)).found[key]

    async def _wait(self, key: bytes, turn: Turn) -> EncodedEntry | None:
        while (left := self._deadline - monotonic()) > 0:
            answer = await self._link.wait(key, self._plan.read, left)
            if answer is None:
                turn.answer()
                return None
            if answer[0] == UNAVAILABLE:
                turn.answer(error=_refusal(key))
            elif answer[2] is not None:
                # The server may have a lease for the next caller too, as after "not found".
                turn.pass_on()
            if answer[0] != WAIT:
                filled = await self._load_or_serve(key, answer)
                if not filled.private:
                    turn.answer(filled.found[key])
                return filled.found[key]
        return None

    async def _load_or_serve(self, key: bytes, answer: Answer) -> Filled:
        if answer[0] == UNAVAILABLE:
            raise _refusal(key)
        if answer[0] != MISS and answer[2] is not None and self._plan.background:
            await self._loads.refresh([Lease.of(key, answer)], self._source, self._plan)
        elif answer[0] == MISS or answer[2] is not None:
            if answer[0] != MISS:
                self._refreshing.add(key)
            return await self._fill([Lease.of(key, answer)])
        return Filled({key: _cached(answer, answer[1])})

    async def _fill(self, leases: Sequence[Lease]) -> Filled:
        filled = await self._loads.fill(leases, self._source, self._plan)
        if filled.stored:
            self._reads.near.drop(filled.found)
        return filled

    async def _without_redis(self, key: bytes) -> EncodedEntry | None:
        if self._reads.keeps(key, self._plan):
            return (await self._loads.kept([key])).get(key)
        if _has_written(key):
            return (await self._fill([Lease(key)])).found[key]
        # The caller whose load it would share might be waiting for this one.
        if self._plan.leased and not (self._loads.has_slot or _is_loading(key)):
            name, work = (key, self._plan.min_version), partial(self._fall_back_for_all, key)
            if found := await self._reads.coalescer.share(name, work, self._deadline):
                return found
        return (await self._fall_back([key])).found[key]

    async def _fall_back(self, keys: list[bytes]) -> Filled:
        return await self._loads.fall_back(keys, self._source, self._plan, self._deadline)

    async def _fall_back_for_all(self, key: bytes, turn: Turn) -> EncodedEntry:
        outer = sys.exception()
        try:
            filled = await self._fall_back([key])
        except WaitTimeout:
            raise  # The others have deadlines of their own.
        except Exception as error:
            failing = source_is_failing(error, self._plan.back_off_on, outer)
            turn.answer(error=error if failing else None)
            raise
        turn.answer(None if filled.private else filled.found[key])
        return filled.found[key]

    async def _round(self, keys: list[bytes]) -> None:
        """Never waits while it holds a token, so batches that overlap cannot deadlock."""
        if views.in_view():
            kept = [key for key in keys if self._reads.keeps(key, self._plan)]
            for key, found in (await self._loads.kept(kept)).items():
                self._accept(key, found)
            keys = self._left(keys)
        results, leases = await self._claim([key for key in keys if not self._avoids(key)])
        answers = {key: r for key, r in results.items() if not isinstance(r, Exception)}
        cached = {key: _cached(r, r[1]) for key, r in answers.items() if r[0] in (HIT, STALE)}

        if leases and self._plan.background and all(lease.key in cached for lease in leases):
            await self._loads.refresh(leases, self._source, self._plan)
            leases = []
        self._refreshing.update(lease.key for lease in leases if cached.pop(lease.key, None))
        leases += [Lease(key) for key in keys if self._loads_unstored(key, answers.get(key))]
        try:
            loaded = (await self._fill(leases)).found if leases else {}
        finally:
            for key, found in cached.items():
                self._accept(key, found)
        if leases:
            self._deadline = monotonic() + self._plan.wait
        if down := [key for key in keys if key not in answers and key not in loaded]:
            loaded |= (await self._fall_back(down)).found
        for key, found in loaded.items():
            self._accept(key, found)

        # After a load the other answers are old, and its own slots may have caused refusals.
        if not loaded or (not leases and not views.in_view()):
            for key in [key for key, r in answers.items() if r[0] in (WAIT, UNAVAILABLE)][:1]:
                await self._resolve(key, answers[key])

    def _loads_unstored(self, key: bytes, answer: Answer | None) -> bool:
        if answer is None:
            return _has_written(key)
        if answer[0] == WAIT:
            return _is_loading(key) or not self._plan.leased
        return bool(answer[0] == MISS and answer[2] is None)

    async def _claim(
        self, keys: list[bytes], more: Command = ()
    ) -> tuple[dict[bytes, Any], list[Lease]]:
        """Each key's answer, or the outage that it met, and the leases among the answers."""
        options = await self._options()
        near, answers = self._reads.near, {}
        claim = Claim(near) if self._plan.near and not (more or views.is_deriving()) else None
        try:
            if keys:
                answers = await self._link.read_many(keys, (*options, *more), claim)
        finally:
            if claim:
                near.keep(claim, answers.items())
        leases = leases_in((key, answers[key]) for key in keys)
        try:
            raise_mistakes(answers.values())
        except Exception:
            await self._link.end(leases, RELEASE)
            raise
        return answers, leases

    async def _serve_cached(self, keys: Sequence[bytes], error: Exception) -> bool:
        """After a failed load, takes the cached values, if every key has one that will do."""
        counters = self._reads.counters
        wanted = self._plan.stale_if_error or self._refreshing.issuperset(keys)
        usable = not any(self._avoids(key) or self._link.is_down(key) for key in keys)
        if wanted and usable and not isinstance(error, UnsupportedValue):
            # Asked for again, as they may have been invalidated during the load.
            answers = await self._link.send_all([("CACHEASIDE.PEEK", key) for key in keys])
            for key, answer in zip(keys, answers, strict=True):
                if self._will_do(answer):
                    self._accept(key, _cached(answer, answer[1]))
        if not keys or any(key not in self._found for key in keys):
            if isinstance(error, Unavailable):
                counters.add("unavailable")
            return False
        counters.add("stale_on_error")
        # A refusal repeats for every reader, and the failure behind it was already reported.
        if not isinstance(error, Unavailable):
            message = "serving the cached value of %r, as its load failed"
            log.error(message, readable(keys[0]), exc_info=error)
        return True

    def _will_do(self, answer: Any) -> bool:
        plan = self._plan
        if isinstance(answer, Exception) or answer[0] == MISS:
            return False
        if answer[0] == STALE and not (plan.serve_stale or plan.stale_if_error):
            return False
        if plan.max_age is not None and answer[4] > plan.max_age:
            return False
        if plan.min_version is None:
            return True
        return answer[3] is not None and int(answer[3]) >= plan.min_version
