"""Lets callers in one process share a blocked read, or a load while Redis is down.

A caller shares only work that starts after it arrived. Joining work that is under way would
hand it a value read before an invalidation that it has already seen return. So it boards the
next flight, which leaves when the one ahead has landed.
"""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from time import monotonic

from ._errors import Outdated, Unavailable, WaitTimeout
from ._loads import Found
from ._runtime import Event, Job, Runtime
from ._stats import Counters

# How long a flight waits for the one ahead, whose loader may never return.
_PATIENCE = 1.0


@dataclass(slots=True)
class _Flight:
    landed: Event
    found: Found | None = None
    error: Exception | None = None


class Flights:
    def __init__(self, runtime: Runtime, counters: Counters) -> None:
        self._new_event = type(runtime).event
        self._counters = counters
        self._lock = threading.Lock()
        self._boarding: dict[Hashable, _Flight] = {}
        self._flying: dict[Hashable, _Flight] = {}

    async def share(
        self, route: Hashable, work: Callable[[], Job[Found | None]], deadline: float
    ) -> Found | None:
        """The result of `work`, or of another caller's. None means: ask again."""
        own = _Flight(self._new_event())
        with self._lock:
            flight = self._boarding.setdefault(route, own)
            ahead = self._flying.get(route)
        if flight is not own:
            return await self._follow(flight, deadline)
        try:
            try:
                if ahead:
                    await ahead.landed.within(min(_PATIENCE, (deadline - monotonic()) / 2))
            finally:
                with self._lock:
                    self._flying[route] = self._boarding.pop(route)
            flight.found = await work()
            return flight.found
        except (WaitTimeout, Outdated):
            raise  # The others have deadlines of their own.
        except Exception as error:
            flight.error = error
            raise
        finally:
            with self._lock:
                if self._flying.get(route) is flight:
                    del self._flying[route]
            flight.landed.set()

    async def _follow(self, flight: _Flight, deadline: float) -> Found | None:
        if not await flight.landed.within(deadline - monotonic()):
            raise WaitTimeout("timed out waiting for another caller's load")
        if flight.error:
            raise Unavailable("the load that this read waited for failed") from flight.error
        if flight.found:
            self._counters.add("coalesced")
        return flight.found
