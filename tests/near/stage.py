"""One deployment with its applications, and what faults need in order to harm and to judge them."""

import random
import time
from collections import Counter
from contextlib import ExitStack, contextmanager

import board
from board import FAMILIES, HARNESS, Board
from deployments import PATIENCE, TOPOLOGIES
from outsiders import LEASE, Outsiders
from processes import OldRead, Process
from proxy import Proxy
from servers import until

# What each process must have done since a fault, before the next one.
COPIES, WRITES = 3, 2


class Stage(ExitStack):
    def start(self, directory, topology, readers, writers, seed):
        self.rng = random.Random(seed)
        self.round = 0
        self.excused = 0
        self._excuses = []
        path = directory / "board"
        board.create(path)
        self.board = Board(path, HARNESS)
        self.proxy = Proxy()
        self.deployment = self.enter_context(TOPOLOGIES[topology](self.proxy))
        self.deployment.start()
        self.outsiders = self.enter_context(Outsiders(self.board, self.deployment, seed))
        self.processes = []
        kinds = [(library, True) for library in readers] + [(library, False) for library in writers]
        for column, kind in enumerate(kinds, HARNESS + 1):
            own = random.Random(self.rng.random())
            self.processes.append(Process(column, *kind, path, self.deployment, own))
        self.readers = [each for each in self.processes if each.near]
        self.writers = [each for each in self.processes if not each.near]
        """Those that keep no copies. Readers write too."""
        self.launch(self.processes)

    def launch(self, processes):
        goals = {each: self.board["starts"][each.column] + 1 for each in processes}
        for each in processes:
            each.start()
            self.callback(each.kill)

        def started():
            for each in processes:
                each.check_alive()
            return all(self.board["starts"][each.column] == goal for each, goal in goals.items())

        # A JVM can take a minute on a busy machine.
        until(started, 5 * PATIENCE)

    def victims(self):
        """Every reader in the first round, so that one round shows each kind."""
        return self.rng.sample(self.readers, self.rng.randint(1, 3) if self.round else 3)

    def wait_for(self, wanted):
        """Waits until each (process, line) has risen by its number."""
        goals = {(p, line): self.board[line][p.column] + rise for p, line, rise in wanted}
        deadline = time.monotonic() + PATIENCE
        while short := [
            (p, line) for (p, line), goal in goals.items() if self.board[line][p.column] < goal
        ]:
            for each in [self.outsiders, *(process for process, _ in short)]:
                each.check_alive()
            if time.monotonic() > deadline:
                for process in {process for process, _ in short}:
                    process.log_stacks()
                names = ", ".join(f"{process.name}'s {line}" for process, line in short)
                raise AssertionError(f"stuck for {PATIENCE} s: {names}")
            time.sleep(0.02)

    def wait_for_writes(self, processes):
        self.wait_for([(each, "writes", WRITES) for each in processes])

    def wait_for_copies(self, copies=COPIES):
        self.wait_for([(each, f"copies {f}", copies) for each in self.readers for f in FAMILIES])

    def resume(self):
        self.wait_for_writes(self.processes)
        self.wait_for_copies()

    @contextmanager
    def aimed_at(self, row, purge):
        """Stops the writers for the block. Then each changes `row`, which every reader is reading.

        Otherwise they would all be waiting for a silenced reader when its server is replaced, and
        none would write to the new one before that reader's lease is over. The block gets a stack
        for harms that last through those writes.
        """
        with ExitStack() as harms:
            with self._flagged("halted"):
                until(lambda: not any(self.board["writing"]), PATIENCE)
                self.board.set("order row", row)
                self.board.set("order purge", purge)
                self.board.add("order")
                harms.enter_context(self._flagged("focused"))
                self.wait_for_copies()
                yield harms
            time.sleep(LEASE * self.rng.uniform(0.6, 1.4))

    @contextmanager
    def _flagged(self, line):
        self.board.set(line, 1)
        try:
            yield
        finally:
            self.board.set(line, 0)

    @contextmanager
    def excusing(self, keys):
        """Lets later reads of these keys miss the changes of this block, and no others."""
        floors = {key: self.board.floor(*key) for key in keys}
        yield
        self._excuses += [(key, floors[key], self.board.version(*key)) for key in keys]

    def reports(self):
        """The errors, and the old reads that nothing excuses, since the last call."""
        reports = [report for each in self.processes for report in each.reports()]
        left = [report for report in reports if not self._is_excused(report)]
        self.excused += len(reports) - len(left)
        return left

    def _is_excused(self, read):
        return isinstance(read, OldRead) and any(
            key == (read.family, read.id) and before <= read.version and read.floor <= after
            for key, before, after in self._excuses
        )

    def totals(self):
        totals = Counter({line: sum(self.board[line]) for line in ["writes", *board.COUNTERS]})
        totals["reads"] = sum(sum(self.board[f"reads {family}"]) for family in FAMILIES)
        totals["excused"] = self.excused
        return totals
