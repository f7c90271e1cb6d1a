import itertools
import json
from collections import deque

import pytest

from servers import Cluster, MariaDB, PostgreSQL, Server
from support import Asyncio, Threads

_numbers = itertools.count()


@pytest.fixture(scope="session")
def standalone():
    with Server() as server:
        yield server


@pytest.fixture(scope="session")
def cluster():
    with Cluster() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def postgresql():
    with PostgreSQL() as server:
        yield server


@pytest.fixture(params=["standalone", "cluster"])
def server(request):
    server = request.getfixturevalue(request.param)
    for node in server.nodes:
        node.admin.flushall()
        node.admin.config_resetstat()
    return server


@pytest.fixture(scope="session")
def spare_servers():
    """Started ahead, as writers wait out a near lease on a server that has only just started."""
    spares = deque()
    yield spares
    for server in spares:
        server.__exit__()


@pytest.fixture
def own_server(spare_servers):
    """One that the test may stop or reconfigure."""
    while len(spare_servers) < 6:
        spare_servers.append(Server())
    with spare_servers.popleft() as server:
        yield server


@pytest.fixture(params=[Threads, Asyncio])
def flavour(request):
    with request.param() as flavour:
        yield flavour


@pytest.fixture
def cache(flavour, server):
    return flavour.connect(server)


@pytest.fixture
def key():
    return f"test{next(_numbers)}:key"


@pytest.fixture
def policy(server, key):
    """Sets a policy for `key` and the keys that start with it."""

    def configure(policies):
        for node in server.nodes:
            node.admin.config_set("cacheaside.policies", json.dumps(policies))

    yield lambda fields: configure({key: fields})
    configure({})
