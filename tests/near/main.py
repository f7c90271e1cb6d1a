"""The near cache's fault run: no read is older than a write that had returned."""

import random
from dataclasses import dataclass

import controls
import faults
import runner
from board import COUNTERS, key
from processes import DRIVERS, OldRead
from runner import CONTROLS, SHOWN
from stage import Stage

# For each reader and fault. Fewer would show too little.
LEAST_HITS = 30
ROUNDS = 3
COUNTS = ["faults", "reads", "writes", *COUNTERS, "excused", "violations"]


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
        return f"{self.topology} on {runner.version(self.server)} with {self.driver}"


def plans(options):
    """In a short run, faults that need no topology come only once."""
    rng = random.Random(options.seed)
    turn = rng.randrange(6)
    everything = ["standalone", "cluster", "sentinel", *([] if options.fault else [CONTROLS])]
    for topology in options.topology or everything:
        paths = runner.servers_for(options, topology, turn)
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
            rounds = options.rounds or (1 if options.short else ROUNDS)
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
                with runner.noting(when):
                    fault(stage)
                    stage.resume()
            finally:
                if reports := stage.reports():
                    totals["violations"] += len(reports)
                    lines.append(f"{len(reports)} violations {when}")
                    lines += [f"  {line}" for line in dict.fromkeys(map(describe, reports))][:SHOWN]
            totals["faults"] += 1
    totals.update(stage.totals())
    hits = {each.name: stage.board["near_hits"][each.column] for each in stage.readers}
    lines.append(runner.counts(COUNTS, totals))
    lines.append("near hits: " + ", ".join(f"{count:,} in {name}" for name, count in hits.items()))
    assert min(hits.values()) >= LEAST_HITS * totals["faults"], "too few near hits"
    assert stage.outsiders.commits, "the follower never vouched"


def play(plan, directory, lines, totals):
    with Stage() as stage:
        topology = "standalone" if plan.topology == CONTROLS else plan.topology
        readers = ["threads", "asyncio", plan.driver]
        stage.start(directory, topology, readers, plan.writers, plan.seed)
        stage.resume()
        if plan.topology == CONTROLS:
            for control in plan.faults:
                count = controls.convict(stage, control)
                lines.append(f"{faults.name(control)} is convicted, by {count:,} old reads")
        else:
            inject(stage, plan, lines, totals)


def main():
    parser = runner.parser("tests/near/run", __doc__, faults, "on some of the servers", ROUNDS)
    options = parser.parse_args()
    runner.run(list(plans(options)), play, options.seed, COUNTS, at_once=2)


if __name__ == "__main__":
    main()
