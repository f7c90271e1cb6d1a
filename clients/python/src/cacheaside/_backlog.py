"""Keeps the invalidations that Redis did not confirm, and retries them."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Protocol

from ._changes import Invalidation, Purge
from ._link import Link
from ._outages import first_word, is_denied, is_outage
from ._runtime import Job, Runtime
from ._stats import log
from ._syncs import Unsynced

_LIMIT = 10_000
_FIRST_PAUSE = 0.05
_MAX_PAUSE = 1.0


class Engine(Protocol):
    link: Link
    runtime: Runtime


def is_worth_retrying(error: Exception) -> bool:
    return is_outage(error) or is_denied(error) or first_word(error) == "UNCONFIRMED"


def _merged(known: Iterable[Invalidation], new: Invalidation) -> tuple[Invalidation, ...]:
    """One with a version and one without: the first keeps a value that the second removes."""
    kept = []
    for old in known:
        if (old.version is None) != (new.version is None):
            kept.append(old)
        else:
            version = None if new.version is None else max(new.version, old.version or 0)
            soft = old.soft and new.soft
            new = replace(new, soft=soft, version=version, hold=new.hold or old.hold)
    return (*kept, new)


class Backlog:
    """One for each cache, whatever threads and event loops use it."""

    def __init__(self, start: Callable[[], None]) -> None:
        """`start` must have `run` called in the background."""
        self._start = start
        self._lock = threading.Lock()
        self._retrying = False
        self._closing = False
        self._sending: set[str | None] = set()
        self.keys: dict[bytes, tuple[Invalidation, ...]] = {}
        self.purges: dict[Purge, list[bytes]] = {}
        """With the prefixes that reads must avoid meanwhile."""

    def covers(self, key: bytes) -> bool:
        """Whether Redis may have a value for the key that this process knows to be old."""
        self._keep_retrying()
        avoided = (prefix for each in list(self.purges.values()) for prefix in each)
        return key in self.keys or any(map(key.startswith, avoided))

    def add(self, invalidations: Iterable[Invalidation]) -> None:
        dropped = 0
        with self._lock:
            for each in invalidations:
                if each.key in self.keys or len(self.keys) < _LIMIT:
                    self.keys[each.key] = _merged(self.keys.get(each.key, ()), each)
                else:
                    dropped += 1
        if dropped:
            log.error("%d invalidations will not be retried: %d keys already are", dropped, _LIMIT)
        self._keep_retrying()

    def add_purge(self, purge: Purge, error: BaseException) -> None:
        with self._lock:
            if purge in self.purges or len(self.purges) < _LIMIT:
                self.purges[purge] = _avoided(purge, error)
            else:
                log.error("a purge will not be retried: %d already are", _LIMIT)
        self._keep_retrying()

    def _keep_retrying(self) -> None:
        with self._lock:
            start = bool(self.keys or self.purges) and not self._retrying
            self._retrying |= start
        if start:
            self._closing = False
            try:
                self._start()
            except RuntimeError:
                self._retrying = False  # No thread can be started, so the next read tries.

    def retry(self, engine: Engine) -> None:
        """One round for each server that has none under way, so a dead one delays no other."""
        link, runtime = engine.link, engine.runtime
        by_node = defaultdict(list)
        for key in list(self.keys):
            by_node[link.node(key)].append(key)
        for node in by_node.keys() - self._sending:
            self._begin_round(runtime, node, self._resend(link, node, by_node[node]))
        if self.purges and None not in self._sending:
            self._begin_round(runtime, None, self._purge_again(link))

    def _begin_round(self, runtime: Runtime, node: str | None, job: Job[None]) -> None:
        self._sending.add(node)
        try:
            runtime.spawn(job)
        except RuntimeError:  # No thread can be started, so it is left to the next round.
            job.close()
            self._sending.discard(node)

    async def run(self, current: Callable[[], Engine]) -> None:
        """Retries until nothing is left. `current` follows a cache that is configured anew."""
        pause = _FIRST_PAUSE
        runtime = current().runtime
        try:
            while True:
                await runtime.sleep(pause)
                pause = min(2 * pause, _MAX_PAUSE)
                with self._lock:
                    if self._closing or not (self.keys or self.purges):
                        self._retrying = False
                        return
                self.retry(current())
        except BaseException:
            self._retrying = False
            raise

    async def _resend(self, link: Link, node: str, keys: list[bytes]) -> None:
        try:
            sent = {key: each for key in keys if (each := self.keys.get(key))}
            commands = [each.command for both in sent.values() for each in both]
            replies = await link.write(commands, unsynced := Unsynced())
            # Reads avoid these keys until no copy of them is left, here too.
            await link.sync(unsynced)
            failed = {c[1] for c, reply in zip(commands, replies, strict=True) if _failed(reply)}
            with self._lock:
                for key, both in sent.items():
                    # One that was added meanwhile has yet to be sent.
                    if key not in failed and self.keys.get(key) is both:
                        del self.keys[key]
        finally:
            self._sending.discard(node)

    async def _purge_again(self, link: Link) -> None:
        try:
            for purge, avoided in list(self.purges.items()):
                reply = await link.purge(purge.command, unsynced := Unsynced())
                await link.sync(unsynced)
                with self._lock:
                    if self.purges.get(purge) is not avoided:
                        continue
                    if _failed(reply):
                        self.purges[purge] = _avoided(purge, reply)
                    else:
                        del self.purges[purge]
                if isinstance(reply, Exception) and is_outage(reply):
                    return
        finally:
            self._sending.discard(None)

    def stop(self, engine: Engine | None) -> None:
        """Ends the retries, with a last one that closing the engine waits for."""
        self._closing = True
        if engine:
            self.retry(engine)

    def report(self) -> None:
        if self.keys or self.purges:
            log.error(
                "closing with %d unconfirmed invalidations", len(self.keys) + len(self.purges)
            )

    def after_fork(self) -> None:
        self._lock = threading.Lock()
        self._retrying = False
        self._sending = set()


def _failed(reply: object) -> bool:
    return isinstance(reply, Exception) and is_worth_retrying(reply)


def _avoided(purge: Purge, error: BaseException) -> list[bytes]:
    # Every node that can be reached has purged, and one dead node must not stop all hits.
    return [] if first_word(error) == "UNCONFIRMED" else list(purge.reach)
