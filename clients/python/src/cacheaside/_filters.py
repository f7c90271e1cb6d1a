"""Builds and drops existence filters."""

from collections.abc import Callable
from typing import Any

from ._keys import Namespace
from ._link import Link
from ._runtime import Runtime
from ._values import Key, Seconds, millis

_BATCH = 1000
_BEGIN_PATIENCE = 10.0


class Filters:
    def __init__(self, link: Link, runtime: Runtime, namespace: Callable[[], Namespace]) -> None:
        self._link = link
        self._runtime = runtime
        self._namespace = namespace

    async def build(
        self, prefix: Key, scan: Callable[[], Any], capacity: int, ttl: Seconds, error_rate: float
    ) -> int:
        if not callable(scan):
            raise TypeError(
                "scan is a function that returns the keys: a query that ran before the build began"
                " would hide the rows inserted in between"
            )
        life = millis("ttl", ttl)
        name = self._namespace().add(prefix)
        build = None
        answered = self._runtime.event()

        async def begin() -> None:
            nonlocal build
            try:
                build = await self._filter(b"BEGIN", name, capacity, b"ERROR", error_rate)
            finally:
                answered.set()

        async def abort(error: BaseException) -> None:
            # A caller that was cancelled during BEGIN has yet to learn the build's id.
            await answered.within(_BEGIN_PATIENCE)
            try:
                if build is not None:
                    await self._filter(b"ABORT", build)
            except Exception as failure:
                error.add_note(f"cacheaside: the filter's build was not aborted: {failure}")

        try:
            await self._runtime.shield(begin())
            count = await self._add(build, scan())
            await self._filter(b"COMMIT", build, b"PX", life)
        except BaseException as error:
            # The server would keep the build's memory, and so refuse later builds.
            await self._runtime.shield(abort(error))
            raise
        return count

    async def _add(self, build: Any, keys: Any) -> int:
        namespace = self._namespace()
        count = 0
        batch = []
        async for key in self._runtime.iterate(keys):
            count += 1
            batch.append(namespace.add(key))
            if len(batch) == _BATCH:
                await self._filter(b"ADD", build, *batch)
                batch.clear()
        if batch:
            await self._filter(b"ADD", build, *batch)
        return count

    async def drop(self, prefix: Key) -> None:
        await self._filter(b"DROP", self._namespace().add(prefix))

    async def _filter(self, *arguments: Any) -> Any:
        # A cluster has no filters; sending it anyway gets the server's own explanation.
        reply = await self._link.send_to_any(("CACHEASIDE.FILTER", *arguments))
        if isinstance(reply, Exception):
            raise reply
        return reply
