"""Where Redis is, and how to make clients for it.

The application's client is only a model. Its own time-outs and retries can take a minute to give
up on a server, and its connections belong to one event loop and one process.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

from redis import exceptions as errors
from redis.backoff import NoBackoff

_TIMEOUT = 1.0
_POOL_SIZE = 100

# Settings that tie a connection to the model's own pool.
_NOT_COPIED = (
    "connection_pool",
    "himport_",
    "maint",
    "orig_",
    "oss_cluster_",
    "response_callbacks",
    "retry",
)


@dataclass(frozen=True, slots=True)
class Sentinels:
    service: str
    min_others: int
    forced_host: str | None
    connects: list[Callable[[], Any]]


@dataclass(frozen=True, slots=True)
class Target:
    connect: Callable[..., Any]
    """Makes a client. Under Sentinel it takes the primary's host and port."""
    timeout: float
    pool_size: int
    clustered: bool = False
    sentinels: Sentinels | None = None


def target_of(module: Any, model: Any, cluster: bool, timeout: float | None) -> Target:
    """`module` is redis or redis.asyncio, and `model` a URL or one of its clients."""
    if isinstance(model, str):
        if cluster:
            return _cluster_at(module, model, timeout)
        model = module.Redis.from_url(model)
    if isinstance(model, module.RedisCluster):
        return _cluster_like(module, model, timeout)
    if not isinstance(model, module.Redis):
        raise TypeError(
            f"this cache takes a URL, or a {module.__name__}.Redis or RedisCluster: Cache blocks,"
            " and AsyncCache is for asyncio"
        )
    pool = model.connection_pool
    timeout = timeout or _chosen_timeout(module, pool.connection_kwargs)
    manager = getattr(pool, "sentinel_manager", None)
    sentinels = manager and Sentinels(
        pool.service_name,
        manager.min_other_sentinels,
        getattr(manager, "_force_master_ip", None),
        [partial(_client, module, each.connection_pool, timeout) for each in manager.sentinels],
    )
    connect = partial(_client, module, pool, timeout)
    return Target(connect, timeout, pool.max_connections, sentinels=sentinels)


def copied(settings: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if not name.startswith(_NOT_COPIED)}


def _chosen_timeout(module: Any, settings: dict[str, Any]) -> float:
    default = inspect.signature(module.Redis.__init__).parameters["socket_timeout"].default
    timeout = settings.get("socket_timeout")
    return _TIMEOUT if timeout in (None, default) else float(timeout or _TIMEOUT)


def _own_settings(module: Any, timeout: float) -> dict[str, Any]:
    # For a cache, giving up early beats many retries. One gets past a connection gone stale.
    retry = import_module(f"{module.__name__}.retry").Retry
    return {
        "socket_timeout": timeout,
        "socket_connect_timeout": timeout,
        "retry": retry(NoBackoff(), 1, supported_errors=(errors.ConnectionError,)),
        "decode_responses": False,
    }


def _client(module: Any, model: Any, timeout: float, **address: Any) -> Any:
    kind = model.connection_class
    if address:
        # Sentinel's own kind of connection would ask for the address again.
        secure = issubclass(kind, module.SSLConnection)
        kind = module.SSLConnection if secure else module.Connection
    settings = copied(model.connection_kwargs) | _own_settings(module, timeout) | address
    return module.Redis.from_pool(
        module.ConnectionPool(
            connection_class=kind, max_connections=model.max_connections, **settings
        )
    )


def _cluster_at(module: Any, url: str, timeout: float | None) -> Target:
    given = module.connection.parse_url(url)
    timeout = timeout or _chosen_timeout(module, given)
    connect = partial(module.RedisCluster.from_url, url, **_own_settings(module, timeout))
    return Target(connect, timeout, given.get("max_connections", _POOL_SIZE), clustered=True)


def _cluster_like(module: Any, model: Any, timeout: float | None) -> Target:
    manager = model.nodes_manager
    settings = copied(model.get_connection_kwargs())
    timeout = timeout or _chosen_timeout(module, settings)
    addresses = [(node.host, node.port) for node in manager.startup_nodes.values()]
    settings |= _own_settings(module, timeout)
    settings |= {"address_remap": manager.address_remap, "require_full_coverage": False}
    if hasattr(model, "user_on_connect_func"):
        settings["redis_connect_func"] = model.user_on_connect_func
        if manager.from_url:
            host, port = addresses[0]
            settings["url"] = f"redis://{f'[{host}]' if ':' in host else host}:{port}"
    else:
        # The asyncio client keeps settings that its constructor does not take.
        settings["ssl"] = issubclass(settings["connection_class"], module.SSLConnection)
        taken = inspect.signature(module.RedisCluster.__init__).parameters
        settings = {name: value for name, value in settings.items() if name in taken}

    def connect() -> Any:
        nodes = [module.cluster.ClusterNode(*address) for address in addresses]
        return module.RedisCluster(startup_nodes=nodes, **settings)

    return Target(connect, timeout, settings.get("max_connections") or _POOL_SIZE, clustered=True)
