"""A call's options, checked and turned into command arguments before anything is sent."""

from collections.abc import Callable, Iterable
from copy import copy
from functools import cached_property, lru_cache
from typing import Any, TypedDict

from ._annotations import codec_of
from ._codecs import JSON, Codec, encode
from ._keys import Namespace
from ._runtime import Command
from ._values import Keys, Loaded, Seconds, check_version, listed, millis

ErrorTypes = type[Exception] | tuple[type[Exception], ...]


class Options(TypedDict, total=False):
    """Keywords for a cache or for one call. Times left out come from the server's policy."""

    codec: Codec | None
    ttl: Seconds | None
    null_ttl: Seconds | None
    grace: Seconds | None
    jitter: int | None
    tags: Keys
    lease: Seconds | None
    extend_for: Seconds
    backoff: Seconds | None
    back_off_on: ErrorTypes
    wait: Seconds
    wait_for_slot: bool
    serve_stale: bool
    no_stale: bool
    stale_if_error: bool
    max_age: Seconds | None
    min_version: int | None
    early: bool
    background: bool
    near: bool


def _timed(word: bytes, name: str, time: Seconds | None, least: int = 1) -> Command:
    return () if time is None else (word, millis(name, time, least))


def versioned(version: int | None) -> Command:
    check_version(version)
    return () if version is None else (b"VERSION", version)


def each(word: bytes, values: Iterable[bytes]) -> Command:
    return tuple(part for value in values for part in (word, value))


class Plan:
    """`Options` with their defaults. Calls that give the same ones share a plan."""

    def __init__(
        self,
        namespace: Namespace,
        *,
        codec: Codec | None = None,
        ttl: Seconds | None = None,
        null_ttl: Seconds | None = None,
        grace: Seconds | None = None,
        jitter: int | None = None,
        tags: Keys = (),
        lease: Seconds | None = None,
        extend_for: Seconds = 60,
        backoff: Seconds | None = None,
        back_off_on: ErrorTypes = (),
        # Longer than the server's default lease, so that a waiter outlasts a lost loader.
        wait: Seconds = 15,
        wait_for_slot: bool = False,
        serve_stale: bool = False,
        no_stale: bool = False,
        stale_if_error: bool = False,
        max_age: Seconds | None = None,
        min_version: int | None = None,
        early: bool = False,
        background: bool = False,
        near: bool = False,
    ) -> None:
        if jitter is not None and (type(jitter) is not int or not 0 <= jitter <= 100):
            raise ValueError(f"jitter is a whole percentage, not {jitter!r}")
        check_version(min_version)
        self.back_off_on = back_off_on if isinstance(back_off_on, tuple) else (back_off_on,)
        if not all(isinstance(kind, type) for kind in self.back_off_on):
            raise ValueError(f"back_off_on is an error type or a tuple of them: {back_off_on!r}")
        self.namespace = namespace
        self.codec = codec or JSON
        self.tags = listed(tags)
        self.wait = millis("wait", wait, 0) / 1000
        self.wait_for_slot = wait_for_slot
        self.min_version = min_version
        self.max_age = None if max_age is None else millis("max_age", max_age, 0)
        self.background = background
        self.near = near
        self.backoff = _timed(b"BACKOFF", "backoff", backoff, 0)
        self.lease = _timed(b"LEASE", "lease", lease, 0)
        self.extend_for = millis("extend_for", extend_for, 0) / 1000
        self._early = early
        self._ttl = _timed(b"PX", "ttl", ttl)
        self._null_ttl = _timed(b"PX", "null_ttl", null_ttl) or _timed(b"MAXTTL", "ttl", ttl)
        self._grace = _timed(b"GRACE", "grace", grace, 0)
        self._jitter: Command = () if jitter is None else (b"JITTER", jitter)

        by_grace = bool(self._grace and self._grace[1]) and not stale_if_error
        self.serve_stale = (serve_stale or by_grace) and not no_stale
        self.stale_if_error = stale_if_error

    @cached_property
    def read(self) -> Command:
        """The options of a GET or MGET."""
        options = self.lease
        if not self.serve_stale:
            options += (b"NOSTALE",)
        if self._early:
            options += (b"EARLY",)
        if self.max_age is not None:
            options += (b"MAXAGE", self.max_age)
        if self.min_version is not None:
            options += (b"MINVERSION", self.min_version)
        return options

    @property
    def leased(self) -> bool:
        """Whether others wait for this caller's load, and it for theirs."""
        return not self.lease or self.lease[1] > 0

    @cached_property
    def unleased(self) -> "Plan":
        return self.but(lease=(b"LEASE", 0))

    def but(self, **changes: Any) -> "Plan":
        plan = copy(self)
        vars(plan).pop("read", None)
        vars(plan).pop("unleased", None)
        vars(plan).update(changes)
        return plan

    def tagged(self, tags: Keys) -> "Plan":
        return self.but(tags=self.tags + listed(tags)) if tags else self

    def encode(self, value: Any) -> bytes | None:
        return None if value is None else encode(self.codec, value)

    def decode(self, data: bytes | None) -> Any:
        return None if data is None else self.codec.decode(data)

    def tags_of(self, loaded: Loaded[Any]) -> Command:
        return each(b"TAG", self.namespace.add_all(self.tags + listed(loaded.tags)))

    def store(self, key: bytes, data: bytes | None, loaded: Loaded[Any]) -> Command:
        """The write, still without its token and version."""
        ttl = _timed(b"PX", "ttl", loaded.ttl)
        rest = (*self._jitter, *self.tags_of(loaded))
        if data is None:
            return ("CACHEASIDE.SETNULL", key, *(ttl or self._null_ttl), *rest)
        return ("CACHEASIDE.SET", key, data, *(ttl or self._ttl), *self._grace, *rest)


class Defaults:
    """A cache's own options, which a call's options replace one by one, except that tags add up."""

    def __init__(self, namespace: Namespace, options: Options) -> None:
        self.namespace = namespace
        self._plan = Plan(namespace, **options)
        self.options: Options = {**options, "tags": self._plan.tags}
        self.codec = options.get("codec")
        # Making a plan would add a sixth to the cost of a hit.
        self._plan_with: Callable[..., Plan] = lru_cache(1024, typed=True)(self._make)

    def _make(self, **options: Any) -> Plan:
        if options.get("serve_stale"):
            options.setdefault("no_stale", False)
        return Plan(self.namespace, **{**self.options, **options})

    def split(
        self, options: Options, loader: Callable[..., Any] | None = None, batch: bool = False
    ) -> tuple[Plan, Keys]:
        """Takes the tags apart from the rest: they differ from key to key, and a hit needs none."""
        wants_codec = loader is not None and not options.get("codec", self.codec)
        if wants_codec and (codec := codec_of(loader, batch)) is not JSON:  # type: ignore[arg-type]
            options["codec"] = codec
        if not options:
            return self._plan, ()
        tags = options.pop("tags", ())
        return self._plan_with(**options), tags

    def plan(self, options: Options, batch_loader: Callable[..., Any] | None = None) -> Plan:
        plan, tags = self.split(options, batch_loader, batch=True)
        return plan.tagged(tags)
