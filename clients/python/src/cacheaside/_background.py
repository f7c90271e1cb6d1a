"""Jobs that repeat until they are stopped, each on a thread or task of its own."""

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass

from ._runtime import Event, Job, Runtime
from ._stats import log

_FIRST_PAUSE = 0.25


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


@dataclass(frozen=True, slots=True)
class _Run:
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
        self._lock = threading.Lock()
        self._runs: dict[Step, _Run] = {}

    def start(self, step: Step) -> None:
        with self._lock:
            if step not in self._runs:
                runtime = self._new_runtime()
                run = self._runs[step] = _Run(self._place(), runtime, runtime.event())
                runtime.spawn(self._repeat(step, run))

    async def _repeat(self, step: Step, run: _Run) -> None:
        try:
            while not run.stopping.is_set():
                pause = await step(run.stopping)
                # Its loop would wait for ever for it to end.
                if run.runtime.is_cancelled():
                    return
                await run.stopping.within(pause)
        except Exception:
            log.exception("a background job has ended")
        finally:
            # A task also ends with its loop.
            with self._lock:
                if self._runs.get(step) is run:
                    del self._runs[step]

    async def stop(self, *steps: Step) -> None:
        """All, if none is named. It waits for those that are not on another event loop."""
        with self._lock:
            runs = [self._runs.pop(s) for s in steps or list(self._runs) if s in self._runs]
        for run in runs:
            run.runtime.signal(run.stopping)
        for run in runs:
            if run.place is self._place():
                await run.runtime.drain()
