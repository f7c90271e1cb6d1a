"""Lets callers in one process share a blocked read, or a load while Redis is down.

Callers of a key stand in a line, and one at a time takes a turn at the work. Its result goes to
those who were in line when the turn began. A later caller may have seen an invalidation return,
and must not be handed what was read before it.
"""

import threading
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
    turn: "Turn | None" = None
    """The running turn that will answer it."""
    answered: bool = False
    found: EncodedEntry | None = None
    error: Exception | None = None


@dataclass(slots=True)
class _Line:
    callers: dict[_Caller, None] = field(default_factory=dict)
    turns: set["Turn"] = field(default_factory=set)


class Turn:
    """One caller's work for the others. If it ends with no answer, the next takes a turn."""

    def __init__(self, coalescer: "Coalescer", name: Hashable, line: _Line) -> None:
        self._coalescer = coalescer
        self._name = name
        self._line = line
        self._callers = list(line.callers)
        for caller in self._callers:
            caller.turn = self
        line.turns.add(self)

    def answer(self, found: EncodedEntry | None = None, error: Exception | None = None) -> None:
        """With neither a value nor an error, each caller goes on by itself."""
        with self._coalescer.lock:
            for caller in self._callers:
                if caller in self._line.callers:
                    del self._line.callers[caller]
                    caller.answered, caller.found, caller.error = True, found, error
                    caller.wake.set()

    def pass_on(self) -> None:
        """Lets the next caller start. This turn may still answer."""
        with self._coalescer.lock:
            self._line.turns.discard(self)
            for caller in self._callers:
                if caller.turn is self:
                    caller.turn = None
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
        caller = _Caller(self._runtime.event())
        with self.lock:
            line = self._lines.setdefault(name, _Line())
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
                if caller.turn is None and (not line.turns or now >= impatient):
                    del line.callers[caller]
                    return Turn(self, name, line)
                until = deadline if caller.turn else impatient
                caller.wake = self._runtime.event()
            if now >= deadline:
                raise WaitTimeout("timed out waiting for another caller's load")
            await caller.wake.within(until - now)

    def advance(self, name: Hashable, line: _Line) -> None:
        """Under the lock, wakes the first caller that no turn will answer."""
        if caller := next((each for each in line.callers if each.turn is None), None):
            caller.wake.set()
        elif not line.callers and not line.turns and self._lines.get(name) is line:
            del self._lines[name]
