"""What `buffer` and `keep_filter` return: for code that blocks, and for asyncio."""

from collections.abc import Awaitable, Callable
from typing import Any, Self

from ._background import Background, Repeated
from ._buffer import Id, Writer
from ._databases import database_of
from ._runtime import run_blocking
from ._saving import Row
from ._values import Keys, Seconds
from ._worker import Drainer


class _Job:
    def __init__(self, background: Background, job: Repeated) -> None:
        self._background, self._job = background, job


class Running(_Job):
    """A job on a thread of its own. A `with` block starts and stops it."""

    def start(self) -> None:
        """Does nothing if it is running in this process."""
        self._background.start(self._job)

    def stop(self) -> None:
        """Waits for a batch that is being saved, or gives up a filter's build."""
        run_blocking(self._background.stop(self._job))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class AsyncRunning(_Job):
    """`Running`, as a task of the loop that starts it."""

    async def start(self) -> None:
        self._background.start(self._job)

    async def stop(self) -> None:
        await self._background.stop(self._job)

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()


class Worker(Running):
    """Saves a buffer's writes to the database. Any number may run."""

    def __init__(self, background: Background, drainer: Drainer) -> None:
        super().__init__(background, drainer)
        self._drainer = drainer

    def start(self) -> None:
        self._drainer.check()
        super().start()

    def flush(self, *, wait: Seconds = 60) -> None:
        """Returns when all earlier writes are saved. `wait` is for another worker's batch."""
        run_blocking(self._drainer.flush(wait))


class AsyncWorker(AsyncRunning):
    def __init__(self, background: Background, drainer: Drainer) -> None:
        super().__init__(background, drainer)
        self._drainer = drainer

    async def start(self) -> None:
        self._drainer.check()
        await super().start()

    async def flush(self, *, wait: Seconds = 60) -> None:
        """See `Worker.flush`."""
        await self._drainer.flush(wait)


class _Buffer:
    def __init__(self, background: Background, writer: Writer) -> None:
        self._background, self._writer = background, writer


class Buffer(_Buffer):
    """Takes writes that a worker saves later. One that fails raises `BufferWriteError`."""

    def add(self, id: Id, n: int = 1) -> None:
        """Adds to the id's pending sum."""
        run_blocking(self._writer.add(id, n))

    def put(self, id: Id, value: Any) -> None:
        """Replaces whatever is pending for the id."""
        run_blocking(self._writer.put(id, value))

    def worker(
        self,
        save: Callable[[list[Row], Any], object] | Callable[[list[Row]], object],
        *,
        database: Any,
        invalidates: Callable[[Any], Keys] | None = None,
        interval: Seconds = 1,
        lease: Seconds = 30,
    ) -> Worker:
        """`database` is an Engine, the alias of one of Django's, or None if you keep the record.

        `save` gets the rows, then SQLAlchemy's connection, or with None the batch's name.
        """
        kept = None if database is None else database_of(database, save, on_loop=False)
        drainer = Drainer(self._writer, save, kept, invalidates, interval, lease)
        return Worker(self._background, drainer)


class AsyncBuffer(_Buffer):
    """`Buffer` for asyncio. A write that is cancelled may have been taken."""

    async def add(self, id: Id, n: int = 1) -> None:
        await self._writer.add(id, n)

    async def put(self, id: Id, value: Any) -> None:
        await self._writer.put(id, value)

    def worker(
        self,
        save: Callable[[list[Row], Any], Awaitable[object] | None] | Callable[[list[Row]], None],
        *,
        database: Any,
        invalidates: Callable[[Any], Keys] | None = None,
        interval: Seconds = 1,
        lease: Seconds = 30,
    ) -> AsyncWorker:
        """See `Buffer.worker`. `save` is async, or for a blocking database runs on a thread."""
        kept = None if database is None else database_of(database, save, on_loop=True)
        drainer = Drainer(self._writer, save, kept, invalidates, interval, lease)
        return AsyncWorker(self._background, drainer)
