"""Jobs that repeat until they are stopped, each on a thread or task of its own."""

import threading
from asyncio import CancelledError
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from ._runtime import Event, Job, Runtime
from ._stats import log

_FIRST_PAUSE = 0.25
_PAUSE_AFTER_CRASH = 1.0


class Backoff:
    def __init__(self, longest: float) -> None:
        self._longest = longest
        self.reset()

    def reset(self) -> None:
        self._pause = _FIRST_PAUSE

    def next(self) -> float:
        pause, self._pause = self._pause, min(2 * self._pause, self._longest)
        return pause


Step = Callable[[Event], Job[float]]
"""Answers how long to pause. It should end soon after the event is set."""


@dataclass(frozen=True, slots=True, eq=False)
class _Run:
    step: Step
    place: Hashable
    runtime: Runtime
    stopping: Event


class Background:
    """The jobs of one cache, each known by its step."""

    def __init__(self, place: Callable[[], Hashable], runtime: Callable[[], Runtime]) -> None:
        """`place` gives the caller's event loop, or None for threads."""
        self._place = place
        self._new_runtime = runtime
        self.after_fork()

    def after_fork(self) -> None:
        # Reentrant, as collecting the task of a closed loop runs its `finally`.
        self._lock = threading.RLock()
        self._runs: dict[Step, _Run] = {}
        self._stopping: set[_Run] = set()

    def start(self, step: Step) -> None:
        with self._lock:
            if (run := self._runs.get(step)) and not run.runtime.is_closed():
                return
            runtime = self._new_runtime()
            run = _Run(step, self._place(), runtime, runtime.event())
            runtime.spawn(self._repeat(run))
            self._runs[step] = run

    async def _repeat(self, run: _Run) -> None:
        try:
            while not run.stopping.is_set():
                try:
                    async with run.runtime.own_databases():
                        pause = await run.step(run.stopping)
                # The application's function may exit, or await something that was cancelled.
                except (Exception, SystemExit, CancelledError):
                    if run.runtime.is_cancelled():
                        raise
                    log.exception("a worker or keeper failed, and goes on")
                    pause = _PAUSE_AFTER_CRASH
                # Its loop would wait for ever for it to end.
                if run.runtime.is_cancelled():
                    return
                await run.stopping.within(pause)
        finally:
            # A task also ends with its loop.
            with self._lock:
                self._stopping.discard(run)
                if self._runs.get(run.step) is run:
                    del self._runs[run.step]

    async def stop(self, *steps: Step) -> None:
        """All, if none is named. It waits for those that are not on another event loop."""
        with self._lock:
            for step in steps or list(self._runs):
                if run := self._runs.pop(step, None):
                    self._stopping.add(run)
            runs = [run for run in list(self._stopping) if not steps or run.step in steps]
        for run in runs:
            run.runtime.signal(run.stopping)
        for run in runs:
            if run.place is self._place():
                await run.runtime.drain()
