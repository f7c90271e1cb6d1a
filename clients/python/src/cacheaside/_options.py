"""A call's options, checked and turned into command arguments before anything is sent."""

from collections.abc import Callable
from copy import copy
from functools import lru_cache, partial
from typing import Any, TypedDict

from ._runtime import Command
from ._values import JSON, Codec, Key, Keys, Loaded, Seconds, check_version, listed, millis


class Options(TypedDict, total=False):
    """Keywords for a cache or for one call. Times left out come from the server's policy."""

    codec: Codec
    ttl: Seconds | None
    null_ttl: Seconds | None
    grace: Seconds | None
    jitter: int | None
    tags: Keys
    lease: Seconds | None
    extend_for: Seconds
    backoff: Seconds | None
    wait: Seconds
    wait_for_slot: bool
    no_stale: bool
    max_age: Seconds | None
    min_version: int | None
    early: bool
    background: bool
    stale_if_error: bool


def _timed(word: bytes, name: str, time: Seconds | None, least: int = 1) -> Command:
    return () if time is None else (word, millis(name, time, least))


def versioned(version: int | None) -> Command:
    check_version(version)
    return () if version is None else (b"VERSION", version)


def each(word: bytes, values: Keys) -> Command:
    return tuple(part for value in listed(values) for part in (word, value))


class Plan:
    """`Options` with their defaults. Calls that give the same ones share a plan."""

    def __init__(
        self,
        *,
        codec: Codec = JSON,
        ttl: Seconds | None = None,
        null_ttl: Seconds | None = None,
        grace: Seconds | None = None,
        jitter: int | None = None,
        tags: Keys = (),
        lease: Seconds | None = None,
        extend_for: Seconds = 60,
        backoff: Seconds | None = None,
        # Longer than the server's default lease, so that a waiter outlasts a lost loader.
        wait: Seconds = 15,
        wait_for_slot: bool = False,
        no_stale: bool = False,
        max_age: Seconds | None = None,
        min_version: int | None = None,
        early: bool = False,
        background: bool = True,
        stale_if_error: bool = False,
    ) -> None:
        if jitter is not None and (type(jitter) is not int or not 0 <= jitter <= 100):
            raise ValueError(f"jitter is a whole percentage, not {jitter!r}")
        check_version(min_version)
        self.codec = codec
        self.tags = listed(tags)
        self.wait = millis("wait", wait, 0) / 1000
        self.wait_for_slot = wait_for_slot
        self.min_version = min_version
        self.background = background
        self.stale_if_error = stale_if_error
        self.backoff = _timed(b"BACKOFF", "backoff", backoff, 0)
        self._ttl = _timed(b"PX", "ttl", ttl)
        self._null_ttl = _timed(b"PX", "null_ttl", null_ttl)
        self._grace = _timed(b"GRACE", "grace", grace, 0)
        self._jitter: Command = () if jitter is None else (b"JITTER", jitter)

        self.lease = _timed(b"LEASE", "lease", lease, 0)
        self.extend_for = millis("extend_for", extend_for, 0) / 1000
        self.extend_every = self.lease[1] / 3000 if self.lease else 1.0

        # BOUND frees the key at once if this process dies. A token that only fences holds nothing.
        self.read: Command = (*self.lease, b"BOUND") if self.extend_every else self.lease
        if no_stale:
            self.read += (b"NOSTALE",)
        if early:
            self.read += (b"EARLY",)
        if max_age is not None:
            self.read += _timed(b"MAXAGE", "max_age", max_age, 0)
        if min_version is not None:
            self.read += (b"MINVERSION", min_version)

    def tagged(self, tags: Keys) -> "Plan":
        plan = copy(self)
        plan.tags += listed(tags)
        return plan

    def encode(self, value: Any) -> bytes | None:
        return None if value is None else self.codec.encode(value)

    def decode(self, data: bytes | None) -> Any:
        return None if data is None else self.codec.decode(data)

    def store(self, key: Key, data: bytes | None, loaded: Loaded[Any]) -> Command:
        """The write, still without its token and version."""
        ttl = _timed(b"PX", "ttl", loaded.ttl)
        rest = (*self._jitter, *each(b"TAG", self.tags + listed(loaded.tags)))
        if data is None:
            return ("CACHEASIDE.SETNULL", key, *(ttl or self._null_ttl), *rest)
        return ("CACHEASIDE.SET", key, data, *(ttl or self._ttl), *self._grace, *rest)


class Defaults:
    """A cache's own options, which a call's options replace one by one, except that tags add up."""

    def __init__(self, options: Options) -> None:
        self._plan = Plan(**options)
        shared: dict[str, Any] = {**options, "tags": self._plan.tags}
        # Making a plan would add a sixth to the cost of a hit.
        self._plan_with: Callable[..., Plan] = lru_cache(typed=True)(partial(Plan, **shared))

    def split(self, options: Options) -> tuple[Plan, Keys]:
        """Takes the tags apart from the rest: they differ from key to key, and a hit needs none."""
        if not options:
            return self._plan, ()
        tags = options.pop("tags", ())
        return self._plan_with(**options), tags

    def plan(self, options: Options) -> Plan:
        plan, tags = self.split(options)
        return plan.tagged(tags)
