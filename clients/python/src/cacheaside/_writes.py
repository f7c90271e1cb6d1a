"""What follows a change in the source: holds, invalidations and purges.

Nothing that is sent inside a transaction waits for near caches, which would keep its locks. It is
all followed by a write at the transaction's end, and that one waits.
"""

from collections.abc import Callable, Sequence
from time import monotonic
from typing import Any, Unpack

from . import _views as views
from ._backlog import Backlog, is_worth_retrying
from ._changes import Changes, Invalidation, Purge
from ._codecs import JSON, Codec
from ._errors import InvalidationError, UnsupportedValue
from ._keys import Namespace, readable
from ._link import Link
from ._options import Defaults, Options, Plan, versioned
from ._outages import first_word, is_outage, raise_mistakes
from ._runtime import Command, Runtime
from ._stats import Counters, log
from ._syncs import Unsynced
from ._transactions import Rollbacks, Send, defer
from ._values import Key, Keys, Loaded, Seconds, check_version, millis

HOLD = 10

Holds = dict[bytes, bytes | None]
"""Each key's token, if it got one."""


class Write:
    """What a `writing` block learned. It is sent only if the block's changes are committed."""

    def __init__(self, defaults: Defaults) -> None:
        self._defaults = defaults
        self._holds: Holds = {}
        self._held_until = 0.0
        self._versions: dict[bytes, int | None] = {}
        self._puts: dict[bytes, Command] = {}
        self._rollbacks = Rollbacks()
        self._rollbacks_at_start = 0
        self._rollbacks_before: dict[bytes, int] = {}

    def invalidate(self, key: Key, *, version: int | None = None) -> None:
        """Announces a key's new version, or adds a key that was not known before the block."""
        check_version(version)
        name = self._defaults.namespace.add(key)
        self._versions[name] = version
        self._puts.pop(name, None)
        self._rollbacks_before[name] = max(self._rollbacks.made_up_for, self._rollbacks_at_start)

    def set(self, key: Key, value: Any, *, version: int, **options: Unpack[Options]) -> None:
        """Writes the value through. Safe only if all of the key's invalidations are versioned."""
        if version is None:
            raise ValueError("writing a value through needs its version")
        plan = self._defaults.plan(options)
        name = self._defaults.namespace.add(key)
        store = (*plan.store(name, _encode(plan, value), Loaded(value)), *versioned(version))
        self.invalidate(key, version=version)
        self._puts[name] = store

    def _unheld(self) -> list[bytes]:
        run_out = monotonic() >= self._held_until
        return [key for key in self._holds | self._versions if run_out or not self._holds.get(key)]

    def _changes(self) -> Changes:
        # A rollback need not raise an error, and what was learned of the change may never be so.
        for key, before in list(self._rollbacks_before.items()):
            if before < self._rollbacks.count:
                self._versions[key] = None
                self._puts.pop(key, None)
        invalidations = [
            Invalidation(key, version=self._versions.get(key), hold=self._holds.get(key))
            for key in self._holds | self._versions
        ]
        return Changes(invalidations=invalidations, puts=list(self._puts.values()))


def _encode(plan: Plan, value: Any) -> bytes | None:
    """There is no annotation to go by, so the value's own type stands in for one."""
    try:
        return plan.encode(value)
    except UnsupportedValue as refusal:
        if plan.codec is not JSON:
            raise
        try:
            return plan.but(codec=Codec.of(type(value))).encode(value)
        except Exception:
            raise refusal from None


class Writes:
    def __init__(
        self,
        link: Link,
        runtime: Runtime,
        counters: Counters,
        backlog: Backlog,
        send_later: Send,
        namespace: Callable[[], Namespace],
    ) -> None:
        self._link = link
        self._runtime = runtime
        self._counters = counters
        self._backlog = backlog
        self._send_later = send_later
        self._namespace = namespace
        self._open: set[Write] = set()

    def is_being_written(self, key: bytes) -> bool:
        return any(key in write._holds for write in list(self._open))

    async def begin(self, write: Write, keys: Keys, hold: Seconds) -> None:
        write._held_until = monotonic() + millis("hold", hold) / 1000
        unsynced = None if views.open_transactions() else Unsynced()
        write._holds = await self._take_holds(self._namespace().add_all(keys), hold, unsynced)
        try:
            if refusal := await self._sync(unsynced):
                raise refusal
        except BaseException:
            await self._runtime.shield(self._end_holds(write._holds))
            raise
        write._rollbacks = views.watch_rollbacks()
        write._rollbacks_at_start = write._rollbacks.count
        self._open.add(write)

    async def finish(self, write: Write, error: BaseException | None = None) -> None:
        """An error may have come after the commit, so the keys are invalidated all the same."""
        self._open.discard(write)
        write._rollbacks.blocks -= 1
        if views.open_transactions():
            # That may not be the one that made the change, and may stay open for long.
            write._holds |= await self._take_holds(write._unheld(), HOLD)
        changes = write._changes().in_doubt() if error else write._changes()
        if write._rollbacks.commit_failed:
            changes = changes.interim()
        try:
            await self._send_or_defer(changes)
        except InvalidationError as failure:
            if not error:
                raise
            error.add_note(f"cacheaside: {failure}")

    async def invalidate(self, keys: Keys, soft: bool, version: int | None) -> int:
        check_version(version)
        names = self._namespace().add_all(keys)
        holds: Holds = {}
        if views.open_transactions():
            if soft:
                # A hold would remove the value that is to be served as stale.
                await self._try(Changes(invalidations=[Invalidation(key, soft) for key in names]))
            else:
                holds = await self._take_holds(names, HOLD)
        changes = Changes([], [Invalidation(key, soft, version, holds.get(key)) for key in names])
        return await self._send_or_defer(changes)

    async def _send_or_defer(self, changes: Changes) -> int:
        return 0 if self._defer(changes) else await self.send(changes)

    async def hold(self, keys: Keys, time: Seconds) -> None:
        names = self._namespace().add_all(keys)
        await self._send_now_and_later(Changes(holds=_hold_commands(names, time)))

    async def purge(self, tags: Keys, prefixes: Keys, soft: bool) -> None:
        namespace = self._namespace()
        purge = Purge(namespace.add_all(tags), namespace.add_all(prefixes), soft)
        if purge.reach:
            await self._send_now_and_later(Changes(purges=[purge]))

    async def _send_now_and_later(self, changes: Changes) -> None:
        # Now too, as the change may have been committed before this transaction began.
        await (self._try(changes) if self._defer(changes) else self.send(changes))

    async def _try(self, changes: Changes) -> None:
        """For what will be sent again, and can be reported then."""
        try:
            await self._runtime.shield(self._deliver(changes, None, optional=True))
        except InvalidationError as failure:
            if not (isinstance(cause := failure.__cause__, Exception) and is_worth_retrying(cause)):
                raise

    def _defer(self, changes: Changes) -> bool:
        """Leaves the changes to the end of the caller's transaction, if there is one."""
        transactions = views.open_transactions()
        for transaction in transactions:
            transaction.used = True
        for transaction in views.upcoming_transactions():
            transaction.repeat(changes, self._send_later)
        if transactions:
            views.note_unsaved()
            defer(transactions, changes, self._send_later)
        return bool(transactions)

    async def _take_holds(
        self, keys: Sequence[bytes], time: Seconds, unsynced: Unsynced | None = None
    ) -> Holds:
        """An outage does not stop the database write. A mistake does."""
        commands = _hold_commands(keys, time)
        replies = await self._runtime.shield(self._link.write(commands, unsynced, optional=True))
        holds = {
            key: None if isinstance(reply, Exception) else reply
            for key, reply in zip(keys, replies, strict=True)
        }
        try:
            raise_mistakes(reply for reply in replies if first_word(reply) != "MAXHOLDS")
        except Exception:
            await self._end_holds(holds)
            raise
        # A hold is also the first invalidation, and the last may be a long transaction away.
        if views.open_transactions():
            missed = zip(keys, replies, strict=True)
            self._backlog.add(
                Invalidation(key) for key, r in missed if isinstance(r, Exception) and is_outage(r)
            )
        return holds

    async def _end_holds(self, holds: Holds) -> None:
        """For a write that will not take place."""
        taken = [Invalidation(key, hold=token) for key, token in holds.items() if token]
        await self._link.send_all([each.command for each in taken])

    async def send(self, changes: Changes, committed: bool = False) -> int:
        """Returns how many invalidations had something to affect. It outlives a cancellation."""
        return await self._runtime.shield(self._send(changes, committed))

    async def _send(self, changes: Changes, committed: bool) -> int:
        unsynced = Unsynced()
        try:
            count = await self._deliver(changes, unsynced, committed)
        except Exception:
            # The keys that were confirmed are as good as in a write that returned.
            await self._sync(unsynced)
            raise
        if refusal := await self._sync(unsynced):
            message = f"the write took effect, but had to wait out the near lease: {refusal}"
            raise InvalidationError(message) from refusal
        return count

    async def _sync(self, unsynced: Unsynced | None) -> Exception | None:
        """Waits for near caches, and returns the server's refusal to help with that, if any."""
        if not unsynced:
            return None
        await self._link.sync(unsynced)
        return unsynced.refusal

    async def _deliver(
        self,
        changes: Changes,
        unsynced: Unsynced | None,
        committed: bool = False,
        optional: bool = False,
    ) -> int:
        # What is owed if a command fails: a hold's delay cannot be made up for.
        owed = [Invalidation(command[1]) for command in changes.holds]
        owed += dict.fromkeys(changes.invalidations)
        commands = changes.holds + [each.command for each in owed[len(changes.holds) :]]
        purges = list(dict.fromkeys(changes.purges))
        try:
            replies = await self._link.write(commands, unsynced, optional)
            purged = [await self._link.purge(purge.command, unsynced, optional) for purge in purges]
        except BaseException as error:
            self._backlog.add(owed)
            for purge in purges:
                self._backlog.add_purge(purge, error)
            raise
        self._confirm(_failures(owed, replies), _failures(purges, purged))
        try:
            stored = await self._link.write(changes.puts, unsynced)
            raise_mistakes(stored + await self._link.send_all(changes.stores))
        except Exception:
            if not committed:
                raise
            log.exception("a value could not be stored after its transaction")
        return sum(replies[len(changes.holds) :])

    def _confirm(self, keys: dict[Invalidation, Exception], purges: dict[Purge, Exception]) -> None:
        if not (keys or purges):
            return
        self._backlog.add(each for each, error in keys.items() if is_worth_retrying(error))
        for purge, error in purges.items():
            if is_worth_retrying(error):
                self._backlog.add_purge(purge, error)
        names = list(dict.fromkeys(each.key for each in keys))
        cause = next(iter([*keys.values(), *purges.values()]))
        what = f"the invalidation of {readable(names[0])!r}" if names else "the purge"
        others = f" and {len(names) - 1} more" if len(names) > 1 else ""
        message = f"{what}{others} was not confirmed: {cause}"
        self._counters.add("failed_invalidations")
        log.error("%s", message)
        raise InvalidationError(message, list(map(self._namespace().remove, names))) from cause


def _hold_commands(keys: Sequence[bytes], time: Seconds) -> list[Command]:
    length = millis("hold", time)
    return [("CACHEASIDE.HOLD", key, b"PX", length) for key in keys]


def _failures(sent: Sequence[Any], replies: Sequence[Any]) -> dict[Any, Exception]:
    return {each: r for each, r in zip(sent, replies, strict=True) if isinstance(r, Exception)}
