"""The site's only door: a CONNECT proxy that maps its addresses to loopback servers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable
from urllib.parse import urlsplit

from cluster.sandbox.calls import CallLog

LOOPBACK = "127.0.0.1"

Router = Callable[[str, int], Awaitable[int | None]]
"""Gives the loopback port behind a host and port, or None when nothing answers there."""

# gRPC clients redial at once, thousands of times, unless a refusal takes a moment.
_REFUSAL_SECONDS = 0.2


@contextlib.asynccontextmanager
async def serve_proxy(route: Router, log: CallLog) -> AsyncIterator[int]:
    """Run the proxy, and yield its port."""
    connections: set[asyncio.Task[None]] = set()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        task = asyncio.create_task(_tunnel(route, log, reader, writer))
        connections.add(task)
        task.add_done_callback(connections.discard)

    server = await asyncio.start_server(accept, LOOPBACK, 0, backlog=512)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        for task in connections:
            task.cancel()
        await asyncio.gather(*connections, return_exceptions=True)


async def _tunnel(
    route: Router, log: CallLog, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    broken = (OSError, ValueError, asyncio.IncompleteReadError, asyncio.LimitOverrunError)
    with contextlib.closing(writer), contextlib.suppress(*broken):
        method, target, _ = (await reader.readuntil(b"\r\n\r\n")).decode().split(" ", 2)
        wanted = urlsplit(f"//{target}" if method == "CONNECT" else target)
        host, port = wanted.hostname or "", wanted.port or 80
        local_port = await route(host, port) if method == "CONNECT" else None
        if local_port is None:
            log.event("refused", None, host=host, port=port)
            await asyncio.sleep(_REFUSAL_SECONDS)
            writer.write(b"HTTP/1.1 502 No route to host\r\nContent-Length: 0\r\n\r\n")
            return
        server_reader, server_writer = await asyncio.open_connection(LOOPBACK, local_port)
        with contextlib.closing(server_writer):
            writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
            await asyncio.gather(pump(reader, server_writer), pump(server_reader, writer))


async def pump(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(OSError):
        while chunk := await reader.read(1 << 16):
            writer.write(chunk)
            await writer.drain()
