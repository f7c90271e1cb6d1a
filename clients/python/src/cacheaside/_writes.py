"""What follows a change in the source: holds, invalidations, purges and filters."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from ._errors import InvalidationError
from ._link import FAILURES, Link, raise_mistakes
from ._options import Defaults, Options, each, versioned
from ._runtime import Command
from ._stats import log
from ._values import Key, Keys, Loaded, Seconds, millis

_FILTER_BATCH = 1000
_BEGIN_PATIENCE = 10.0


class Write:
    """What a `writing` block learned. It is sent only if the block ends without an error."""

    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults
        self._versions: dict[Key, Command] = {}
        self._stores: dict[Key, Command] = {}

    def invalidate(self, key: Key, *, version: int | None = None) -> None:
        """Announces a key's new version, or adds a key that was not known before the block."""
        self._versions[key] = versioned(version)
        self._stores.pop(key, None)

    def set(self, key: Key, value: Any, *, version: int, **options: Unpack[Options]) -> None:
        """Writes the value through. Safe only if all of the key's invalidations are versioned."""
        if version is None:
            raise ValueError("writing a value through needs its version")
        plan = self._defaults.plan(options)
        store = (*plan.store(key, plan.encode(value), Loaded(value)), *versioned(version))
        self.invalidate(key, version=version)
        self._stores[key] = store


class Writes:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._runtime = link.runtime

    async def begin(self, keys: Sequence[Key], hold: Seconds) -> dict[Key, Command]:
        """Holds the keys. An outage does not stop the database write; a mistake does."""
        replies = await self._hold(keys, hold)
        holds: dict[Key, Command] = {
            key: () if isinstance(reply, Exception) else (b"HOLD", reply)
            for key, reply in replies.items()
        }
        try:
            raise_mistakes(list(replies.values()))
        except FAILURES:
            await self._link.send_all(
                [("CACHEASIDE.INVALIDATE", key, *held) for key, held in holds.items() if held]
            )
            raise
        return holds

    async def commit(self, holds: dict[Key, Command], write: Write) -> None:
        versions = write._versions
        await self._invalidate(
            {key: holds.get(key, ()) + versions.get(key, ()) for key in holds | versions}
        )
        raise_mistakes(await self._link.send_all(list(write._stores.values())))

    async def abort(self, holds: dict[Key, Command], write: Write, error: BaseException) -> None:
        """The error may have come after the commit, so the keys are invalidated all the same."""
        try:
            await self._invalidate(dict.fromkeys(write._versions, ()) | holds)
        except InvalidationError as failure:
            error.add_note(f"cacheaside: {failure}")

    async def invalidate(self, keys: Sequence[Key], soft: bool, version: int | None) -> int:
        options = (*versioned(version), *([b"SOFT"] if soft else []))
        return await self._invalidate(dict.fromkeys(keys, options))

    async def hold(self, keys: Sequence[Key], time: Seconds) -> None:
        self._confirm(await self._hold(keys, time))

    async def purge(self, tags: Keys, prefixes: Keys, soft: bool) -> None:
        targets = each(b"TAG", tags) + each(b"PREFIX", prefixes)
        if not targets:
            return
        # Any primary will do: it tells the others.
        command = ("CACHEASIDE.PURGE", *targets, *([b"SOFT"] if soft else []))
        try:
            await self._runtime.shield(self._link.send_to_primary(b"purge", command))
        except FAILURES as error:
            raise self._failure(f"the purge was not confirmed: {error}") from error

    async def build_filter(
        self, prefix: Key, scan: Callable[[], Any], capacity: int, ttl: Seconds, error_rate: float
    ) -> int:
        if not callable(scan):
            raise TypeError(
                "scan is a function that returns the keys: a query that ran before the build began"
                " would hide the rows inserted in between"
            )
        life = millis("ttl", ttl)
        build = None
        answered = type(self._runtime).event()

        async def begin() -> None:
            nonlocal build
            try:
                build = await self._filter(b"BEGIN", prefix, capacity, b"ERROR", error_rate)
            finally:
                answered.set()

        async def abort(error: BaseException) -> None:
            # A caller that was cancelled during BEGIN has yet to learn the build's id.
            await answered.within(_BEGIN_PATIENCE)
            try:
                if build is not None:
                    await self._filter(b"ABORT", build)
            except Exception as failure:
                error.add_note(f"cacheaside: the filter's build was not aborted: {failure}")

        try:
            await self._runtime.shield(begin())
            count = await self._add_to_filter(build, scan())
            await self._filter(b"COMMIT", build, b"PX", life)
        except BaseException as error:
            # The server would keep the build's memory, and so refuse later builds.
            await self._runtime.shield(abort(error))
            raise
        return count

    async def _add_to_filter(self, build: Any, keys: Any) -> int:
        count = 0
        batch = []
        async for key in self._runtime.iterate(keys):
            count += 1
            batch.append(key)
            if len(batch) == _FILTER_BATCH:
                await self._filter(b"ADD", build, *batch)
                batch.clear()
        if batch:
            await self._filter(b"ADD", build, *batch)
        return count

    async def drop_filter(self, prefix: Key) -> None:
        await self._filter(b"DROP", prefix)

    async def _filter(self, *arguments: Any) -> Any:
        # A cluster has no filters; sending it anyway gets the server's own explanation.
        return await self._link.send_to_primary(b"filter", ("CACHEASIDE.FILTER", *arguments))

    async def _hold(self, keys: Sequence[Key], time: Seconds) -> dict[Key, Any]:
        return await self._send(
            "CACHEASIDE.HOLD", dict.fromkeys(keys, (b"PX", millis("hold", time)))
        )

    async def _invalidate(self, options: dict[Key, Command]) -> int:
        async def job() -> int:
            replies = await self._send("CACHEASIDE.INVALIDATE", options)
            self._confirm(replies)
            return sum(replies.values())

        return await self._runtime.shield(job())

    async def _send(self, name: str, options: dict[Key, Command]) -> dict[Key, Any]:
        replies = await self._link.send_all([(name, key, *rest) for key, rest in options.items()])
        return dict(zip(options, replies, strict=True))

    def _confirm(self, replies: dict[Key, Any]) -> None:
        if failed := [key for key, reply in replies.items() if isinstance(reply, Exception)]:
            cause = replies[failed[0]]
            others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
            message = f"the invalidation of {failed[0]!r}{others} was not confirmed: {cause}"
            raise self._failure(message, failed) from cause

    def _failure(self, message: str, keys: Sequence[Key] = ()) -> InvalidationError:
        self._link.counters.add("failed_invalidations")
        log.error("%s", message)
        return InvalidationError(message, keys)
