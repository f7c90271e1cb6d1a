"""The near cache: copies inside this process, which a write ends before it returns.

docs/near-protocol.md has the rules. One lock makes storing a copy and applying news atomic. A hit
takes none: it reads the lease, and only then whether its copy still stands.

Writers everywhere wait while a watcher waits for that lock, so long work is done in slices.
"""

import atexit
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from contextvars import Context
from dataclasses import replace
from functools import partial
from itertools import islice
from math import inf
from multiprocessing.util import Finalize, register_after_fork
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from redis import exceptions as errors

from ._codecs import Codec, decodes_alike
from ._connections import disown
from ._link import Answer
from ._options import Plan
from ._runtime import Command, Job, Runtime
from ._servers import Servers
from ._sharing import maker_of
from ._stats import Counters
from ._store import Copy, Grant, Store
from ._values import Entry
from ._watcher import PATIENCE, News, Replaced, Watcher, clock

RunApart = Callable[[Callable[[Runtime], Job[None]]], None]
"""Runs a job to its end on the calling thread, with a runtime of its own."""

# Before another watcher is opened, after one has failed, and when the next would fail too.
_PAUSE, _LONG_PAUSE = 0.1, 1.0
# Looking through a value costs about as much as decoding it so often.
_SHARE_AFTER = 4
_SWEEP_EVERY = 0.1
# How many copies are added or removed under the lock at once: about two milliseconds' worth.
_SLICE = 500
# A watcher with no copies is closed when no read has asked for any for so long.
_IDLE = 60.0

_entry: Callable[[tuple[Any, ...]], Entry[Any]] = partial(tuple.__new__, Entry)


class Claim:
    """Goes around one read from Redis. It has the keys that no news has overtaken so far."""

    def __init__(self, near: "Near") -> None:
        self._near = near
        self.sent = clock()
        self.grants: dict[bytes, Grant] = {}

    def __call__(self, servers: Servers, node: str, keys: Iterable[bytes]) -> Command:
        """The option for a command that is about to read these keys."""
        return self._near.register(self, servers, node, keys)


class Near:
    """One for each cache, whatever threads and event loops use it."""

    def __init__(self, limit: int, counters: Counters, run_apart: RunApart) -> None:
        self.store = Store(limit)
        self._counters = counters
        self._run_apart = run_apart
        self._lock = threading.Lock()
        self._turn = threading.Lock()
        """A watcher takes this first, and so gets the lock before the next slice does."""
        self._watchers: dict[str, Watcher] = {}
        self._threads: WeakSet[threading.Thread] = WeakSet()
        self._paused_until: dict[str, float] = {}
        self._claims: set[Claim] = set()
        self._primaries: WeakKeyDictionary[Servers, set[str]] = WeakKeyDictionary()
        """As each event loop, or the threads, last saw them."""
        self._named = self._swept = -inf
        self._retired = False
        _nears.add(self)

    def read(self, key: bytes, plan: Plan) -> Entry[Any] | None:
        try:
            copy = self.store[key]
        except KeyError:
            return None
        now = clock()
        # In this order: the lease may have been renewed by the news of this copy's end.
        if now >= copy.grant.until or now >= copy.expires or copy.grant.ended:
            return None
        age = now - copy.born
        if plan.max_age is not None and age * 1000 > plan.max_age:
            return None
        least = plan.min_version
        if least is not None and (copy.version is None or copy.version < least):
            return None
        if copy.codec is plan.codec or copy.data is None:
            value = copy.make()
        else:
            try:
                value = plan.codec.decode(copy.data)
            except Exception:
                return None  # The read from Redis meets it again, and replaces the entry.
            if decodes_alike(plan.codec):
                copy.decodings += 1
                if copy.decodings == _SHARE_AFTER:
                    self._share(copy, plan.codec, copy.data)
        self._counters.near_hits += 1
        return _entry((value, "hit", copy.version, age))

    def _share(self, copy: Copy, codec: Codec, data: bytes) -> None:
        """Spares later hits the decoding, if the value allows."""
        try:
            maker = maker_of(codec.decode(data), codec.immutable)
        except Exception:
            return  # It holds itself, say.
        if maker:
            shared = replace(copy, codec=codec, make=maker[0], value_size=maker[1])
            if shared.size <= self.store.maxsize:
                self._in_slices(self._swap(copy, shared))

    def _swap(self, copy: Copy, shared: Copy) -> Iterator[None]:
        yield from self.store.make_room(shared.size - copy.size)
        if self.store.get(copy.key) is copy and copy.key not in self.store.ended:
            self.store.add(shared)

    def _in_slices(self, steps: Iterator[None]) -> None:
        """Takes each step under the lock."""
        while True:
            with self._lock:
                if len(list(islice(steps, _SLICE))) < _SLICE:
                    return
            with self._turn:
                pass

    def drop(self, keys: Iterable[bytes]) -> None:
        """For keys that this process has just loaded, so that it need not wait for the news."""
        if self._watchers:
            self._in_slices(self._drop(set(keys)))

    def _drop(self, keys: set[bytes]) -> Iterator[None]:
        self._overtake(keys)
        for key in keys:
            self.store.pop(key, None)
            yield

    def _overtake(self, keys: set[bytes]) -> None:
        for claim in self._claims if keys else ():
            # This goes through the smaller of the two.
            for key in claim.grants.keys() & keys:
                del claim.grants[key]

    def register(self, claim: Claim, servers: Servers, node: str, keys: Iterable[bytes]) -> Command:
        with self._lock:
            self._named = claim.sent
            if servers not in self._primaries:
                self._compare(servers)
            watcher = self._watchers.get(node)
            if watcher and not watcher.grant.ended:
                if option := watcher.option:
                    self._claims.add(claim)
                    claim.grants.update(dict.fromkeys(keys, watcher.grant))
                return option
            watcher = self._add_watcher(servers, node)
        # Not under the lock, as under gevent this yields to other readers on the same thread.
        if watcher:
            self._start(watcher)
        return ()

    def keep(self, claim: Claim, answers: Iterable[tuple[bytes, Answer | Any]]) -> None:
        """Ends the claim, so call it even if the read has failed."""
        try:
            self._in_slices(self._keep(claim, answers))
        finally:
            with self._lock:
                self._claims.discard(claim)

    def _keep(self, claim: Claim, answers: Iterable[tuple[bytes, Any]]) -> Iterator[None]:
        for key, answer in answers:
            grant = claim.grants.get(key)
            if grant and not grant.ended and isinstance(answer, list) and len(answer) == 7:
                _, data, _, version, age, keep, tags = answer
                version = None if version is None else int(version)
                born, expires = claim.sent - age / 1000, claim.sent + keep / 1000
                copy = Copy(key, grant, data, version, born, expires, (*{*tags},))
                self.store.pop(key, None)
                yield from self.store.make_room(copy.size)
                # News may have come between two steps.
                if key in claim.grants and not grant.ended:
                    self.store.add(copy)
            yield

    def _add_watcher(self, servers: Servers, node: str) -> Watcher | None:
        if self._retired or clock() < self._paused_until.get(node, -inf):
            return None
        if not (model := servers.model(node)):
            return None
        watcher = self._watchers[node] = Watcher(self, servers, node, model)
        return watcher

    def _start(self, watcher: Watcher) -> None:
        run = partial(Context().run, self._run_apart, watcher.run)
        thread = threading.Thread(target=run, name="cacheaside-near", daemon=True)
        # `retire` takes no lock: it has seen the watcher, or is seen here.
        if not self._retired:
            with suppress(RuntimeError):  # The interpreter is ending, or has no more threads.
                thread.start()
                with self._lock:
                    self._threads.add(thread)
                return
        self.end(watcher, None)

    def apply(self, grant: Grant, news: News, until: float) -> None:
        store, now = self.store, clock()
        with self._turn, self._lock:
            for servers in list(self._primaries):
                self._compare(servers)
            if news.everything or news.tags or news.prefixes:
                for claim in self._claims:
                    claim.grants.clear()
            self._overtake(set(news.keys))
            store.drop(news.keys)
            for tag in news.tags:
                store.end_tag(grant, tag)
            for prefix in news.prefixes:
                store.end_prefix(grant, prefix)
            if news.everything:
                store.end_all(grant)
            if store.ended or now >= self._swept + _SWEEP_EVERY:
                self._swept = now
                store.sweep(now, _SLICE)
            grant.until = until
            if now >= self._named + _IDLE and not grant.keys:
                grant.ended = True

    def end(self, watcher: Watcher, error: Exception | None) -> None:
        watcher.grant.ended = True
        node, now = watcher.node, clock()
        with self._turn, self._lock:
            self.store.end_all(watcher.grant)
            if self._watchers.get(node) is watcher:
                del self._watchers[node]
            paused = self._paused_until
            self._paused_until = {each: until for each, until in paused.items() if until > now}
            if error:
                may_pass = watcher.option and not isinstance(error, Replaced)
                self._paused_until[node] = now + (_PAUSE if may_pass else _LONG_PAUSE)
        if error:
            self._counters.warn("near_failures", _message(error), node, error)

    def clean_up(self) -> None:
        """After `end`, as there may be no watcher left to sweep."""
        self._in_slices(self.store.remove_ended())

    def check_primaries(self, servers: Servers) -> None:
        """Ends the watchers if these have changed, as one that was replaced may still answer."""
        if self._watchers:
            with self._lock:
                self._compare(servers)

    def _compare(self, servers: Servers) -> None:
        primaries, known = set(servers.primaries()), self._primaries.get(servers)
        if primaries != known:
            self._primaries[servers] = primaries
            # Another event loop's first look is a change only if it lacks a watched server.
            if known is not None or self._watchers.keys() - primaries:
                self.stop()

    def stop(self) -> None:
        """Ends the use of all copies. It takes no lock, so the garbage collector may call it."""
        for watcher in list(self._watchers.values()):
            watcher.grant.ended = True

    def retire(self) -> None:
        """`stop`, for good."""
        self._retired = True
        self.stop()

    @property
    def is_running(self) -> bool:
        return len(self._threads) > 0

    def join(self) -> None:
        """After `stop`, waits until the watchers have told their servers."""
        with self._lock:
            threads = list(self._threads)
        give_up = clock() + PATIENCE
        for thread in threads:
            thread.join(give_up - clock())

    def disown(self) -> None:
        """In a forked child, which must neither use the copies nor close the watchers."""
        self._lock, self._turn, self._threads = threading.Lock(), threading.Lock(), WeakSet()
        self.retire()
        for watcher in self._watchers.values():
            disown(watcher.pool.made if watcher.pool else ())


def _message(error: Exception) -> str:
    if isinstance(error, errors.NoPermissionError):
        return "the near cache is off for %s until the user is granted +cacheaside.near: %s"
    if "unknown command" in str(error):
        return "the near cache is off for %s until it has a module with CACHEASIDE.NEAR: %s"
    return "the near cache has lost %s, and its copies from there: %s"


_nears: WeakSet[Near] = WeakSet()


def disown_all() -> None:
    for near in list(_nears):
        near.disown()


def stop_all() -> None:
    """For a process that is probably ending. A later read would open a new watcher."""
    nears = list(_nears)
    for near in nears:
        near.stop()
    for near in nears:
        near.join()


@atexit.register
def _retire_all() -> None:
    for near in list(_nears):
        near.retire()
    stop_all()


def _stop_with_process(stop: Callable[[], None]) -> None:
    """A child of multiprocessing may skip atexit. It runs these, but forgets its parent's."""
    Finalize(None, stop, exitpriority=0)


_stop_with_process(stop_all)
register_after_fork(stop_all, _stop_with_process)
