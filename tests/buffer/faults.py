"""Each fault is a function of the stage, and has mended what it broke when it returns."""

import time
from contextlib import ExitStack, contextmanager
from functools import partial

from applications import LEASE
from deployments import PATIENCE, eventually
from moves import SlotMove
from proxy import Harm
from stage import BUFFERS, REPLICAS

IDS_IN_A_BATCH = 1000


def name(fault):
    return fault.__name__.replace("_", "-")


@contextmanager
def frozen(*workers):
    for worker in workers:
        worker.freeze()
    try:
        yield
    finally:
        for worker in workers:
            worker.thaw()


@contextmanager
def trapped(worker, point):
    worker.ask("trap", point)
    yield
    worker.ask("go")


@contextmanager
def repeating(stage):
    """What happens in it must bring a saved batch back."""
    before = stage.repeats()
    yield
    stage.wait(lambda: stage.repeats() > before, "a repeated batch")


# Of the workers.


def kill_before_commit(stage):
    for worker in stage.workers:
        worker.ask("trap", "uncommitted")
        stage.replace(worker)


def kill_after_commit(stage):
    for worker in stage.workers:
        with repeating(stage):
            worker.ask("trap", "committed")
            stage.replace(worker)


def outstay_lease(stage, worker, point):
    with trapped(worker, point), frozen(worker):
        time.sleep(1.5 * LEASE)
    stage.wait_for_saves()


def freeze_each(stage, point):
    """Again, if the other workers were too slow to take the batch meanwhile."""
    for worker in stage.workers:

        def is_overtaken(worker=worker):
            before = stage.repeats()
            outstay_lease(stage, worker, point)
            return stage.repeats() > before

        stage.wait(is_overtaken, "a repeated batch")


def freeze_before_commit(stage):
    """Another worker gets the batch too, and waits for this one's locks."""
    freeze_each(stage, "uncommitted")


def freeze_after_commit(stage):
    """Its BUFSAVED comes when other workers have gone on to later batches."""
    freeze_each(stage, "committed")


def kill_in_a_backlog(stage):
    """A generation of several batches is being saved."""
    buffer, victim = stage.rng.choice(BUFFERS), stage.rng.choice(stage.workers)
    with stage.aimed_at(buffer, "cold"), frozen(*stage.workers):
        stage.wait(lambda: stage.unsaved(buffer) > 1.3 * IDS_IN_A_BATCH, "a backlog")
    victim.ask("trap", "committed")
    stage.replace(victim)


# Of the database.


def database_outage(stage, end):
    """One worker has rows to commit, and another a commit that Redis has not heard of."""
    first, second = stage.rng.sample(stage.workers, 2)
    with trapped(first, "committed"), trapped(second, "uncommitted"):
        end()
    stage.wait_for_writes()
    stage.database.start()
    stage.database.wait_until_up()
    stage.wait_for_saves()


def stop_database(stage):
    database_outage(stage, stage.database.stop)


def crash_database(stage):
    database_outage(stage, stage.database.crash)


# Of the writers.


def cut(stage, writer):
    """Between a write and its reply. Says whether that was a good add, which a resend doubles."""
    harm = Harm([writer.user], direction="replies", silent=True)
    stage.wait_for_writes([writer])
    with stage.proxy.harming(harm):
        time.sleep(0.1)
        last = next(
            write for write in reversed(stage.history.writes) if write.writer == writer.name
        )
        is_hit = last.family in ("hot", "cold") and not last.fate
        stage.proxy.cut(harm)
    return is_hit


def cut_writers(stage):
    for writer in stage.writers * 3:
        stage.wait(partial(cut, stage, writer), "an add to cut")


# Of Redis.


def roll_back(stage, buffer, keep, crash, recover):
    """Redis goes back to the first part of a generation, all of which has been saved since.

    The workers are kept away from the heir until it has taken new writes, which it must not add to
    that generation. `keep` returns once the disk or the replica has all that it will get.
    """
    hasty = stage.writers[:1]
    with stage.aimed_at(buffer), repeating(stage):
        with frozen(*stage.workers):
            stage.wait_for_writes()
            since = time.monotonic()
            keep()
            stage.wait_for_writes(hasty)
        stage.wait_for_saves()
        with frozen(*stage.workers):
            stage.wait_for_writes(hasty)
            stage.wait_for_each(stage.waiters, lambda write: write.waits, "writes that wait")
            crash()
            stage.history.expose(since)
            recover()
            stage.wait_for_writes()


def restarter(deployment, *settings):
    """What starts another primary in this one's place, with its files."""
    old = deployment.primary
    directory = old.admin.config_get("dir")["dir"]

    def restart():
        ports = {"port": old.port, "front": old.front}
        deployment.primary = deployment.add(f"dir {directory}", *settings, **ports)

    return restart


def restart_from_aof(stage):
    """Under `appendfsync always`, which excuses no loss."""
    primary, restart = stage.deployment.primary, restarter(stage.deployment, "appendonly yes")
    admin = primary.admin
    admin.config_set("appendfsync", "always")
    admin.config_set("aof-use-rdb-preamble", stage.rng.choice(["yes", "no"]))

    def is_rewritten():
        info = admin.info("persistence")
        return not (info["aof_rewrite_in_progress"] or info["aof_rewrite_scheduled"])

    # So the buffers are in the AOF's base as well as its tail.
    with frozen(*stage.workers):
        stage.wait_for_writes()
        admin.config_set("appendonly", "yes")
        eventually(is_rewritten)
    with trapped(stage.rng.choice(stage.workers), "committed"), frozen(*stage.workers):
        stage.wait_for_writes()
        primary.stop()
        restart()
        stage.wait_for_writes()
    stage.deployment.primary.admin.config_set("appendonly", "no")


def restart_from_old_rdb(stage):
    primary, restart = stage.deployment.primary, restarter(stage.deployment)
    roll_back(stage, stage.rng.choice(BUFFERS), primary.admin.save, primary.stop, restart)


def crash_ahead_of(stage, buffer, primary, replica, promote):
    harm = Harm([REPLICAS], direction="replies", port=primary.front, silent=True)
    with ExitStack() as lag:

        def fall_behind():
            offset = primary.admin.info("replication")["master_repl_offset"]
            eventually(lambda: replica.admin.info("replication")["slave_repl_offset"] >= offset)
            lag.enter_context(stage.proxy.harming(harm))

        def crash():
            primary.stop()
            stage.proxy.cut(harm)
            lag.close()

        roll_back(stage, buffer, fall_behind, crash, promote)


def sentinel_crash(stage):
    deployment, old = stage.deployment, stage.deployment.primary
    eventually(lambda: deployment.ask("REPLICAS"))

    def promote():
        deployment.suspect_after(0.5)
        deployment.wait_for_switch()
        deployment.suspect_after(PATIENCE)
        deployment.start_replica(port=old.port, front=old.front)

    crash_ahead_of(stage, stage.rng.choice(BUFFERS), old, deployment.replica, promote)


def next_shard(stage):
    """With one of its buffers. They take turns, as a cluster resists repeated failovers of one."""
    shards = stage.deployment.shards
    while True:
        shards.append(shard := shards.pop(0))
        for buffer in BUFFERS:
            if stage.owner(buffer) is shard[0]:
                return shard, buffer


def cluster_crash(stage):
    shard, buffer = next_shard(stage)
    primary, replica = shard

    def promote():
        replica.run("CLUSTER", "FAILOVER", "TAKEOVER")
        shard.reverse()
        primary.start()
        stage.deployment.settle()

    crash_ahead_of(stage, buffer, primary, replica, promote)


def hand_over(stage, buffer, move):
    """A planned move, which excuses no loss, of a buffer whose batch is saved and still out."""
    worker = stage.rng.choice(stage.workers)
    others = [each for each in stage.workers if each is not worker]
    with stage.aimed_at(buffer):
        rest = [each for each in BUFFERS if each != buffer]
        stage.wait(lambda: not any(map(stage.unsaved, rest)), "the other buffers to empty")
        with repeating(stage):
            worker.ask("trap", "committed")
            with frozen(*others):
                move()
                stage.wait_for_writes()
        worker.ask("go")
    stage.deployment.settle()


def cluster_failover(stage):
    shard, buffer = next_shard(stage)
    hand_over(stage, buffer, lambda: stage.deployment.fail_over(shard))


def reshard(stage, how):
    """There with the workers held, and back with them at work."""
    cluster, buffer = stage.deployment, stage.rng.choice(BUFFERS)
    home, slot = stage.owner(buffer), cluster.slot(buffer)
    target = stage.rng.choice([primary for primary, _ in cluster.shards if primary is not home])
    hand_over(stage, buffer, lambda: how(SlotMove(cluster, slot, target)))
    with stage.aimed_at(buffer):
        how(SlotMove(cluster, slot, home))
    cluster.settle()


def migrate(stage):
    reshard(stage, lambda move: move.by_keys(pause=0.1))


def migrate_atomically(stage):
    reshard(stage, SlotMove.atomically)


ANYWHERE = [
    kill_before_commit,
    kill_after_commit,
    freeze_before_commit,
    freeze_after_commit,
    kill_in_a_backlog,
    stop_database,
    crash_database,
    cut_writers,
]

OWN = {
    "standalone": [restart_from_aof, restart_from_old_rdb],
    "cluster": [cluster_failover, cluster_crash, migrate, migrate_atomically],
    "sentinel": [sentinel_crash],
}

CONTROLS = {
    "resends": (cut_writers, "Twice"),
    "never-invalidates": (lambda stage: stage.wait_for_saves(), "NotInvalidated"),
    "drops-rows": (lambda stage: time.sleep(LEASE), "Lost"),
    "keeps-no-names": (lambda stage: outstay_lease(stage, stage.workers[0], "committed"), "Twice"),
}
"""Each flaw of application.py, with what brings it out and what it must be convicted of."""
