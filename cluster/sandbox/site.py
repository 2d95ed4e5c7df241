"""The whole simulated site, on one event loop and behind one proxy."""

import contextlib
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from aiohttp import web

from cluster.sandbox import control
from cluster.sandbox.calls import CallLog
from cluster.sandbox.charts import ChartRepositories
from cluster.sandbox.factory import HOST as FACTORY_HOST
from cluster.sandbox.factory import ImageFactory
from cluster.sandbox.https import serve_https
from cluster.sandbox.layout import SiteLayout
from cluster.sandbox.pace import Pace
from cluster.sandbox.pki import KeyPair
from cluster.sandbox.proxmox import Proxmox
from cluster.sandbox.proxy import LOOPBACK, serve_proxy
from cluster.sandbox.talos import Nodes, Outside

_HTTPS_PORT = 443


@dataclass(frozen=True)
class SiteSettings:
    folder: Path
    log: CallLog
    layout: SiteLayout
    proxmox_urls: tuple[str, ...]
    public_ca: KeyPair
    """Stands for the internet's roots."""
    proxmox_ca: KeyPair
    pace: Pace


@dataclass(frozen=True)
class Site:
    proxy_url: str
    proxmox: Proxmox


@contextlib.asynccontextmanager
async def run_site(settings: SiteSettings) -> AsyncIterator[Site]:
    log, public_ca = settings.log, settings.public_ca
    ports: dict[tuple[str, int], int] = {}
    hosts = {host.name for host in settings.layout.hosts}

    async def route(host: str, port: int) -> int | None:
        short_name = host.partition(".")[0]
        if short_name in hosts and not proxmox.host_is_on(short_name):
            return None
        return ports.get((host, port)) or await nodes.route(host, port)

    async with contextlib.AsyncExitStack() as running:

        async def serve(app: web.Application, ca: KeyPair, *names: str, port: int) -> None:
            local = await running.enter_async_context(
                serve_https(app, ca.issue(names[0], hosts=names))
            )
            ports.update({(name, port): local for name in names})

        proxy_port = await running.enter_async_context(serve_proxy(route, log))
        proxy_url = f"http://{LOOPBACK}:{proxy_port}"
        outside = Outside(proxy_url, public_ca.certificate_pem)
        nodes = Nodes(settings.folder, log, settings.pace, outside)
        running.push_async_callback(nodes.close)
        factory, charts = ImageFactory(log), ChartRepositories(log)
        proxmox = Proxmox(settings.layout, nodes, factory.image, log, settings.pace)
        running.push_async_callback(proxmox.close)

        faults = control.faults_app(_faults(proxmox, nodes))
        for api in map(urlsplit, settings.proxmox_urls):
            await serve(
                proxmox.app, settings.proxmox_ca, str(api.hostname), port=api.port or _HTTPS_PORT
            )
        await serve(factory.app, public_ca, FACTORY_HOST, port=_HTTPS_PORT)
        await serve(charts.app, public_ca, *charts.HOSTS, port=_HTTPS_PORT)
        await serve(faults, public_ca, control.HOST, port=_HTTPS_PORT)
        yield Site(proxy_url, proxmox)


def _faults(proxmox: Proxmox, nodes: Nodes) -> dict[str, tuple[str, Callable[[str], None]]]:
    return {
        **proxmox.faults(),
        **{name: (text, partial(nodes.fault, name)) for name, text in nodes.FAULTS.items()},
    }
