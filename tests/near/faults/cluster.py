"""Another node takes a slot over."""

import time
from functools import partial

from board import FAMILIES, key
from deployments import eventually
from proxy import Harm
from servers import HOST

from .failovers import any_row
from .network import handing_over, users


def next_shard(stage):
    """With one of its rows. Shards take turns, as a cluster resists repeated failovers of one."""
    cluster = stage.deployment
    while True:
        cluster.shards.append(shard := cluster.shards.pop(0))
        for row in range(FAMILIES["row"]):
            if cluster.owner(cluster.slot(key("row", row))) is shard[0]:
                return shard, row


def cluster_failover(stage):
    shard, row = next_shard(stage)
    replica = shard[1]

    def promoted():
        replica.run("CLUSTER", "FAILOVER")
        # The time after which a manual failover is given up.
        deadline = time.monotonic() + 5
        eventually(lambda: replica.is_primary() or time.monotonic() > deadline)

    with handing_over(stage, row):
        eventually(lambda: replica.is_primary() or promoted())
    shard.reverse()
    stage.deployment.settle()


def cluster_crash(stage):
    """The replica takes over at once, or after the first round perhaps once the cluster is down."""
    shard, row = next_shard(stage)
    primary, replica = shard
    with handing_over(stage, row):
        primary.stop()
        if stage.round % 2:
            eventually(lambda: b"cluster_state:fail" in replica.run("CLUSTER", "INFO"))
        replica.run("CLUSTER", "FAILOVER", "TAKEOVER")
    shard.reverse()
    primary.start()
    stage.deployment.settle()


class Move:
    """Of a row's slot, by default to another shard."""

    def __init__(self, stage, row, target=None):
        self.stage, self.cluster, self.row = stage, stage.deployment, row
        self.slot = self.cluster.slot(key("row", row))
        self.source = self.cluster.owner(self.slot)
        others = [primary for primary, _ in self.cluster.shards if primary is not self.source]
        self.target = target or stage.rng.choice(others)

    def by_keys(self, pause=0):
        source, target, slot = self.source, self.target, self.slot
        # A purge reaches two nodes at two moments, and the row may be on the second meanwhile.
        with self.stage.excusing([("derived", self.row)]):
            target.run("CLUSTER", "SETSLOT", slot, "IMPORTING", source.id)
            source.run("CLUSTER", "SETSLOT", slot, "MIGRATING", target.id)
            while keys := source.run("CLUSTER", "GETKEYSINSLOT", slot, 1):
                time.sleep(pause)
                migrate = "MIGRATE", HOST, target.port, keys[0], 0, 30_000, "REPLACE"
                eventually(lambda migrate=migrate: source.run(*migrate))
            assign = "CLUSTER", "SETSLOT", slot, "NODE", target.id
            target.run(*assign)
            # Redis 7.0 may turn a node that has lost its last slot into a replica.
            eventually(lambda: not source.is_primary() or source.run(*assign))

    def atomically(self):
        """By keys, on a server that has no atomic migration."""
        info, slot = self.source.admin.info("server"), self.slot
        version = info.get("valkey_version", info["redis_version"])
        version = tuple(map(int, version.split(".")))
        if "valkey_version" in info and version >= (9,):
            self.source.run(
                "CLUSTER", "MIGRATESLOTS", "SLOTSRANGE", slot, slot, "NODE", self.target.id
            )
        elif "valkey_version" not in info and version >= (8, 4):
            self.target.run("CLUSTER", "MIGRATION", "IMPORT", slot, slot)
        else:
            self.by_keys()
        eventually(lambda: self.cluster.owner(slot, asked=self.target) is self.target)


def hand_over(move, how):
    with handing_over(move.stage, move.row):
        how(move)
    move.cluster.settle()


def migrate(stage):
    hand_over(Move(stage, any_row(stage)), Move.by_keys)


def migrate_slowly(stage):
    """Readers and writers meet a slot that is on two nodes."""
    Move(stage, any_row(stage)).by_keys(pause=0.4)
    stage.deployment.settle()


def migrate_atomically(stage):
    hand_over(Move(stage, any_row(stage)), Move.atomically)


def new_node(stage):
    """A slot goes to a new node, then to another, which leaves as many primaries, and then home."""
    cluster, row = stage.deployment, any_row(stage)
    while len(spares := [node for node in cluster.nodes[6:] if node.is_primary()]) < 2:
        cluster.add_node()
    cluster.settle()
    home = cluster.owner(cluster.slot(key("row", row)))
    ways = [partial(Move.by_keys, pause=0.1), Move.atomically]
    for spare, how in zip(spares, stage.rng.sample(ways, 2), strict=True):
        move_unheard(Move(stage, row, spare), how)
        stage.resume()
    hand_over(Move(stage, row, home), stage.rng.choice([Move.by_keys, Move.atomically]))


def move_unheard(move, how):
    """Readers take copies from the target, and go silent. Writers that have not used it purge."""
    stage = move.stage

    def copies_given():
        return move.target.admin.info("cacheaside")["cacheaside_near_copies"]

    with stage.aimed_at(move.row, purge=True) as harms:
        before = copies_given()
        how(move)
        eventually(lambda: copies_given() >= before + 2 * len(stage.readers))
        stage.wait_for_copies()
        # Only the target's, or writers would wait for the same readers on the other nodes.
        silence = Harm(users(stage.readers), "polls", silent=True, port=move.target.front)
        harms.enter_context(stage.proxy.harming(silence))
    move.cluster.settle()
