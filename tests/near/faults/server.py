"""Faults of a server that stays the primary."""

import json
import time
from contextlib import suppress

import redis

from board import FAMILIES, key, prefix
from deployments import PATIENCE, POLICIES, eventually
from outsiders import LEASE

QUIET = range(FAMILIES["quiet"])
# Enough to read each quiet key, if a copy of one were left.
SWEEP = 20


def change_quietly(stage):
    return {id: stage.board.change("quiet", id) for id in QUIET}


def expect(stage, versions):
    for id, version in versions.items():
        stage.outsiders.raise_floor("quiet", id, version)
    time.sleep(LEASE)
    stage.wait_for([(each, "reads quiet", SWEEP) for each in stage.readers])


def configure(stage, *settings):
    for node in stage.deployment.primaries():
        node.admin.config_set(*settings)


def flush(stage):
    versions = change_quietly(stage)
    for node in stage.deployment.primaries():
        node.admin.flushall(asynchronous=stage.rng.random() < 0.5)
    expect(stage, versions)


def evict(stage):
    router = stage.deployment.router
    configure(stage, "maxmemory-policy", stage.rng.choice(["volatile-ttl", "allkeys-random"]))
    for node in stage.deployment.primaries():
        node.admin.config_set("maxmemory", node.admin.info("memory")["used_memory"] + 2_000_000)
    stage.wait_for_copies()
    versions, fillers = change_quietly(stage), []

    def evicted(id):
        """Or else adds to the pressure on its node."""
        value = router.execute_command("CACHEASIDE.PEEK", key("quiet", id))[1]
        if value == f"{id}:{versions[id]}".encode() or not router.exists(key("quiet", id)):
            return True
        fillers.append(f"filler:{{{id}}}:{len(fillers)}")
        with suppress(redis.OutOfMemoryError):
            router.set(fillers[-1], bytes(100_000), ex=100 * PATIENCE)

    for id in QUIET:
        eventually(lambda id=id: evicted(id))
    expect(stage, versions)
    configure(stage, "maxmemory", 0)
    for filler in fillers:
        eventually(lambda filler=filler: router.delete(filler) >= 0)


def pause_writes(stage):
    seconds = stage.rng.uniform(0.3, 1.3)
    stage.rng.choice(stage.deployment.primaries()).admin.client_pause(
        int(seconds * 1000), all=False
    )
    time.sleep(seconds)


def freeze_server(stage):
    node = stage.rng.choice(stage.deployment.primaries())
    node.freeze()
    time.sleep(stage.rng.uniform(0.3, 1.3))
    node.thaw()


def change_policies(stage):
    """A bypass is for when the cache is wrong, so it must end the copies too."""
    versions = change_quietly(stage)
    bypass = {prefix("quiet"): {"bypass": True}}
    configure(stage, "cacheaside.policies", json.dumps(POLICIES | bypass))
    expect(stage, versions)
    router = stage.deployment.router
    for id in QUIET:
        eventually(
            lambda id=id: router.execute_command("CACHEASIDE.INVALIDATE", key("quiet", id)) >= 0
        )
    configure(stage, "cacheaside.policies", json.dumps(POLICIES))
