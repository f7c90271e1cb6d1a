"""Lets callers in one process share a blocked read, or a load while Redis is down.

Callers of a key stand in a line, and one at a time takes a turn at the work. Its result goes to
those who were in line when the turn began. A later caller may have seen an invalidation return,
and must not be handed what was read before it.
"""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from time import monotonic

from ._errors import Unavailable, WaitTimeout
from ._runtime import Event, Job, Runtime
from ._stats import Counters
from ._values import EncodedEntry

# How long a caller waits for a turn that began before it arrived, which may never end.
_MAX_WAIT_AHEAD = 1.0


@dataclass(slots=True, eq=False)
class _Caller:
    wake: Event
    number: int
    """In order of arrival."""
    answered: bool = False
    found: EncodedEntry | None = None
    error: Exception | None = None


@dataclass(slots=True)
class _Line:
    callers: OrderedDict[_Caller, None] = field(default_factory=OrderedDict)
    arrivals: int = 0
    turns: set["Turn"] = field(default_factory=set)
    latest: "Turn | None" = None
    """The last turn to begin, until it is passed on."""


class Turn:
    """One caller's work for the others. If it ends with no answer, the next takes a turn."""

    def __init__(self, coalescer: "Coalescer", name: Hashable, line: _Line) -> None:
        self._coalescer = coalescer
        self._name = name
        self._line = line
        self._arrivals = line.arrivals
        line.turns.add(self)
        line.latest = self

    def is_for(self, caller: _Caller) -> bool:
        return caller.number <= self._arrivals

    def answer(self, found: EncodedEntry | None = None, error: Exception | None = None) -> None:
        """With neither a value nor an error, each caller goes on by itself."""
        with self._coalescer.lock:
            callers = self._line.callers
            while callers and self.is_for(caller := next(iter(callers))):
                del callers[caller]
                caller.answered, caller.found, caller.error = True, found, error
                caller.wake.set()

    def pass_on(self) -> None:
        """Lets the next caller start. This turn may still answer."""
        with self._coalescer.lock:
            self._line.turns.discard(self)
            if self._line.latest is self:
                self._line.latest = None
            self._coalescer.advance(self._name, self._line)


class Coalescer:
    def __init__(self, runtime: Runtime, counters: Counters) -> None:
        self._runtime = runtime
        self._counters = counters
        self._lines: dict[Hashable, _Line] = {}
        self.lock = threading.Lock()

    async def share(
        self, name: Hashable, work: Callable[[Turn], Job[EncodedEntry | None]], deadline: float
    ) -> EncodedEntry | None:
        """The result of `work`, or another caller's answer."""
        with self.lock:
            line = self._lines.setdefault(name, _Line())
            line.arrivals += 1
            caller = _Caller(self._runtime.event(), line.arrivals)
            line.callers[caller] = None
        try:
            turn = await self._wait(name, line, caller, deadline)
        except BaseException:
            with self.lock:
                line.callers.pop(caller, None)
                self.advance(name, line)
            raise
        if turn:
            try:
                return await work(turn)
            finally:
                turn.pass_on()
        if caller.error:
            raise Unavailable("the load that this read waited for failed") from caller.error
        if caller.found:
            self._counters.add("coalesced")
        return caller.found

    async def _wait(
        self, name: Hashable, line: _Line, caller: _Caller, deadline: float
    ) -> Turn | None:
        """Until the caller has an answer, or a turn."""
        impatient = monotonic() + min(_MAX_WAIT_AHEAD, (deadline - monotonic()) / 2)
        while True:
            with self.lock:
                if caller.answered:
                    return None
                now = monotonic()
                served = line.latest is not None and line.latest.is_for(caller)
                if not served and (not line.turns or now >= impatient):
                    del line.callers[caller]
                    return Turn(self, name, line)
                until = deadline if served else impatient
                caller.wake = self._runtime.event()
            if now >= deadline:
                raise WaitTimeout("timed out waiting for another caller's load")
            await caller.wake.within(until - now)

    def advance(self, name: Hashable, line: _Line) -> None:
        """Under the lock, wakes the first caller if the next turn is due."""
        if line.callers and line.latest is None:
            next(iter(line.callers)).wake.set()
        elif not line.callers and not line.turns and self._lines.get(name) is line:
            del self._lines[name]
