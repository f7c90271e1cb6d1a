"""All that differs between threads and asyncio."""

from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from typing import Any, ClassVar, Protocol

from redis.client import NEVER_DECODE
from redis.exceptions import SlotNotCoveredError

from ._values import Key, T

Command = tuple[Any, ...]
Job = Coroutine[Any, Any, T]

# Values are bytes even if the application's client has decode_responses=True.
RAW: dict[str, Any] = {NEVER_DECODE: True}


class Event(Protocol):
    def set(self) -> None: ...

    async def within(self, seconds: float) -> bool:
        """Waits, and says whether it was set in time."""


class Runtime(ABC):
    """A redis-py client, and the ways to wait that go with it."""

    event: ClassVar[Callable[[], Event]]
    pool_class: ClassVar[Callable[..., Any]]

    def __init__(self, client: Any, max_waiting: int, *, clustered: bool) -> None:
        if max_waiting < 1:
            raise ValueError(f"max_waiting is at least 1, not {max_waiting!r}")
        self.client = client
        self.clustered = clustered
        self._max_waiting = max_waiting
        self._waiting_pools: dict[str, Any] = {}

    def node(self, key: Key) -> str:
        """Names the server that holds the key, as far as the client knows."""
        try:
            return self.client.get_node_from_key(key).name if self.clustered else ""
        except SlotNotCoveredError:
            return ""

    def waiting_pool(self, key: Key) -> Any:
        """Connections like the client's own, for blocked reads alone.

        A read blocked on the application's pool or socket could hold up the very write that it
        waits for.
        """
        node = self.node(key)
        if node not in self._waiting_pools:
            model = self.pool_of(key)
            pool = type(self).pool_class(
                connection_class=model.connection_class,
                max_connections=self._max_waiting,
                **model.connection_kwargs,
            )
            self._waiting_pools.setdefault(node, pool)
        return self._waiting_pools[node]

    @abstractmethod
    def pool_of(self, key: Key) -> Any:
        """What makes the client's connections to the key's server."""

    @property
    @abstractmethod
    def pooled(self) -> bool:
        """False for a client with one socket, which a pipeline would go around."""

    @abstractmethod
    async def block(self, key: Key, command: Command, seconds: float) -> Any:
        """Runs a command on a connection from `waiting_pool`."""

    @abstractmethod
    async def sleep(self, seconds: float) -> None: ...

    @abstractmethod
    def spawn(self, job: Job[None]) -> None:
        """Runs a job in the background, with a copy of the caller's context variables."""

    @abstractmethod
    async def shield(self, job: Job[T]) -> T:
        """Runs a job to its end, even if the caller is cancelled."""

    @abstractmethod
    def iterate(self, items: Any) -> AsyncIterator[Any]: ...

    @abstractmethod
    async def drain(self) -> None:
        """Waits for the background jobs."""

    @abstractmethod
    async def resolve(self, result: Any) -> Any:
        """What a call to redis-py or to a loader came to."""

    async def execute(self, command: Command, options: dict[str, Any]) -> Any:
        return await self.resolve(self.client.execute_command(*command, **options))

    async def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        pipeline = self.client.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command, **RAW)
        return list(await self.resolve(pipeline.execute(raise_on_error=False)))

    async def close(self) -> None:
        await self.drain()
        for pool in list(self._waiting_pools.values()):
            await self.resolve(pool.disconnect())
