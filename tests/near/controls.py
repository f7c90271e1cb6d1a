"""Breaches of the protocol that the run must convict, or its silence would mean nothing."""

import re
import time

from deployments import PATIENCE
from faults.network import users
from outsiders import LEASE
from processes import OldRead
from proxy import Harm

SYNC = re.compile(rb"\*(\d)\r\n(?=\$\d+\r\nCACHEASIDE\.SYNC)")
POLL_REPLY = re.compile(rb"\A\*5\r\n:\d+\r\n")


def no_wait(stage):
    """SYNC answers 0, while news is slow."""

    def zero(command):
        return b"*%d\r\n$4\r\nEVAL\r\n$8\r\nreturn 0\r\n$1\r\n0\r\n" % (int(command[1]) + 3)

    lie = Harm(users(stage.processes), direction="requests", rewrite=lambda d: SYNC.sub(zero, d))
    with stage.proxy.harming(lie, Harm(users(stage.readers), "polls", "replies", delay=0.05)):
        time.sleep(1)


def long_lease(stage):
    """POLL grants a minute, and then goes silent."""
    readers = users(stage.readers)
    lie = Harm(
        readers, "polls", "replies", rewrite=lambda d: POLL_REPLY.sub(b"*5\r\n:60000\r\n", d)
    )
    with stage.proxy.harming(lie):
        stage.wait_for_copies()
        with stage.proxy.harming(Harm(readers, "polls", silent=True)):
            time.sleep(2 * LEASE)


def no_news(stage):
    """POLL renews the lease, and leaves the news out."""

    def empty(data):
        return reply[0] + b":0\r\n*0\r\n*0\r\n*0\r\n" if (reply := POLL_REPLY.match(data)) else data

    with stage.proxy.harming(Harm(users(stage.readers), "polls", "replies", rewrite=empty)):
        time.sleep(3 * LEASE)


def false_follower(stage):
    """The follower vouches, and does not invalidate."""
    stage.outsiders.lying = True
    time.sleep(2 * LEASE)
    stage.outsiders.lying = False


# Each kind of reader must be caught with an old copy from each of these families.
CONTROLS = {
    no_wait: ["row"],
    long_lease: ["row"],
    no_news: ["row", "derived", "bare"],
    false_follower: ["lag"],
}


def convict(stage, control):
    """Repeats the control until it is convicted, and returns how many old reads that took."""
    wanted = {(each.name, family) for each in stage.readers for family in CONTROLS[control]}
    deadline, count = time.monotonic() + PATIENCE, 0
    while wanted:
        assert time.monotonic() < deadline, f"no old copy was seen of {sorted(wanted)}"
        control(stage)
        reads = stage.reports()
        assert all(isinstance(read, OldRead) for read in reads), reads
        wanted -= {(read.reader, read.family) for read in reads if read.origin == "copy"}
        count += len(reads)
    # Leave nothing old behind, for the next control to be convicted of.
    time.sleep(LEASE)
    stage.deployment.primary.admin.flushall()
    time.sleep(LEASE)
    stage.resume()
    stage.reports()
    return count
