"""Knows which server has a key, and owns the clients and connections that reach it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from math import inf
from time import monotonic
from typing import Any

from redis import exceptions as errors
from redis.cluster import ClusterNode

from ._connections import Connections
from ._outages import FAILURES
from ._runtime import Command, Runtime
from ._sentinel import ASK_EVERY, Sentinel
from ._slots import Slots
from ._stats import log
from ._target import Target

_MAX_READERS = 64
_REFRESH_EVERY = 0.2


class Servers:
    """A server is known by a name, which is empty for as long as it cannot be told."""

    def __init__(
        self, target: Target, runtime: Runtime, max_waiting: int, switched: Callable[[], None]
    ) -> None:
        """`switched` is told when Sentinel names another primary."""
        self._switched = switched
        self.target = target
        self._runtime = runtime
        self._max_waiting = max_waiting
        self.sentinel = target.sentinels and Sentinel(target.sentinels, runtime, target.timeout)
        self._connecting = Slots(runtime, 1)
        self._name = ""
        self._clients: dict[str, Any] = {}
        self.clustered = target.clustered
        self.readers: dict[str, Connections] = {}
        self.waiters: dict[str, Connections] = {}
        self._senders: dict[str, Connections] = {}
        self._refresh_at = -inf
        self.ready_until = -inf
        """Past this time, call `prepare` before anything else."""

    @property
    def client(self) -> Any:
        return self._clients[self._name]

    async def prepare(self) -> None:
        """Finds the primary, or the cluster's nodes. Raises redis-py's error if it cannot."""
        if monotonic() < self.ready_until:
            return
        if self.sentinel:
            host, port = await self.sentinel.primary()
            self._use(f"{host}:{port}", host=host, port=port)
            # Soon enough to notice the answer to a question that has just been asked.
            self.ready_until = monotonic() + ASK_EVERY / 4
            return
        # One caller finds a cluster's nodes for all.
        if not await self._connecting.take(self.target.timeout):
            raise errors.TimeoutError("the cluster has not named its nodes yet")
        try:
            self._use("Redis")
            if self.clustered and self.ready_until < inf and hasattr(self.client, "initialize"):
                await self._runtime.shield(self.client.initialize())
            self.ready_until = inf
        except errors.RedisClusterException as error:
            # redis-py reports any refusal of CLUSTER SLOTS as "cluster mode is not enabled".
            refusal = error.__cause__ and error.__cause__.__context__
            if isinstance(refusal, errors.NoPermissionError):
                raise refusal from None
            raise
        finally:
            self._connecting.release()

    def _use(self, name: str, **address: Any) -> None:
        if name not in self._clients:
            self._clients.setdefault(name, self._following(self.target.connect(**address)))
        if self._name not in ("", name):
            log.info("the primary is now %s", name)
            self._switched()
        self._name = name

    def _following(self, client: Any) -> Any:
        """redis-py fails on an ASK that names a node which has no slots yet, so has never met."""
        # An asyncio pipeline leaves redirections to its client.
        if self.clustered and hasattr(client, "get_node"):
            client.get_node = partial(_meet, client.nodes_manager)
        return client

    def node(self, key: bytes) -> str:
        if not (self.clustered and self._name):
            return self._name
        try:
            name: str = self.client.get_node_from_key(key).name
        except errors.SlotNotCoveredError:
            return ""
        return name

    def primaries(self) -> list[str]:
        if not self.clustered:
            return [self._name]
        # A watcher's thread asks too, while the client may be changing them.
        nodes = list(self.client.nodes_manager.nodes_cache.values())
        return [node.name for node in nodes if node.server_type == "primary"]

    async def find_primaries(self) -> None:
        """Has a cluster name its nodes again."""
        await self._runtime.resolve(self.client.nodes_manager.initialize())

    async def refresh(self) -> None:
        """`find_primaries`, for any number of callers who have reason to doubt the last answer."""
        if self.clustered and monotonic() >= self._refresh_at:
            self._refresh_at = inf
            try:
                with suppress(*FAILURES):
                    await self._runtime.shield(self.find_primaries())
            finally:
                self._refresh_at = monotonic() + _REFRESH_EVERY

    def named_by(self, redirect: errors.AskError, sender: str) -> str:
        manager = self.client.nodes_manager
        host = redirect.host or sender.rpartition(":")[0]
        name: str = _meet(manager, *manager.remap_host_port(host, redirect.port)).name
        return name

    def senders(self, node: str) -> Connections | None:
        """For `Once`, which cannot fall back on the client, so shares them with no lease."""
        return self._pool(self._senders, node, min(_MAX_READERS, self.target.pool_size))

    def connections(self, node: str, blocking: bool) -> Connections | None:
        if blocking:
            return self._pool(self.waiters, node, self._max_waiting)
        return self._pool(self.readers, node, min(_MAX_READERS, self.target.pool_size))

    def _pool(self, pools: dict[str, Connections], node: str, size: int) -> Connections | None:
        if node not in pools and (model := self.model(node)):
            pools.setdefault(node, Connections(model, size, self._runtime))
        return pools.get(node)

    def model(self, node: str) -> Any:
        """What makes the client's connections to a server."""
        if not self.clustered:
            return self._clients[node].connection_pool
        found = self.client.nodes_manager.get_node(node_name=node) if node else None
        if found and hasattr(found, "redis_connection"):
            return self.client.get_redis_connection(found).connection_pool
        return found

    async def execute(self, command: Command, node: str | None = None) -> Any:
        """`node` is for what a cluster client cannot route."""
        route = {}
        if node and self.clustered:
            route["target_nodes"] = (
                self.client.nodes_manager.get_node(node_name=node) or self.client.RANDOM
            )
        return await self._runtime.resolve(self.client.execute_command(*command, **route))

    async def pipeline(self, commands: Sequence[Command]) -> list[Any]:
        pipeline = self._following(self.client.pipeline(transaction=False))
        for command in commands:
            pipeline.execute_command(*command)
        return list(await self._runtime.resolve(pipeline.execute(raise_on_error=False)))

    def own_connections(self) -> Iterator[Any]:
        for pool in [*self.readers.values(), *self.waiters.values(), *self._senders.values()]:
            yield from pool.made

    async def close(self) -> None:
        for connection in self.own_connections():
            await self._runtime.disconnect(connection)
        for client in [
            *self._clients.values(),
            *(self.sentinel.clients if self.sentinel else ()),
        ]:
            await self._runtime.close(client)


def _meet(manager: Any, host: Any = None, port: Any = None, node_name: Any = None) -> Any:
    if found := manager.get_node(host, port, node_name):
        return found
    if node_name:
        host, _, port = node_name.rpartition(":")
    kind = type(next(iter(manager.startup_nodes.values())))
    settings = {} if kind is ClusterNode else manager.connection_kwargs
    # It is no primary until a MOVED, or the list of slots, says so.
    node = kind(host, int(port), "replica", **settings)
    return manager.nodes_cache.setdefault(node.name, node)
