"""Jobs that repeat until they are stopped, each on a thread or task of its own."""

import threading
from asyncio import CancelledError
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Protocol

from ._runtime import Event, Runtime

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


class Repeated(Protocol):
    """Both methods answer how long to pause."""

    async def step(self, stopping: Event) -> float:
        """It should end soon after the event is set."""

    def failed(self, error: BaseException) -> float:
        """Reports what a step raised."""


@dataclass(frozen=True, slots=True, eq=False)
class _Run:
    job: Repeated
    place: Hashable
    runtime: Runtime
    stopping: Event


async def _take_step(run: _Run) -> float | BaseException:
    try:
        async with run.runtime.own_databases():
            return await run.job.step(run.stopping)
    # The application's function may exit, or await something that was cancelled.
    except (Exception, SystemExit, CancelledError) as error:
        return error


class Background:
    """The jobs of one cache."""

    def __init__(self, place: Callable[[], Hashable], runtime: Callable[[], Runtime]) -> None:
        """`place` gives the caller's event loop, or None for threads."""
        self._place = place
        self._new_runtime = runtime
        self.after_fork()

    def after_fork(self) -> None:
        # Reentrant, as collecting the task of a closed loop runs its `finally`.
        self._lock = threading.RLock()
        self._runs: dict[Repeated, _Run] = {}
        self._stopping: set[_Run] = set()

    def start(self, job: Repeated) -> None:
        with self._lock:
            if (run := self._runs.get(job)) and not run.runtime.has_ended():
                return
            runtime = self._new_runtime()
            run = _Run(job, self._place(), runtime, runtime.event())
            runtime.spawn(self._repeat(run))
            self._runs[job] = run

    async def _repeat(self, run: _Run) -> None:
        try:
            while not run.stopping.is_set():
                # Before Python 3.13, a TaskGroup that fails leaves its task marked as cancelled.
                pause = await run.runtime.isolate(_take_step(run))
                # Its loop would wait for ever for it to end.
                if run.runtime.is_cancelled():
                    return
                if isinstance(pause, BaseException):
                    pause = run.job.failed(pause)
                await run.stopping.within(pause)
        finally:
            # A task also ends with its loop.
            with self._lock:
                self._stopping.discard(run)
                if self._runs.get(run.job) is run:
                    del self._runs[run.job]

    async def stop(self, *jobs: Repeated) -> None:
        """All, if none is named. It waits for those that are not on another event loop."""
        with self._lock:
            for job in jobs or list(self._runs):
                if run := self._runs.pop(job, None):
                    self._stopping.add(run)
            runs = [run for run in list(self._stopping) if not jobs or run.job in jobs]
        for run in runs:
            run.runtime.signal(run.stopping)
        for run in runs:
            if run.place is self._place():
                await run.runtime.drain()
