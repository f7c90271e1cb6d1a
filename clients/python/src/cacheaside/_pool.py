"""Queues callers when the client's pool is full: that is a busy process, not a broken server."""

from collections.abc import Callable
from time import monotonic

from redis import exceptions as errors

from ._runtime import Job, Runtime
from ._slots import Slots
from ._values import T

_PATIENCE = 10.0
_PAUSE = 0.002


def is_full(reply: object) -> bool:
    # Older versions of redis-py have only the message.
    return isinstance(reply, errors.MaxConnectionsError) or (
        isinstance(reply, errors.ConnectionError) and str(reply) == "Too many connections"
    )


class PoolQueue:
    def __init__(self, runtime: Runtime, size: int) -> None:
        self._runtime = runtime
        self._slots = Slots(runtime, size)
        self.waiting: set[object] = set()
        """While anyone waits, newcomers queue too. Otherwise busy readers starve a writer."""

    async def run(
        self, send: Callable[[], Job[T]], hopeless: Callable[[], bool] = lambda: False
    ) -> T:
        """A full pool means that nothing was sent, so `send` is safe to call again."""
        if not self.waiting:
            try:
                return await send()
            except errors.ConnectionError as error:
                if not is_full(error):
                    raise
        slots = self._slots
        deadline = monotonic() + _PATIENCE
        if await self._wait(slots.take(_PATIENCE)):
            try:
                while monotonic() < deadline and not hopeless():
                    try:
                        return await send()
                    except errors.ConnectionError as error:
                        if not is_full(error):
                            raise
                    # Callers that came before the queue formed have connections but no slot.
                    await self._wait(self._runtime.sleep(_PAUSE))
            finally:
                slots.release()
        raise errors.ConnectionError("no connection of the pool came free")

    async def _wait(self, job: Job[T]) -> T:
        self.waiting.add(job)
        try:
            return await job
        finally:
            self.waiting.discard(job)
