"""Keeps a filter alive: asks the primaries whether it is due, and builds it if told to."""

from collections.abc import Callable
from contextlib import suppress

from ._background import Backoff
from ._engine import Engine
from ._errors import CacheError
from ._filters import Recipe, Stopped
from ._runtime import Event
from ._stats import Throttle, described, log

_ASK_EVERY = 0.5
_MAX_PAUSE = 60.0


class Keeper:
    def __init__(self, engine: Callable[[], Engine], recipe: Recipe) -> None:
        self._engine = engine
        self._recipe = recipe
        self._backoff = Backoff(_MAX_PAUSE)
        self._warnings = Throttle()

    async def step(self, stopping: Event) -> float:
        engine, prefix = self._engine(), self._recipe.prefix
        build = engine.filters.new_build(self._recipe)
        try:
            if (count := await build.run(if_due=True, stopping=stopping)) is not None:
                engine.counters.add("filter_builds")
                log.info("the filter of %r was built from %d keys", prefix, count)
            failure = next(iter(build.failures.values()), None)
        except Stopped:
            return 0
        except Exception as error:
            count, failure = None, error
        finally:
            if build.scanned:
                await engine.runtime.release_databases()
        if failure:
            self._report(failure, traced=build.scanned)
        # Only a scan costs the database anything. Asking goes on, to find a new primary at once.
        if build.scanned and (count is None or build.dropped_out):
            return _ASK_EVERY + self._backoff.next()
        if build.scanned or not (failure or build.yielded):
            self._backoff.reset()
        return _ASK_EVERY

    def failed(self, error: BaseException) -> float:
        self._report(error, traced=True)
        return _ASK_EVERY + self._backoff.next()

    def _report(self, error: BaseException, traced: bool) -> None:
        with suppress(CacheError):  # The cache has no Redis.
            self._engine().counters.add("filter_failures")
        if self._warnings.allows():
            prefix, trace = self._recipe.prefix, error if traced else None
            log.warning("the filter of %r failed: %s", prefix, described(error), exc_info=trace)
