"""Another server takes over from the only primary."""

import time

from board import FAMILIES, KEYS
from deployments import PATIENCE, eventually
from outsiders import LEASE
from proxy import Harm
from servers import HOST

from .network import handing_over, users


def any_row(stage):
    return stage.rng.randrange(FAMILIES["row"])


def restart(stage):
    """From a file that lacks the last invalidations."""
    primary = stage.deployment.primary
    primary.admin.save()
    stage.wait_for_writes(stage.writers)
    with handing_over(stage, any_row(stage)):
        primary.stop()
        primary.start()


def failover(stage):
    """FAILOVER. Readers stay connected to the old primary for a while, as it turns replica."""
    deployment = stage.deployment
    old = deployment.primary
    new = deployment.add(front=old.front)
    new.admin.replicaof(HOST, old.port)
    new.wait_for_sync()
    with handing_over(stage, any_row(stage)):
        eventually(lambda: old.run("FAILOVER"))
        eventually(new.is_primary)
        deployment.primary = new
        stage.proxy.targets[deployment.port] = new.port
        stage.proxy.cut(Harm(users(stage.writers)))
    time.sleep(LEASE)
    old.stop()


def sentinel_crash(stage):
    deployment = stage.deployment
    old = deployment.primary
    eventually(lambda: deployment.ask("REPLICAS"))
    with handing_over(stage, any_row(stage)):
        old.stop()
        deployment.suspect_after(0.5)
        deployment.wait_for_switch()
        deployment.suspect_after(PATIENCE)
    deployment.start_replica(port=old.port, front=old.front)


def sentinel_handover(stage):
    """SENTINEL FAILOVER with writes stopped first, which leaves no gap."""
    deployment = stage.deployment
    old = deployment.primary
    with handing_over(stage, any_row(stage)):
        old.admin.config_set("min-replicas-to-write", 1000)
        switch(deployment)
    demote(deployment)
    old.admin.config_set("min-replicas-to-write", 0)


def sentinel_failover(stage):
    """A bare SENTINEL FAILOVER. Until the old primary is demoted, processes may still use it."""
    with stage.excusing([key for key in KEYS if key[0] in ("row", "derived", "bare")]):
        switch(stage.deployment)
        stage.wait_for_writes(stage.processes)
        demote(stage.deployment)
        time.sleep(LEASE)


def switch(deployment):
    eventually(lambda: deployment.ask("FAILOVER"))
    deployment.wait_for_switch()


def demote(deployment):
    """Sentinel would, some ten seconds later."""
    deployment.replica.admin.replicaof(HOST, deployment.primary.front)
    deployment.replica.wait_for_sync()
