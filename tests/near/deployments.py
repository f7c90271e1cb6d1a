"""The servers of each topology. They announce the proxy's ports, so that clients go through it."""

import json
import time
from contextlib import ExitStack, suppress

import redis

from board import COLUMNS, prefix
from processes import user
from servers import HOST, Server, free_ports, until

MAX_LAG = 0.3
# A frozen loader would keep the other readers waiting for the default lease's ten seconds.
POLICIES = {"": {"lease-ms": 300}, prefix("lag"): {"max-lag-ms": round(MAX_LAG * 1000)}}
PATIENCE = 60
# redis-py raises the last when ASK names a node that has no slots yet.
OUTAGES = redis.RedisError, redis.exceptions.RedisClusterException, AttributeError


def eventually(condition):
    """For questions to servers that may be starting, loading or changing their roles."""

    def holds():
        with suppress(*OUTAGES):
            return condition()

    return until(holds, PATIENCE)


class Node(Server):
    def __init__(self, proxy, *settings, port=None, front=None):
        port = port or free_ports(1)[0]
        self.front = front or proxy.listen(port)
        config = [f"user {user(column)} on nopass ~* &* +@all" for column in range(COLUMNS)]
        config += [f"cacheaside.policies '{json.dumps(POLICIES)}'", "repl-diskless-sync-delay 0"]
        config += [setting.format(front=self.front) for setting in settings]
        super().__init__(port=port, config="\n".join(config))
        self.run = self.admin.execute_command

    def is_primary(self):
        return self.admin.info("replication")["role"] == "master"

    def wait_for_sync(self):
        eventually(lambda: self.admin.info("replication").get("master_link_status") == "up")


class Deployment(ExitStack):
    port: int
    """Where the applications connect."""
    router: redis.Redis | redis.RedisCluster
    """The harness's own client, for commands with a key."""

    def __init__(self, proxy):
        super().__init__()
        self.proxy = proxy

    def add(self, *settings, **ports):
        return self.enter_context(Node(self.proxy, *settings, **ports))


class OnePrimary(Deployment):
    primary: Node

    @property
    def router(self):
        return self.primary.admin

    def primaries(self):
        return [self.primary]


class Standalone(OnePrimary):
    """One address, which a failover points at another server."""

    topology = "standalone"

    def start(self):
        self.primary = self.add()
        self.port = self.primary.front


class Sentinel(OnePrimary):
    topology = "sentinel"
    ANNOUNCE = "replica-announce-port {front}"

    def start(self):
        self.primary = self.add(self.ANNOUNCE)
        self.start_replica()
        config = f"sentinel monitor main {HOST} {self.primary.front} 1\n"
        config += "sentinel failover-timeout main 10000\n"
        self.sentinel = self.enter_context(Server("--sentinel", module=False, config=config))
        self.port = self.sentinel.port
        self.suspect_after(PATIENCE)

    def start_replica(self, **ports):
        self.replica = self.add(self.ANNOUNCE, f"replicaof {HOST} {self.primary.front}", **ports)
        self.replica.wait_for_sync()

    def ask(self, command, *arguments):
        return self.sentinel.admin.execute_command("SENTINEL", command, "main", *arguments)

    def suspect_after(self, seconds):
        """Long, but for a crash: a busy machine must not have a live primary replaced."""
        self.ask("SET", "down-after-milliseconds", round(seconds * 1000))

    def wait_for_switch(self):
        eventually(lambda: int(self.ask("GET-MASTER-ADDR-BY-NAME")[1]) == self.replica.front)
        self.primary, self.replica = self.replica, self.primary


class Cluster(Deployment):
    """Three primaries with a replica each. None fails over unless it is told to."""

    topology = "cluster"
    SETTINGS = (
        "cluster-enabled yes",
        "cluster-announce-port {front}",
        "cluster-node-timeout 2000",
        "cluster-replica-no-failover yes",
        "cluster-allow-replica-migration no",
    )

    def start(self):
        self.nodes = []
        for _ in range(6):
            self.add_node()
        self.shards = [[self.nodes[at], self.nodes[at + 3]] for at in range(3)]
        for at, (primary, _) in enumerate(self.shards):
            primary.run("CLUSTER", "ADDSLOTSRANGE", 16384 * at // 3, 16384 * (at + 1) // 3 - 1)
        for primary, replica in self.shards:
            eventually(lambda: replica.run("CLUSTER", "REPLICATE", primary.id))  # noqa: B023
        self.settle()
        self.port = self.nodes[0].front
        self.router = self.enter_context(eventually(lambda: redis.RedisCluster(HOST, self.port)))

    def add_node(self):
        port, bus = free_ports(2)
        node = self.add(*self.SETTINGS, f"cluster-port {bus}", port=port)
        node.id = node.run("CLUSTER", "MYID")
        node.run("CLUSTER", "SET-CONFIG-EPOCH", len(self.nodes) + 1)
        for other in self.nodes:
            other.run("CLUSTER", "MEET", HOST, node.front, bus)
        self.nodes.append(node)
        return node

    def settle(self):
        """Waits until the nodes agree and serve, and the replicas have their data."""

        def view(node):
            ranges = node.run("CLUSTER", "SLOTS")
            known = node.run("CLUSTER", "NODES")
            return (
                b"cluster_state:ok" in node.run("CLUSTER", "INFO")
                and all(each.id in known for each in self.nodes)
                and sorted((first, last, owner[1]) for first, last, owner, *_ in ranges)
            )

        eventually(
            lambda: (first := view(self.nodes[0])) and all(view(n) == first for n in self.nodes)
        )
        for _, replica in self.shards:
            replica.wait_for_sync()

    def fail_over(self, shard):
        replica = shard[1]

        def promoted():
            replica.run("CLUSTER", "FAILOVER")
            # The time after which a manual failover is given up.
            deadline = time.monotonic() + 5
            eventually(lambda: replica.is_primary() or time.monotonic() > deadline)

        eventually(lambda: replica.is_primary() or promoted())
        shard.reverse()

    def primaries(self):
        return [node for node in self.nodes if node.is_primary()]

    def slot(self, key):
        return self.router.keyslot(key)

    def owner(self, slot, asked=None):
        ranges = (asked or self.nodes[0]).run("CLUSTER", "SLOTS")
        port = next((owner[1] for first, last, owner, *_ in ranges if first <= slot <= last), None)
        return next((node for node in self.nodes if node.front == port), None)


TOPOLOGIES = {kind.topology: kind for kind in (Standalone, Sentinel, Cluster)}
