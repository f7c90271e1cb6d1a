"""Faults of the connections."""

import time
from contextlib import contextmanager

from proxy import Harm

from .applications import frozen

# Longer than a lease, and at times than the second after which a client gives a connection up.
SILENCE = 0.7, 1.5


def users(processes):
    return [each.user for each in processes]


def harm(stage, seconds=SILENCE, **how):
    with stage.proxy.harming(Harm(users(stage.victims()), **how)):
        time.sleep(stage.rng.uniform(*seconds))


def silence(stage):
    harm(stage, silent=True)


def silence_polls(stage):
    harm(stage, links="polls", silent=True)


def silence_reads(stage):
    harm(stage, links="others", silent=True)


def silence_one_way(stage):
    direction = stage.rng.choice(["requests", "replies"])
    harm(stage, links=stage.rng.choice(["all", "polls"]), direction=direction, silent=True)


def delay_polls(stage):
    """Copies outlive changes that the server knows of, and answers come with little lease left."""
    direction = stage.rng.choice(["both", "requests", "replies"])
    harm(stage, (1, 2), links="polls", direction=direction, delay=stage.rng.uniform(0.03, 0.2))


def delay_reads(stage):
    """News overtakes replies."""
    harm(stage, (1, 2), links="others", direction="replies", delay=stage.rng.uniform(0.03, 0.1))


def cut(stage):
    for links in "polls", "others", "all":
        stage.proxy.cut(Harm(users(stage.victims()), links))
        time.sleep(0.3)


@contextmanager
def handing_over(stage, row):
    """Goes around the step in which another server takes a row's key over.

    From just before it, one reader is cut off, one is frozen or has silent polls, and one is left
    alone. Every writer changes the row straight after it, while their leases may still be running.
    """
    first, second, _ = stage.rng.sample(stage.readers, 3)
    silent_polls = stage.proxy.harming(Harm([second.user], "polls", silent=True))
    with stage.aimed_at(row, purge=stage.rng.random() < 0.3) as harms:
        harms.enter_context(stage.rng.choice([frozen([second]), silent_polls]))
        harms.enter_context(stage.proxy.harming(Harm([first.user], silent=True)))
        yield
