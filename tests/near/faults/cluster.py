"""Another node takes a slot over."""

from functools import partial

from board import FAMILIES, key
from deployments import eventually
from moves import SlotMove
from proxy import Harm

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
    with handing_over(stage, row):
        stage.deployment.fail_over(shard)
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


class Move(SlotMove):
    """Of a row's slot, by default to another shard."""

    def __init__(self, stage, row, target=None):
        self.stage, self.row = stage, row
        cluster = stage.deployment
        slot = cluster.slot(key("row", row))
        source = cluster.owner(slot)
        others = [primary for primary, _ in cluster.shards if primary is not source]
        super().__init__(cluster, slot, target or stage.rng.choice(others))

    def by_keys(self, pause=0):
        # A purge reaches two nodes at two moments, and the row may be on the second meanwhile.
        with self.stage.excusing([("derived", self.row)]):
            super().by_keys(pause)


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
