"""Write-behind's fault run: no write is saved twice, and none that Redis kept is lost."""

import argparse
import logging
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

import faults
import servers
from processes import DRIVERS
from sql_servers import DATABASES
from stage import BUFFERS, Stage

SHOWN = 5
CONTROLS = "controls"
LIBRARIES = ["sqlalchemy", "django"]
COUNTS = "faults writes confirmed replicated refused doubtful doubtful_but_saved lost_in_crashes"
COUNTS += " late_puts batches repeated_batches dead_rows violations"

# What a stage must have seen if it had that fault.
EVIDENCE = {
    faults.cut_writers: ["doubtful_but_saved"],
    faults.kill_after_commit: ["repeated_batches", "dead_rows"],
    faults.restart_from_old_rdb: ["repeated_batches", "lost_in_crashes"],
    faults.sentinel_crash: ["repeated_batches", "lost_in_crashes", "replicated"],
    faults.cluster_crash: ["repeated_batches", "lost_in_crashes", "replicated"],
}


@dataclass
class Plan:
    topology: str
    server: str
    database: str
    faults: list
    """None for the controls."""
    rounds: int
    writers: list
    workers: list
    seed: int

    def __str__(self):
        words = subprocess.check_output([self.server, "--version"], text=True).split()
        return (
            f"{self.topology if self.faults else CONTROLS} on {words[0]}"
            f" {words[2].removeprefix('v=')} and {self.database}, with {', '.join(self.workers)}"
        )


def parse():
    names = [
        faults.name(fault) for each in (faults.ANYWHERE, *faults.OWN.values()) for fault in each
    ]
    parser = argparse.ArgumentParser("tests/buffer/run", description=__doc__)
    add = parser.add_argument
    add("--short", action="store_true", help="each kind of fault once, on MariaDB")
    add("--seed", type=int, default=random.getrandbits(32), help="fixes choices, but not timing")
    add("--rounds", type=int, help="how often each fault comes: 2, or 1 with --short")
    add("--topology", action="append", choices=[*faults.OWN, CONTROLS], help="may be repeated")
    add("--database", action="append", choices=DATABASES, help="may be repeated")
    add("--driver", action="append", choices=DRIVERS, help="Java's; may be repeated")
    add("--fault", action="append", choices=names, metavar="FAULT", help=", ".join(names))
    add("--server", action="append", metavar="PATH", help="may be repeated")
    return parser.parse_args()


def plans(options):
    """Stages take the databases and the libraries in turn. A short run takes the servers in turn
    too, but has a cluster on each that is not the first and oldest, as each has its own atomic
    migration. There, each fault that needs no topology comes in one of the other stages."""
    rng = random.Random(options.seed)
    turn = rng.randrange(12)
    databases = options.database or (["mariadb"] if options.short else list(DATABASES))
    drivers = options.driver or DRIVERS
    shares = {"standalone": faults.ANYWHERE[::2], "sentinel": faults.ANYWHERE[1::2]}
    for topology in options.topology or [*faults.OWN, *([] if options.fault else [CONTROLS])]:
        paths = options.server
        if options.short and topology == "cluster":
            paths = paths[1:] or paths
        elif options.short or topology == CONTROLS:
            paths = [paths[turn % len(paths)]]
        if topology == CONTROLS:
            flawed = ["sqlalchemy"] * 2
            yield Plan("standalone", paths[0], databases[0], None, 1, ["python"], flawed, turn)
            continue
        chosen = faults.OWN[topology] + faults.ANYWHERE
        if options.fault:
            chosen = [fault for fault in chosen if faults.name(fault) in options.fault]
        elif options.short:
            chosen = faults.OWN[topology] + shares.get(topology, [])
        for path in paths if chosen else []:
            turn += 1
            driver, database = drivers[turn % len(drivers)], databases[turn % len(databases)]
            writers, workers = ["python", "python", driver], [*LIBRARIES, driver]
            if options.short:
                del workers[turn % 2]
            rounds = options.rounds or (1 if options.short else 2)
            seed = rng.getrandbits(32)
            yield Plan(topology, path, database, chosen, rounds, writers, workers, seed)


def inject(stage, plan, lines, totals):
    known, counts = set(), Counter()
    try:
        for round in range(plan.rounds):
            for fault in stage.rng.sample(plan.faults, len(plan.faults)):
                when = f"during or after {faults.name(fault)}, round {round + 1}"
                try:
                    stage.resume()
                    fault(stage)
                    verdict = stage.judge()
                except Exception as error:
                    error.add_note(when)
                    raise
                totals["faults"] += 1
                counts = verdict.counts
                if new := sorted(verdict.violations - known):
                    known.update(new)
                    totals["violations"] += len(new)
                    lines.append(f"{len(new)} violations {when}")
                    lines += [f"  {name}: {what}" for name, what in new[:SHOWN]]
    finally:
        totals.update(counts)
        lines.append(summary(totals))
    for fault in plan.faults:
        for name in EVIDENCE.get(fault, []):
            assert totals[name], f"{faults.name(fault)} led to no {name.replace('_', ' ')}"


def convict_controls(stage, lines):
    known = set()
    for flaw, (fault, charge) in faults.CONTROLS.items():
        for application in stage.writers + stage.workers:
            application.ask("flaw", flaw)
        for worker in stage.workers:
            worker.ask("work", *BUFFERS)
        count = 0
        for _ in range(5):
            stage.resume()
            fault(stage)
            new = stage.judge(patience=0).violations - known
            known |= new
            if count := sum(name == charge for name, _ in new):
                break
        assert count, f"the control that {flaw} was not convicted"
        lines.append(f"{flaw} is convicted of {charge}, {count:,} times")


def run(plan):
    began, lines, totals = time.monotonic(), [], Counter()
    servers.SERVER = plan.server
    # The harness's own client meets the faults too.
    logging.disable()
    directory = Path(tempfile.mkdtemp(prefix="cacheaside-buffer-"))
    try:
        with Stage() as stage:
            stage.start(directory, plan)
            if plan.faults:
                inject(stage, plan, lines, totals)
            else:
                convict_controls(stage, lines)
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
    return ", ".join(f"{totals[name]:,} {name.replace('_', ' ')}" for name in COUNTS.split())


def main():
    options = parse()
    stages = list(plans(options))
    if not stages:
        sys.exit("No such fault in that topology")
    print(f"seed {options.seed}", flush=True)
    # Stages mostly wait, so three share the machine.
    with ProcessPoolExecutor(
        3, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        totals = sum(pool.map(run, stages), Counter())
    print(f"In all: {summary(totals)}, {totals['failed_stages']} stages that did not finish")
    sys.exit(bool(totals["violations"] or totals["failed_stages"]))


if __name__ == "__main__":
    main()
