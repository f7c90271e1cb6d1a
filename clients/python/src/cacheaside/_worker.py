"""Takes a buffer's batches from Redis, has them saved, invalidates, and confirms them."""

import os
from collections.abc import Callable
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
from ._errors import WaitTimeout
from ._keys import readable
from ._row_errors import is_rows_fault
from ._runtime import Event
from ._saving import Batch, Dead
from ._stats import log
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
        engine, began, busy = self._buffer.engine(), monotonic(), False
        try:
            while not stopping.is_set() and await self._has_writes_from_before(began):
                if not (claim := await self._claim()):
                    break
                busy = True
                await self._finish(claim)
                self._backoff.reset()
        except Exception as error:
            pause = self._backoff.next()
            message = "the worker of the buffer %r failed, and tries again in %g s: %r"
            log.error(message, self._buffer.name, pause, error, exc_info=error)
            engine.counters.add("worker_failures")
            return pause
        finally:
            if busy:
                await engine.runtime.release_databases()
        self._backoff.reset()
        return max(0, began + self._interval - monotonic())

    async def flush(self, wait: Seconds) -> None:
        patience = millis("wait", wait, 0) / 1000
        began = progressed = monotonic()
        while await self._has_writes_from_before(began):
            if claim := await self._claim():
                await self._finish(claim)
                progressed = monotonic()
            elif monotonic() < progressed + patience:
                await self._buffer.engine().runtime.sleep(_POLL)
            else:
                raise WaitTimeout(f"another worker has a batch of {self._buffer.name!r}")

    async def _has_writes_from_before(self, moment: float) -> bool:
        """A buffer that is being written to may never be empty."""
        elapsed = (monotonic() - moment) * 1000
        if not (info := await self._ask("CACHEASIDE.BUFINFO", self._buffer.key)):
            return False
        fields = info if isinstance(info, dict) else dict(zip(info[::2], info[1::2], strict=True))
        # The server counts in whole milliseconds.
        return bool(fields[b"oldest_ms"] + 2 >= elapsed)

    async def _ask(self, *command: Any) -> Any:
        [reply] = await self._buffer.engine().link.send_all([command])
        if isinstance(reply, Exception):
            raise reply
        return reply

    async def _claim(self) -> _Claim | None:
        try:
            claim = self._failed.pop()
            if monotonic() < claim.until and claim.process == os.getpid():
                return claim
        except IndexError:
            pass
        key, until = self._buffer.key, monotonic() + self._lease / 1000
        reply = await self._ask("CACHEASIDE.BUFCLAIM", key, b"LEASE", self._lease)
        return (
            _Claim(Batch(key, reply[0].decode(), reply[1]), until, os.getpid()) if reply else None
        )

    async def _finish(self, claim: _Claim) -> None:
        batch, engine = claim.batch, self._buffer.engine()
        try:
            self._report(engine, batch, await self._store(engine, batch))
            await self._invalidate(engine, batch)
            await self._ask("CACHEASIDE.BUFSAVED", batch.key, batch.name)
        except BaseException:
            self._failed.append(claim)
            raise
        if self._database and monotonic() >= self._prune_at:
            await self._prune(engine, self._database, batch)

    async def _store(self, engine: Engine, batch: Batch) -> Dead | None:
        if self._database:
            return await self._database.run(engine.runtime, partial(self._store_in, batch))
        rows = list(map(self._buffer.parse, batch.rows))
        check_done(await engine.runtime.resolve(self._save(rows, batch.name)))
        return {}

    def _store_in(self, batch: Batch, db: Connection) -> Dead | None:
        if self._prepared != batch.key:
            tables.prepare(db, tables.column_key(batch.key))
        # After a failure the tables are looked for again.
        self._prepared = None
        dead = saving.save(db, batch, self._buffer.parse)
        self._prepared = batch.key
        return dead

    def _report(self, engine: Engine, batch: Batch, dead: Dead | None) -> None:
        if dead is None:
            engine.counters.add("repeated_batches")
            return
        engine.counters.add("saved_batches")
        engine.counters.add("saved_rows", len(batch.rows) - len(dead))
        if dead:
            engine.counters.add("dead_rows", len(dead))
            message = "%d rows of the buffer %r went to cacheaside_dead_rows, in batch %s: %s"
            log.error(message, len(dead), readable(batch.key), batch.name, dead[min(dead)])

    async def _invalidate(self, engine: Engine, batch: Batch) -> None:
        if not self._invalidates:
            return
        namespace = self._buffer.namespace()
        changes = Changes()
        for id, _, _ in batch.rows:
            try:
                keys = namespace.add_all(self._invalidates(self._buffer.parse_id(id)))
            except Exception as error:
                # An id that makes no sense is a dead row's, and must hold up no other.
                if not is_rows_fault(error):
                    raise
                log.error("nothing is invalidated for the id %r: %r", readable(id), error)
            else:
                changes.invalidations += map(Invalidation, keys)
        # At once, whatever transaction a caller of `flush` is in.
        await engine.writes.send(changes)

    async def _prune(self, engine: Engine, database: Database, batch: Batch) -> None:
        self._prune_at = monotonic() + _PRUNE_EVERY
        key, before = tables.column_key(batch.key), min(batch.born, int(time() * 1000)) - _DAY
        try:
            await database.run(engine.runtime, lambda db: tables.prune(db, key, before))
        except Exception as error:
            log.warning("cacheaside_batches was not pruned: %r", error)
