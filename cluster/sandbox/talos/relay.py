"""A port whose connections can all be cut at once, as when a machine loses power."""

import asyncio
import contextlib
import socket

from cluster.sandbox.kubernetes.tasks import Tasks
from cluster.sandbox.proxy import LOOPBACK, pump


class Relay:
    """Forwards to the loopback port that `backend` yields, and keeps that open meanwhile."""

    def __init__(self, tasks: Tasks, backend: contextlib.AbstractAsyncContextManager[int]) -> None:
        listener = socket.create_server((LOOPBACK, 0))
        listener.setblocking(False)
        self.port: int = listener.getsockname()[1]
        self._task = tasks.start(_relay(listener, backend))
        self._task.add_done_callback(lambda _: listener.close())

    def cut(self, after_seconds: float = 0) -> None:
        asyncio.get_running_loop().call_later(after_seconds, self._task.cancel)


async def _relay(
    listener: socket.socket, backend: contextlib.AbstractAsyncContextManager[int]
) -> None:
    loop = asyncio.get_running_loop()
    async with backend as port, asyncio.TaskGroup() as connections:
        while True:
            client, _ = await loop.sock_accept(listener)
            connections.create_task(_connect(client, port))


async def _connect(client: socket.socket, port: int) -> None:
    client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with contextlib.ExitStack() as cleanup, contextlib.suppress(OSError):
        from_client, to_client = await asyncio.open_connection(sock=client)
        cleanup.callback(to_client.close)
        from_server, to_server = await asyncio.open_connection(LOOPBACK, port)
        cleanup.callback(to_server.close)
        await asyncio.gather(pump(from_client, to_server), pump(from_server, to_client))
