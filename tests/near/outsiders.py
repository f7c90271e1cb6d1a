"""Changes that come from no client and wait for nobody, so their floors rise only later."""

import random
import threading
from contextlib import suppress

from board import FAMILIES, key, prefix
from deployments import MAX_LAG, OUTAGES

LEASE = 0.5
ROUNDING = 0.002


class Outsiders:
    def __init__(self, board, deployment, seed):
        self.stalled = self.lying = False
        """The follower does nothing; or it vouches for changes that it has not invalidated."""
        self.commits = 0
        self._board, self._deployment = board, deployment
        self._rng = random.Random(seed)
        self._raising = threading.Lock()
        self._runs, self._followed = None, {}
        self._stopped = threading.Event()
        self._threads = [
            threading.Thread(target=self._repeat, args=[step], daemon=True)
            for step in (self._change_bare, self._change_lagging, self._follow)
        ]

    def __enter__(self):
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_):
        self._stopped.set()
        for thread in self._threads:
            thread.join()

    def check_alive(self):
        assert all(thread.is_alive() for thread in self._threads), (
            "a thread of the harness has died"
        )

    def _repeat(self, step):
        while not self._stopped.wait(0.1):
            with suppress(*OUTAGES):
                step()

    def raise_floor(self, family, id, version, after=LEASE):
        """A timer that is late can hide a violation, but cannot make one up."""

        def raise_it():
            with self._raising:
                self._board.raise_floor(family, id, version)

        threading.Timer(after, raise_it).start()

    def _change_bare(self):
        id = self._rng.randrange(FAMILIES["bare"])
        version = self._board.change("bare", id)
        command = self._rng.choice(["CACHEASIDE.INVALIDATE", "DEL"])
        self._deployment.router.execute_command(command, key("bare", id))
        self.raise_floor("bare", id, version)

    def _change_lagging(self):
        id = self._rng.randrange(FAMILIES["lag"])
        self.raise_floor("lag", id, self._board.change("lag", id), after=MAX_LAG + ROUNDING)

    def _follow(self):
        if self.stalled:
            return
        router, primaries = self._deployment.router, self._deployment.primaries()
        clocks = [node.run("CACHEASIDE.FOLLOW", "CLOCK", "log") for node in primaries]
        if self._runs != (runs := [clock[0] for clock in clocks]):
            self._runs, self._followed = runs, {}
        for id in range(FAMILIES["lag"]):
            version = self._board.version("lag", id)
            if self._followed.get(id) != version and not self.lying:
                router.execute_command("CACHEASIDE.INVALIDATE", key("lag", id))
                self._followed[id] = version
        if router is not self._deployment.router:
            self._runs = None
            return
        for node, (run, now, checkpoint, *_) in zip(primaries, clocks, strict=True):
            commit = "log", run, "harness", checkpoint or "", "1", "AT", now
            node.run("CACHEASIDE.FOLLOW", "COMMIT", *commit, "PREFIX", prefix("lag"))
        self.commits += 1
