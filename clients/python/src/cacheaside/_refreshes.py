"""Runs background refreshes, a few at a time."""

import threading
from collections import deque
from collections.abc import Callable
from contextvars import Context, copy_context

from . import _views as views
from ._runtime import Job, Runtime

_MAX_RUNNING = 4
_MAX_QUEUED = 64

Refresh = Callable[[], Job[None]]


class Refreshes:
    def __init__(self, runtime: Runtime) -> None:
        self._runtime = runtime
        self._lock = threading.Lock()
        self._queue: deque[tuple[Refresh, Context]] = deque()
        self._running = 0
        self._idle = runtime.event()

    def add(self, refresh: Refresh) -> bool:
        """False if there is no room for it."""
        context = copy_context()
        context.run(views.forget)
        with self._lock:
            if self._running < _MAX_RUNNING:
                self._runtime.spawn(self._run(refresh), context)
                self._running += 1
            elif len(self._queue) < _MAX_QUEUED:
                self._queue.append((refresh, context))
            else:
                return False
        return True

    async def _run(self, refresh: Refresh) -> None:
        try:
            await refresh()
        finally:
            with self._lock:
                if self._queue:
                    refresh, context = self._queue.popleft()
                    self._runtime.spawn(self._run(refresh), context)
                else:
                    self._running -= 1
                    self._idle.set()

    async def drain(self, seconds: float) -> None:
        while True:
            with self._lock:
                if not self._running:
                    return
                idle = self._idle = self._runtime.event()
            if not await idle.within(seconds):
                return
