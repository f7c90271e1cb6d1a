"""Lets callers in one process share a blocked read, or a load while Redis is down.

A caller shares only work that starts after it arrived. Joining work that is under way would
hand it a value read before an invalidation that it has already seen return. So it joins the
next group, which starts when the one ahead is done.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import monotonic

from ._errors import Outdated, Unavailable, WaitTimeout
from ._loads import EncodedEntry
from ._runtime import Event, Job, Runtime
from ._stats import Counters

# How long a group waits for the one ahead, whose loader may never return.
_MAX_WAIT_AHEAD = 1.0


@dataclass(slots=True)
class _Group:
    done: Event
    found: EncodedEntry | None = None
    error: Exception | None = None


class Coalescer:
    def __init__(self, runtime: Runtime, counters: Counters) -> None:
        self._new_event = type(runtime).event
        self._counters = counters
        self._lock = threading.Lock()
        self._next: dict[Hashable, _Group] = {}
        self._running: dict[Hashable, _Group] = {}

    async def share(
        self, group_key: Hashable, work: Callable[[], Job[EncodedEntry | None]], deadline: float
    ) -> EncodedEntry | None:
        """The result of `work`, or of another caller's. None means: ask again."""
        own = _Group(self._new_event())
        with self._lock:
            group = self._next.setdefault(group_key, own)
            ahead = self._running.get(group_key)
        if group is not own:
            return await self._follow(group, deadline)
        try:
            try:
                if ahead:
                    await ahead.done.within(min(_MAX_WAIT_AHEAD, (deadline - monotonic()) / 2))
            finally:
                with self._lock:
                    self._running[group_key] = self._next.pop(group_key)
            group.found = await work()
            return group.found
        except (WaitTimeout, Outdated):
            raise  # The others have deadlines of their own.
        except Exception as error:
            group.error = error
            raise
        finally:
            with self._lock:
                if self._running.get(group_key) is group:
                    del self._running[group_key]
            group.done.set()

    async def _follow(self, group: _Group, deadline: float) -> EncodedEntry | None:
        if not await group.done.within(deadline - monotonic()):
            raise WaitTimeout("timed out waiting for another caller's load")
        if group.error:
            raise Unavailable("the load that this read waited for failed") from group.error
        if group.found:
            self._counters.add("coalesced")
        return group.found
