"""Takes a buffer's batches from Redis, has them saved, invalidates, and confirms them."""

import inspect
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from math import inf
from time import monotonic, time
from typing import Any

from . import _saving as saving
from . import _tables as tables
from ._background import Backoff
from ._buffer import Writer
from ._changes import Changes, Invalidation
from ._databases import Connection, Database, check_done
from ._engine import Engine
from ._errors import CacheError, WaitTimeout
from ._keys import readable
from ._row_errors import is_rows_fault, is_undecodable
from ._runtime import Event
from ._saving import Batch, Dead, Outcome, Rows
from ._stats import described, log
from ._values import Keys, Seconds, millis

_MAX_PAUSE = 10.0
_POLL = 0.05
_PRUNE_EVERY = 60.0
_DAY = 24 * 3600 * 1000


@dataclass(frozen=True, slots=True)
class _Claim:
    batch: Batch
    until: float
    process: int


class _Round:
    """Tells when the writes from before its start are gone, as the buffer may never be empty."""

    def __init__(self) -> None:
        self.began = monotonic()
        self.rows_left: int | None = None
        """Of those that were there at first. It leaves out what other workers have saved."""
        self.has_older = False
        """By the server's clock, which takes the rows from a faster one's for younger."""
        self.progressed = self.began
        """When any worker was last seen to have saved a batch."""
        self._first_batch = b""

    async def look(self, engine: Engine, key: bytes) -> bool:
        """False if the buffer is empty."""
        elapsed = (monotonic() - self.began) * 1000
        if not (info := await _ask(engine, "CACHEASIDE.BUFINFO", key)):
            return False
        fields = info if isinstance(info, dict) else dict(zip(info[::2], info[1::2], strict=True))
        first = self.rows_left is None
        if first:
            self.rows_left = fields[b"ids"]
        if fields[b"first_batch"] != self._first_batch:
            self._first_batch, self.progressed = fields[b"first_batch"], monotonic()
        # The server counts in whole milliseconds.
        self.has_older = first or fields[b"oldest_ms"] + 2 >= elapsed
        return True

    def count(self, batch: Batch) -> None:
        self.rows_left = max(0, (self.rows_left or 0) - len(batch.rows))
        self.progressed = monotonic()


class Drainer:
    """It needs no lock: Redis hands out one batch at a time, whoever asks."""

    def __init__(
        self,
        buffer: Writer,
        save: Callable[..., Any],
        database: Database | None,
        invalidates: Callable[[Any], Keys] | None,
        interval: Seconds,
        lease: Seconds,
    ) -> None:
        if inspect.iscoroutinefunction(invalidates):
            raise TypeError("invalidates must be a plain function")
        self._buffer = buffer
        self._save = save
        self._database = database
        self._invalidates = invalidates
        self._interval = millis("interval", interval) / 1000
        self._lease = millis("lease", lease)
        self._backoff = Backoff(_MAX_PAUSE)
        self._failed: list[_Claim] = []
        """Kept for the next attempt, as nobody can claim it again before its lease is up."""
        self._prepared: bytes | None = None
        self._prune_at = -inf

    def check(self) -> None:
        """Raises if the cache has no Redis yet."""
        self._buffer.engine()

    async def step(self, stopping: Event) -> float:
        """Later writes wait for the next round, or steady ones would be saved one by one."""
        engine, key, round, busy = self._buffer.engine(), self._buffer.key, _Round(), False
        try:
            while not stopping.is_set() and await round.look(engine, key):
                if not (round.rows_left and round.has_older):
                    break
                if not (claim := await self._claim(engine, key)):
                    break
                busy = True
                await self._finish(engine, claim)
                round.count(claim.batch)
                self._backoff.reset()
        finally:
            if busy:
                await engine.runtime.release_databases()
        self._backoff.reset()
        return max(0, round.began + self._interval - monotonic())

    def failed(self, error: BaseException) -> float:
        pause = self._backoff.next()
        message = "the worker of the buffer %r failed, and tries again in %g s: %s"
        log.error(message, self._buffer.name, pause, described(error), exc_info=error)
        with suppress(CacheError):  # The cache has no Redis.
            self._buffer.engine().counters.add("worker_failures")
        return pause

    async def flush(self, wait: Seconds) -> None:
        patience = millis("wait", wait, 0) / 1000
        engine, key, round, alone = self._buffer.engine(), self._buffer.key, _Round(), True
        while await round.look(engine, key) and (round.has_older or (alone and round.rows_left)):
            if claim := await self._claim(engine, key):
                await self._finish(engine, claim)
                round.count(claim.batch)
            elif monotonic() < round.progressed + patience:
                alone = False
                await engine.runtime.sleep(_POLL)
            else:
                raise WaitTimeout(f"another worker has a batch of {self._buffer.name!r}")

    async def _claim(self, engine: Engine, key: bytes) -> _Claim | None:
        try:
            claim = self._failed.pop()
            if monotonic() < claim.until and claim.process == os.getpid():
                return claim
        except IndexError:
            pass
        until = monotonic() + self._lease / 1000
        reply = await _ask(engine, "CACHEASIDE.BUFCLAIM", key, b"LEASE", self._lease)
        return (
            _Claim(Batch(key, reply[0].decode(), reply[1]), until, os.getpid()) if reply else None
        )

    async def _finish(self, engine: Engine, claim: _Claim) -> None:
        batch = claim.batch
        try:
            dead = await self._store(engine, batch)
            await self._invalidate(engine, batch, dead)
            await _ask(engine, "CACHEASIDE.BUFSAVED", batch.key, batch.name)
        except BaseException:
            self._failed.append(claim)
            raise
        if self._database and monotonic() >= self._prune_at:
            await self._prune(engine, self._database, batch)

    async def _store(self, engine: Engine, batch: Batch) -> set[int]:
        """Answers the places of the rows that are dead."""
        if not self._database:
            parsed = list(map(self._buffer.parse, batch.rows))
            check_done(await engine.runtime.resolve(self._save(parsed, batch.name)))
            self._report(engine, batch, Outcome(len(parsed), {}, set()))
            return set()
        rows, unusable = self._parse(batch)
        job = partial(self._store_in, batch, rows, unusable)
        outcome = await self._database.run(engine.runtime, job)
        self._report(engine, batch, outcome)
        return outcome.dead | unusable.keys()

    def _parse(self, batch: Batch) -> tuple[Rows, Dead]:
        rows, unusable = {}, {}
        for place, raw in enumerate(batch.rows):
            try:
                row = self._buffer.parse(raw)
            except Exception as error:
                if not is_undecodable(error):
                    raise
                unusable[place] = described(error)
                continue
            try:
                self._keys_of(row.id)
            except Exception as error:
                # Once saved, it could never be invalidated. Any other error may end with the save.
                if is_rows_fault(error):
                    unusable[place] = described(error)
                    continue
            rows[place] = row
        return Rows(rows, lambda place: self._buffer.parse(batch.rows[place])), unusable

    def _store_in(self, batch: Batch, rows: Rows, unusable: Dead, db: Connection) -> Outcome:
        if self._prepared != batch.key:
            tables.prepare(db, tables.column_key(batch.key))
        # After a failure the tables are looked for again.
        self._prepared = None
        outcome = saving.save(db, batch, rows, unusable)
        self._prepared = batch.key
        return outcome

    def _report(self, engine: Engine, batch: Batch, outcome: Outcome) -> None:
        engine.counters.add("repeated_batches" if outcome.repeated else "saved_batches")
        engine.counters.add("saved_rows", outcome.saved)
        if died := outcome.died:
            engine.counters.add("dead_rows", len(died))
            # The rest of a reason may quote the values of rows.
            kinds = ", ".join(sorted({reason.partition(":")[0] for reason in died.values()}))
            message = "%d rows of the buffer %r went to cacheaside_dead_rows, in batch %s: %s"
            log.error(message, len(died), readable(batch.key), batch.name, kinds)

    def _keys_of(self, id: Any) -> tuple[bytes, ...]:
        keys = self._invalidates(id) if self._invalidates else ()
        if not isinstance(keys, Iterable):
            raise TypeError(f"invalidates returns a key or a list of keys, not {keys!r}")
        return self._buffer.namespace().add_all(keys)

    async def _invalidate(self, engine: Engine, batch: Batch, dead: set[int]) -> None:
        if not self._invalidates:
            return
        changes, failure = Changes(), None
        for place, (id, _, _) in enumerate(batch.rows):
            try:
                changes.invalidations += map(Invalidation, self._keys_of(self._buffer.parse_id(id)))
            except Exception as error:
                # A dead row must hold up no other.
                if place not in dead:
                    failure = failure or error
        # At once, whatever transaction a caller of `flush` is in.
        await engine.writes.send(changes)
        if failure:
            raise failure

    async def _prune(self, engine: Engine, database: Database, batch: Batch) -> None:
        self._prune_at = monotonic() + _PRUNE_EVERY
        key, before = tables.column_key(batch.key), min(batch.born, int(time() * 1000)) - _DAY
        try:
            await database.run(engine.runtime, lambda db: tables.prune(db, key, before))
        except Exception as error:
            log.warning("cacheaside_batches was not pruned: %s", described(error))


async def _ask(engine: Engine, *command: Any) -> Any:
    [reply] = await engine.link.send_all([command])
    if isinstance(reply, Exception):
        raise reply
    return reply
