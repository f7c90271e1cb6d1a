"""Tells an outage (worked around) from a mistake (raised), and remembers silent servers."""

from collections.abc import Iterable
from time import monotonic
from typing import Any

from redis import exceptions as errors

from ._stats import Counters, described, log

FAILURES = (errors.RedisError, errors.RedisClusterException)

_SILENT = (
    errors.ConnectionError,
    errors.TimeoutError,
    errors.ClusterError,
    errors.RedisClusterException,
)
_DENIED = (errors.AuthenticationError, errors.AuthorizationError, errors.NoPermissionError)
# redis-py turns some first words into classes, and leaves the others in the message.
_REFUSED = (errors.OutOfMemoryError, errors.ReadOnlyError, errors.TryAgainError)
_REFUSALS = {"BUSY", "INTERNAL", "MASTERDOWN", "MISCONF", "NOREPLICAS", "UNBLOCKED"}

_SILENCES = 3
_RETRY_AFTER = 1.0


def first_word(error: object) -> str:
    return str(error).partition(" ")[0] if isinstance(error, errors.ResponseError) else ""


def is_denied(error: BaseException) -> bool:
    # A cluster client wraps the error of its first connection.
    return isinstance(error, _DENIED) or isinstance(error.__cause__, _DENIED)


def is_silence(error: object) -> bool:
    return isinstance(error, _SILENT) and not is_denied(error)


def is_outage(error: Exception) -> bool:
    return is_silence(error) or isinstance(error, _REFUSED) or first_word(error) in _REFUSALS


def raise_mistakes(replies: Iterable[Any]) -> None:
    for reply in replies:
        if isinstance(reply, Exception) and not is_outage(reply):
            raise reply


class Breaker:
    """Keeps reads and holds from a server that has gone silent. Invalidations are still tried."""

    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._retry_at: dict[str, float] = {}
        self.silences: dict[str, int] = {}
        """How many in a row, for each server whose last command met one."""

    def is_open(self, node: str) -> bool:
        return monotonic() < self._retry_at.get(node, 0)

    def admits(self, node: str) -> bool:
        if self.is_open(node):
            return False
        if node in self._retry_at:
            # This caller finds out whether the server is back, and the others keep away meanwhile.
            self._retry_at[node] = monotonic() + _RETRY_AFTER
        return True

    def record(self, node: str, replies: Iterable[Any]) -> None:
        failures = [reply for reply in replies if isinstance(reply, Exception) and is_outage(reply)]
        if failures:
            message = "%s failed, so reads fall back on the source: %s"
            self._counters.warn("redis_errors", message, node or "Redis", described(failures[0]))
        # One that only refuses, for lack of memory say, may still have hits to give.
        if any(map(is_silence, failures)):
            count = self.silences[node] = self.silences.get(node, 0) + 1
            if count >= _SILENCES:
                self._retry_at[node] = monotonic() + _RETRY_AFTER
        else:
            self.silences.pop(node, None)
            if self._retry_at.pop(node, None):
                log.info("%s answers again", node)
