"""A write-behind buffer's writes, and the form of its rows."""

from collections.abc import Callable, Sequence
from typing import Any
from uuid import UUID

from ._codecs import Codec, encode
from ._engine import Engine
from ._errors import BufferWriteError
from ._keys import Namespace, readable
from ._once import InDoubt
from ._outages import FAILURES
from ._saving import Row
from ._values import Key

Id = str | int | UUID | bytes


class Writer:
    def __init__(
        self,
        engine: Callable[[], Engine],
        namespace: Callable[[], Namespace],
        name: Key,
        codec: Codec,
        binary_ids: bool,
        wait_for_replica: bool,
    ) -> None:
        namespace().add(name)
        self.engine = engine
        self.namespace = namespace
        self.name = name
        self._codec = codec
        self._binary_ids = binary_ids
        self._wait_for_replica = wait_for_replica

    @property
    def key(self) -> bytes:
        return self.namespace().add(self.name)

    async def add(self, id: Id, n: int) -> None:
        if type(n) is not int or not -(2**63) <= n < 2**63:
            raise ValueError(f"n is an int of at most 64 bits, not {n!r}")
        await self._write("CACHEASIDE.BUFADD", id, n)

    async def put(self, id: Id, value: Any) -> None:
        advice = "Put another type, or give the buffer a codec"
        await self._write("CACHEASIDE.BUFPUT", id, encode(self._codec, value, advice))

    async def _write(self, command: str, id: Id, value: int | bytes) -> None:
        key, engine = self.key, self.engine()
        try:
            await engine.link.send_once(
                (command, key, self._spell(id), value), self._wait_for_replica
            )
        except FAILURES as error:
            engine.counters.add("failed_buffer_writes")
            maybe = isinstance(error, InDoubt)
            fate = "may or may not have been taken" if maybe else "was not taken"
            message = f"the write to the buffer {readable(key)!r} {fate}: {error}"
            raise BufferWriteError(message, maybe) from (error.__cause__ if maybe else error)

    def _spell(self, id: Id) -> bytes:
        if self._binary_ids:
            if isinstance(id, bytes):
                return id
            raise TypeError(f"with binary_ids, an id is bytes, not {id!r}")
        if isinstance(id, str):
            return id.encode()
        if isinstance(id, int) and not isinstance(id, bool):
            return b"%d" % id
        if isinstance(id, UUID):
            return str(id).encode()
        raise TypeError(f"an id is a str, an int or a UUID, or with binary_ids bytes, not {id!r}")

    def parse_id(self, id: bytes) -> Key:
        return id if self._binary_ids else id.decode()

    def parse(self, row: Sequence[bytes]) -> Row:
        id, kind, value = row
        if kind == b"add":
            return Row(self.parse_id(id), "add", int(value))
        return Row(self.parse_id(id), "put", self._codec.decode(value))
