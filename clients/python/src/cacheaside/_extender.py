"""One timer that keeps the leases of all running loads alive."""

import threading
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from time import monotonic

from ._link import Lease, Link
from ._options import Plan
from ._runtime import Command, Runtime

# Only the server knows a policy's lease, so the first EXTEND goes early, and asks for its length.
_FIRST = 0.025
_AFTER_ERROR = 0.25
_TICK = 0.005


@dataclass(slots=True)
class _Extension:
    command: Command
    due: float
    stop: float
    """So that a loader that hangs does not keep its key for ever."""


class Extender:
    def __init__(self, link: Link, runtime: Runtime) -> None:
        self._link = link
        self._runtime = runtime
        self._lock = threading.Lock()
        self._leases: dict[Lease, _Extension] = {}
        self._wake = runtime.event()
        self._wakes_at = inf
        self._running = False
        self._linger = runtime.linger

    def add(self, leases: Iterable[Lease], plan: Plan) -> None:
        if not (plan.leased and plan.extend_for):
            return
        with self._lock:
            for lease in leases:
                if lease.token and lease not in self._leases:
                    command = ("CACHEASIDE.EXTEND", lease.key, lease.token, *plan.lease)
                    extension = _Extension((*command, b"WITHLEASE"), inf, 0)
                    extension.stop = monotonic() + plan.extend_for
                    self._leases[lease] = extension
                    self._schedule(extension, _FIRST)
            if self._leases and not self._running:
                self._runtime.spawn(self._run())
                self._running = True

    def remove(self, leases: Iterable[Lease]) -> None:
        with self._lock:
            for lease in leases:
                self._leases.pop(lease, None)
            if not (self._leases or self._linger):
                self._wake.set()

    def close(self) -> None:
        self._linger = 0
        self.remove(list(self._leases))

    def _schedule(self, extension: _Extension, seconds: float) -> None:
        extension.due = monotonic() + seconds
        if extension.due < self._wakes_at:
            self._wake.set()

    async def _run(self) -> None:
        idle_since = inf
        try:
            while True:
                with self._lock:
                    now = monotonic()
                    self._send_due(now)
                    idle_since = inf if self._leases else min(idle_since, now)
                    if now >= idle_since + self._linger:
                        self._running = False
                        return
                    due = min((each.due for each in self._leases.values()), default=inf)
                    self._wakes_at = min(max(due, now + _TICK), now + 1)
                    self._wake = self._runtime.event()
                await self._wake.within(self._wakes_at - now)
        except BaseException:
            self._running = False
            raise

    def _send_due(self, now: float) -> None:
        by_node: dict[str, dict[Lease, _Extension]] = defaultdict(dict)
        for lease, extension in list(self._leases.items()):
            if now >= extension.stop:
                del self._leases[lease]
            elif now >= extension.due:
                extension.due = inf
                by_node[self._link.node(lease.key)][lease] = extension
        # The timer does not wait for them, so a silent server delays only its own.
        for due in by_node.values():
            self._runtime.spawn(self._extend(due))

    async def _extend(self, due: dict[Lease, _Extension]) -> None:
        replies = await self._link.send_all([each.command for each in due.values()])
        with self._lock:
            for (lease, extension), length in zip(due.items(), replies, strict=True):
                if isinstance(length, Exception):
                    self._schedule(extension, _AFTER_ERROR)
                elif length:
                    self._schedule(extension, length / 3000)
                else:
                    self._leases.pop(lease, None)
