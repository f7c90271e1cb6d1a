"""A semaphore that serves its callers in order, which `threading.Semaphore` does not."""

import threading
from collections import OrderedDict

from ._runtime import Event, Runtime


class Slots:
    def __init__(self, runtime: Runtime, count: int) -> None:
        self._new_event = runtime.event
        self._free = count
        self._lock = threading.Lock()
        self._queue: OrderedDict[Event, bool] = OrderedDict()

    async def take(self, seconds: float) -> bool:
        """Waits, and says whether it got a slot in time."""
        with self._lock:
            if self._free:
                self._free -= 1
                return True
            turn = self._new_event()
            self._queue[turn] = True
        try:
            await turn.within(seconds)
        except BaseException:
            if not self._withdraw(turn):
                self.release()
            raise
        return not self._withdraw(turn)

    def release(self) -> None:
        with self._lock:
            if self._queue:
                self._queue.popitem(last=False)[0].set()
            else:
                self._free += 1

    def _withdraw(self, turn: Event) -> bool:
        """False if it is too late, as the slot has been handed over."""
        with self._lock:
            return self._queue.pop(turn, False)
