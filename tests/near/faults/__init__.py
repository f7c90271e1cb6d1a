"""Each fault is a function of the stage, and has mended what it broke when it returns."""

from . import applications, cluster, failovers, network, server

ANYWHERE = [
    applications.freeze_briefly,
    applications.freeze,
    applications.freeze_until_forgotten,
    applications.kill,
    applications.stall_follower,
    network.silence,
    network.silence_polls,
    network.silence_reads,
    network.silence_one_way,
    network.delay_polls,
    network.delay_reads,
    network.cut,
    server.flush,
    server.evict,
    server.pause_writes,
    server.freeze_server,
    server.change_policies,
]

OWN = {
    "standalone": [failovers.restart, failovers.failover],
    "sentinel": [
        failovers.sentinel_crash,
        failovers.sentinel_handover,
        failovers.sentinel_failover,
    ],
    "cluster": [
        cluster.cluster_failover,
        cluster.cluster_crash,
        cluster.migrate,
        cluster.migrate_slowly,
        cluster.migrate_atomically,
        cluster.new_node,
    ],
}


def name(fault):
    return fault.__name__.replace("_", "-")
