"""A loopback proxy in front of every server, which can harm the connections of chosen processes."""

import asyncio
import re
import threading
from collections.abc import Callable, Collection
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Literal

from servers import HOST

USER = re.compile(rb"process-\d")
POLL = re.compile(rb"CACHEASIDE\.NEAR\r\n\$4\r\nPOLL", re.IGNORECASE)


@dataclass(eq=False)
class Link:
    client: asyncio.StreamWriter
    port: int
    user: str | None = None
    polling: bool = False


@dataclass(frozen=True, eq=False)
class Harm:
    users: Collection[str]
    links: Literal["all", "polls", "others"] = "all"
    direction: Literal["both", "requests", "replies"] = "both"
    port: int | None = None
    silent: bool = False
    """Holds back everything, the end of a connection too, and delivers it when the harm ends."""
    delay: float = 0
    rewrite: Callable[[bytes], bytes] = bytes

    def covers(self, link):
        kind = "polls" if link.polling else "others"
        return (
            link.user in self.users
            and self.links in ("all", kind)
            and self.port in (None, link.port)
        )


class Proxy:
    def __init__(self):
        self.targets = {}
        """The port that each of the proxy's ports leads to."""
        self._harms = ()
        self._links = set()
        self._listeners = []
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def _run(self, job):
        return asyncio.run_coroutine_threadsafe(job, self._loop).result()

    def listen(self, target):
        listener = self._run(asyncio.start_server(self._serve, HOST, 0))
        self._listeners.append(listener)
        port = listener.sockets[0].getsockname()[1]
        self.targets[port] = target
        return port

    @contextmanager
    def harming(self, *harms):
        self._harms += harms
        try:
            yield
        finally:
            self._harms = tuple(each for each in self._harms if each not in harms)

    def cut(self, harm):
        async def cut():
            for link in filter(harm.covers, self._links):
                link.client.transport.abort()

        self._run(cut())

    def drain(self):
        """Returns once what had reached the proxy has been passed on."""

        async def turn():
            for _ in range(20):
                await asyncio.sleep(0)

        self._run(turn())

    async def _serve(self, requests, client):
        link = Link(client, client.get_extra_info("sockname")[1])
        self._links.add(link)
        with suppress(OSError):
            replies, server = await asyncio.open_connection(HOST, self.targets[link.port])
            await asyncio.gather(
                self._pump(link, "requests", requests, server),
                self._pump(link, "replies", replies, client),
            )
        client.close()
        self._links.remove(link)

    async def _pump(self, link, direction, source, sink):
        with suppress(OSError):
            while data := await source.read(1 << 16):
                if direction == "requests":
                    link.polling = bool(POLL.search(data))
                    if not link.user and (user := USER.search(data)):
                        link.user = user[0].decode()
                sink.write(await self._harm(link, direction, data))
                await sink.drain()
        await self._harm(link, direction, b"")
        sink.close()

    async def _harm(self, link, direction, data):
        for harm in self._harms:
            if harm.covers(link) and harm.direction in ("both", direction):
                while harm.silent and harm in self._harms:
                    await asyncio.sleep(0.01)
                await asyncio.sleep(harm.delay)
                data = harm.rewrite(data)
        return data
