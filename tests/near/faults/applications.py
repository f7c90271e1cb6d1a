"""Faults of the processes."""

import time
from contextlib import ExitStack, contextmanager

from deployments import MAX_LAG
from outsiders import LEASE

FORGOTTEN_AFTER = 3


@contextmanager
def frozen(processes):
    with ExitStack() as thaws:
        for each in processes:
            each.freeze()
            thaws.callback(each.thaw)
        yield


def freeze_briefly(stage):
    for _ in range(3):
        with frozen(stage.victims()):
            time.sleep(stage.rng.uniform(0.05, LEASE))
        time.sleep(0.1)


def freeze(stage):
    with frozen(victims := stage.victims()):
        outlast(stage, victims)


def freeze_until_forgotten(stage):
    with frozen(stage.victims()):
        time.sleep(FORGOTTEN_AFTER + LEASE)


def kill(stage):
    victims = stage.victims()
    for each in victims:
        each.kill()
    outlast(stage, victims)
    stage.launch(victims)


def outlast(stage, victims):
    """Writers get past processes that have stopped, and wait for them no longer than a lease."""

    def waits():
        for node in stage.deployment.primaries():
            node.run("CACHEASIDE.PURGE", "TAG", "news for every watcher", "LOCAL")
            yield node.run("CACHEASIDE.SYNCPURGE")

    # Their last polls arrive and are answered. After that, nothing can renew their leases.
    stage.proxy.drain()
    assert max(first := list(waits())) <= LEASE * 1000, f"SYNCPURGE asks for {first} ms"
    time.sleep(LEASE)
    # A live reader on a busy machine may be as slow as a frozen one.
    if len(victims) == len(stage.readers):
        assert not any(late := list(waits())), f"a lease later, SYNCPURGE asks for {late} ms more"
    stage.wait_for_writes([each for each in stage.processes if each not in victims])


def stall_follower(stage):
    stage.outsiders.stalled = True
    time.sleep(3 * MAX_LAG)
    stage.outsiders.stalled = False
