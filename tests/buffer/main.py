"""Write-behind's fault run: no write is saved twice, and none that Redis kept is lost."""

import logging
import random
from collections import Counter
from dataclasses import dataclass

import faults
import runner
from processes import DRIVERS
from runner import CONTROLS, SHOWN
from sql_servers import DATABASES
from stage import BUFFERS, Stage

ROUNDS = 2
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
        return (
            f"{self.topology if self.faults else CONTROLS} on {runner.version(self.server)}"
            f" and {self.database}, with {', '.join(self.workers)}"
        )


def plans(options):
    """Stages take the databases and the libraries in turn. In a short run, each fault that needs
    no topology comes in one of the stages without a cluster."""
    rng = random.Random(options.seed)
    turn = rng.randrange(12)
    databases = options.database or (["mariadb"] if options.short else list(DATABASES))
    drivers = options.driver or DRIVERS
    shares = {"standalone": faults.ANYWHERE[::2], "sentinel": faults.ANYWHERE[1::2]}
    for topology in options.topology or [*faults.OWN, *([] if options.fault else [CONTROLS])]:
        paths = runner.servers_for(options, topology, turn)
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
            rounds = options.rounds or (1 if options.short else ROUNDS)
            seed = rng.getrandbits(32)
            yield Plan(topology, path, database, chosen, rounds, writers, workers, seed)


def inject(stage, plan, lines, totals):
    known, counts = set(), Counter()
    try:
        for round in range(plan.rounds):
            for fault in stage.rng.sample(plan.faults, len(plan.faults)):
                when = f"during or after {faults.name(fault)}, round {round + 1}"
                with runner.noting(when):
                    stage.resume()
                    fault(stage)
                    verdict = stage.judge()
                totals["faults"] += 1
                counts = verdict.counts
                if new := sorted(verdict.violations - known):
                    known.update(new)
                    totals["violations"] += len(new)
                    lines.append(f"{len(new)} violations {when}")
                    lines += [f"  {name}: {what}" for name, what in new[:SHOWN]]
    finally:
        totals.update(counts)
        lines.append(runner.counts(COUNTS.split(), totals))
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


def play(plan, directory, lines, totals):
    # The harness's own client meets the faults too.
    logging.disable()
    with Stage() as stage:
        stage.start(directory, plan)
        if plan.faults:
            inject(stage, plan, lines, totals)
        else:
            convict_controls(stage, lines)


def main():
    parser = runner.parser("tests/buffer/run", __doc__, faults, "on MariaDB", ROUNDS)
    add = parser.add_argument
    add("--database", action="append", choices=DATABASES, help="may be repeated")
    add("--driver", action="append", choices=DRIVERS, help="Java's; may be repeated")
    options = parser.parse_args()
    runner.run(list(plans(options)), play, options.seed, COUNTS.split(), at_once=3)


if __name__ == "__main__":
    main()
