"""Moves a slot of a cluster to another node."""

import time

from deployments import eventually
from servers import HOST


class SlotMove:
    def __init__(self, cluster, slot, target):
        self.cluster, self.slot, self.target = cluster, slot, target
        self.source = cluster.owner(slot)

    def by_keys(self, pause=0):
        source, target, slot = self.source, self.target, self.slot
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
