"""All that differs between threads and asyncio."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from contextvars import Context
from typing import Any, ClassVar, Protocol

from ._values import T

Command = tuple[Any, ...]
Job = Coroutine[Any, Any, T]


def run_blocking(job: Job[T]) -> T:
    """Nothing in the runtime for threads suspends, so a job that uses it ends in its first step."""
    try:
        job.send(None)
    except StopIteration as end:
        result: T = end.value
        return result
    except RuntimeError as error:
        # A loader's own, as from next() on no rows, which Python lets no coroutine pass on.
        if str(error) != "coroutine raised StopIteration" or not error.__cause__:
            raise
        stop = error.__cause__
    else:
        raise AssertionError("a blocking call was suspended")
    raise stop


class Event(Protocol):
    def set(self) -> None: ...

    def is_set(self) -> bool: ...

    async def within(self, seconds: float) -> bool:
        """Waits, and says whether it was set in time."""


class Runtime(ABC):
    """The ways to wait, on threads or on one event loop."""

    linger: ClassVar[float]
    """How long an idle background job stays, to save starting another."""

    @abstractmethod
    def event(self) -> Event: ...

    def is_cancelled(self) -> bool:
        """Whether the caller has been, even if redis-py has swallowed the error."""
        return False

    def has_ended(self) -> bool:
        """Whether its jobs were cancelled, or left on a loop that will never run again."""
        return False

    async def isolate(self, job: Job[T]) -> T:
        """Runs a job so that nothing it does to its task shows in the caller's `is_cancelled`."""
        return await job

    def own_databases(self) -> AbstractAsyncContextManager[object]:
        """Goes around a background job, so that `release_databases` closes nobody else's."""
        return nullcontext()

    @abstractmethod
    def signal(self, event: Event) -> None:
        """Sets an event that this runtime's jobs wait for, from any thread."""

    @abstractmethod
    async def blocking(self, call: Callable[[], T]) -> T:
        """Calls a function that uses a blocking database."""

    @abstractmethod
    async def release_databases(self) -> None:
        """Closes the connections that Django has opened for a background job."""

    @abstractmethod
    async def resolve(self, result: Any) -> Any:
        """What a call to redis-py or to a loader came to."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    def spawn(self, job: Job[None], context: Context | None = None) -> None:
        """Runs a job in the background, by default with none of the caller's context variables."""

    async def spawn_or_run(self, job: Job[None]) -> None:
        with suppress(RuntimeError):  # The interpreter is ending, or has no more threads.
            return self.spawn(job)
        await job

    @abstractmethod
    async def shield(self, job: Job[T]) -> T:
        """Runs a job to its end, even if the caller is cancelled."""

    @abstractmethod
    async def gather(self, jobs: Sequence[Job[T]]) -> list[T]:
        """Runs jobs side by side."""

    @abstractmethod
    def iterate(self, items: Any) -> AsyncGenerator[Any, None]: ...

    @abstractmethod
    async def drain(self) -> None:
        """Waits for the background jobs."""

    @abstractmethod
    async def connect(self, connection: Any) -> None: ...

    @abstractmethod
    async def send(self, connection: Any, commands: Sequence[Command]) -> None: ...

    @abstractmethod
    async def send_packed(self, connection: Any, parts: list[bytes]) -> None: ...

    @abstractmethod
    async def has_input(self, connection: Any) -> bool:
        """Without waiting. It is true, or raises an error, if the server has hung up."""

    @abstractmethod
    async def receive(self, connection: Any, seconds: float) -> Any:
        """A connection's next reply, or None if it has not come yet."""

    @abstractmethod
    async def disconnect(self, connection: Any) -> None:
        """Closes a connection, without waiting for the server."""

    @abstractmethod
    async def close(self, client: Any) -> None: ...
