"""Serving a simulated web API on loopback."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web

from cluster.sandbox.pki import KeyPair
from cluster.sandbox.proxy import LOOPBACK


@contextlib.asynccontextmanager
async def serve_https(app: web.Application, identity: KeyPair) -> AsyncIterator[int]:
    """Serve `app` under that certificate, and yield its port."""
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, LOOPBACK, 0, ssl_context=identity.server_context()).start()
        yield runner.addresses[0][1]
    finally:
        await runner.cleanup()
