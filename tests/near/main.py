"""The near cache's fault run: no read is older than a write that had returned."""

import argparse
import multiprocessing
import random
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import controls
import faults
import servers
from board import COUNTERS, key
from processes import DRIVERS, OldRead
from stage import Stage

# For each reader and fault. Fewer would show too little.
LEAST_HITS = 30
SHOWN = 5
CONTROLS = "controls"


@dataclass
class Plan:
    topology: str
    server: str
    faults: list
    rounds: int
    driver: str
    writers: list
    seed: int

    def __str__(self):
        words = subprocess.check_output([self.server, "--version"], text=True).split()
        return f"{self.topology} on {words[0]} {words[2].removeprefix('v=')} with {self.driver}"


def parse():
    names = [
        faults.name(fault) for each in (faults.ANYWHERE, *faults.OWN.values()) for fault in each
    ]
    parser = argparse.ArgumentParser("tests/near/run", description=__doc__)
    add = parser.add_argument
    add("--short", action="store_true", help="each kind of fault once, on some of the servers")
    add("--seed", type=int, default=random.getrandbits(32), help="fixes choices, but not timing")
    add("--rounds", type=int, help="how often each fault comes: 3, or 1 with --short")
    add("--topology", action="append", choices=[*faults.OWN, CONTROLS], help="may be repeated")
    add("--fault", action="append", choices=names, metavar="FAULT", help=", ".join(names))
    add("--server", action="append", metavar="PATH", help="may be repeated")
    return parser.parse_args()


def plans(options):
    """A short run takes the servers in turn, but has a cluster on each that is not the first and
    oldest, as each has its own atomic migration. Faults that need no topology come only once."""
    rng = random.Random(options.seed)
    turn = rng.randrange(6)
    everything = ["standalone", "cluster", "sentinel", *([] if options.fault else [CONTROLS])]
    for topology in options.topology or everything:
        paths = options.server
        if options.short and topology == "cluster":
            paths = paths[1:] or paths
        elif options.short or topology == CONTROLS:
            paths = [paths[turn % len(paths)]]
        chosen = list(controls.CONTROLS)
        if topology != CONTROLS:
            chosen = faults.OWN[topology] + faults.ANYWHERE
            if options.fault:
                chosen = [fault for fault in chosen if faults.name(fault) in options.fault]
            elif options.short and topology != "standalone":
                chosen = faults.OWN[topology]
        for path in paths if chosen else []:
            turn += 1
            writers = ["threads", DRIVERS[(turn + 1) % 3]]
            if options.short:
                writers = [writers[turn % 2]]
            rounds = options.rounds or (1 if options.short else 3)
            yield Plan(
                topology, path, chosen, rounds, DRIVERS[turn % 3], writers, rng.getrandbits(32)
            )


def describe(report):
    if not isinstance(report, OldRead):
        return report
    origin = {"copy": "a copy", "remote": "Redis", "either": "a copy or Redis"}[report.origin]
    return (
        f"{report.reader} read version {report.version} of {key(report.family, report.id)}"
        f" from {origin}, when its floor was {report.floor}"
    )


def inject(stage, plan, lines, totals):
    for stage.round in range(plan.rounds):
        for fault in stage.rng.sample(plan.faults, len(plan.faults)):
            when = f"during or after {faults.name(fault)}, round {stage.round + 1}"
            try:
                fault(stage)
                stage.resume()
            except Exception as error:
                error.add_note(when)
                raise
            finally:
                if reports := stage.reports():
                    totals["violations"] += len(reports)
                    lines.append(f"{len(reports)} violations {when}")
                    lines += [f"  {line}" for line in dict.fromkeys(map(describe, reports))][:SHOWN]
            totals["faults"] += 1
    totals.update(stage.totals())
    hits = {each.name: stage.board["near_hits"][each.column] for each in stage.readers}
    lines.append(summary(totals))
    lines.append("near hits: " + ", ".join(f"{count:,} in {name}" for name, count in hits.items()))
    assert min(hits.values()) >= LEAST_HITS * totals["faults"], "too few near hits"
    assert stage.outsiders.commits, "the follower never vouched"


def run(plan):
    began, lines, totals = time.monotonic(), [], Counter()
    servers.SERVER = plan.server
    directory = Path(tempfile.mkdtemp(prefix="cacheaside-near-"))
    try:
        with Stage() as stage:
            topology = "standalone" if plan.topology == CONTROLS else plan.topology
            stage.start(
                directory, topology, ["threads", "asyncio", plan.driver], plan.writers, plan.seed
            )
            stage.resume()
            if plan.topology == CONTROLS:
                for control in plan.faults:
                    count = controls.convict(stage, control)
                    lines.append(f"{faults.name(control)} is convicted, by {count:,} old reads")
            else:
                inject(stage, plan, lines, totals)
    except Exception:
        lines += traceback.format_exc().splitlines()
        totals["failed_stages"] += 1
    verdict = "FAILED" if totals["violations"] or totals["failed_stages"] else "ok"
    if verdict == "ok":
        shutil.rmtree(directory)
    else:
        lines.append(f"The processes' logs are in {directory}")
    print(f"{plan}: {verdict} in {time.monotonic() - began:.0f} s", *lines, sep="\n  ", flush=True)
    return totals


def summary(totals):
    names = ["faults", "reads", "writes", *COUNTERS, "excused", "violations"]
    return ", ".join(f"{totals[name]:,} {name.replace('_', ' ')}" for name in names)


def main():
    options = parse()
    stages = list(plans(options))
    if not stages:
        sys.exit("No such fault in that topology")
    print(f"seed {options.seed}", flush=True)
    # Stages mostly wait, so two share the machine.
    with ProcessPoolExecutor(
        2, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        totals = sum(pool.map(run, stages), Counter())
    print(f"In all: {summary(totals)}, {totals['failed_stages']} stages that did not finish")
    sys.exit(bool(totals["violations"] or totals["failed_stages"]))


if __name__ == "__main__":
    main()
