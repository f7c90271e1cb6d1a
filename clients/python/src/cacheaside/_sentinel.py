"""Keeps up with which server Sentinel calls the primary.

redis-py asks only when it connects, so it stays on an old primary that still answers. Here the
sentinels are asked again whenever a command finds the last answer old. An idle cache asks nothing.
"""

import threading
from time import monotonic
from typing import Any

from redis import exceptions as errors

from ._runtime import Runtime
from ._stats import described, log
from ._target import Sentinels

Address = tuple[str, int]

ASK_EVERY = 0.2
# With an older answer than this, commands wait a moment for a new one.
_TOO_OLD = 0.6
_PATIENCE = 0.25


class Sentinel:
    def __init__(self, sentinels: Sentinels, runtime: Runtime, timeout: float) -> None:
        self._sentinels = sentinels
        self._runtime = runtime
        self._timeout = timeout
        self.clients = [connect() for connect in sentinels.connects]
        self._lock = threading.Lock()
        self._idle = set(range(len(self.clients)))
        self._silent: set[int] = set()
        self._awaited: set[int] = set()
        self._reports: dict[int, tuple[int, Address]] = {}
        self._error: Exception | None = None
        self._asked = self._wait_until = -_TOO_OLD
        self._answered = runtime.event()

    def start_from(self, other: "Sentinel") -> None:
        """Takes what another has heard, as a first answer may come from a sentinel that lags."""
        with other._lock:
            self._reports, self._asked = dict(other._reports), other._asked

    async def primary(self) -> Address:
        due: set[int] = set()
        with self._lock:
            now = monotonic()
            if now >= self._asked + ASK_EVERY:
                if now >= max(self._asked + _TOO_OLD, self._wait_until):
                    self._answered = self._runtime.event()
                    self._awaited = self._idle - self._silent or set(self._idle)
                    self._wait_until = now + (_PATIENCE if self._reports else self._timeout)
                self._asked = now
                due, self._idle = self._idle, set()
        # Each on its own, so that a silent one delays no other.
        for index in due:
            await self._runtime.spawn_or_run(self._ask(index))
        if now < self._wait_until:
            await self._answered.within(self._wait_until - now)
        with self._lock:
            if not self._reports:
                message = f"no sentinel names a primary for {self._sentinels.service!r}"
                raise errors.ConnectionError(message) from self._error
            # One that is cut off still names the old primary, but under an older epoch.
            return max(self._reports.values(), key=lambda report: report[0])[1]

    async def _ask(self, index: int) -> None:
        report = None
        try:
            report = await self._report(self.clients[index])
        except errors.RedisError as error:
            log.debug("a sentinel did not answer: %s", described(error))
            self._error = error
        finally:
            with self._lock:
                self._idle.add(index)
                self._awaited.discard(index)
                # One may hear of a switch before the others. But any primary is better than none.
                if not self._awaited or (report and not self._reports):
                    self._answered.set()
                if report:
                    self._reports[index] = report
                    self._silent.discard(index)
                else:
                    self._silent.add(index)

    async def _report(self, client: Any) -> tuple[int, Address] | None:
        service, resolve = self._sentinels.service, self._runtime.resolve
        state = await resolve(client.execute_command("SENTINEL MASTER", service))
        if state["num-other-sentinels"] < self._sentinels.min_others:
            return None
        # Unlike the state, this names a promoted replica before the failover has ended.
        address = await resolve(client.execute_command("SENTINEL GET-MASTER-ADDR-BY-NAME", service))
        if not address:
            return None
        host = address[0].decode() if isinstance(address[0], bytes) else address[0]
        return int(state["config-epoch"]), (self._sentinels.forced_host or host, int(address[1]))
