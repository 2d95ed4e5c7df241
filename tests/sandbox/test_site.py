"""What the whole site serves, through its proxy."""

import asyncio
import json
import ssl

import aiohttp
import pytest

from cluster.sandbox.calls import CallLog
from cluster.sandbox.charts import ChartSource
from cluster.sandbox.factory import id_of
from cluster.sandbox.intranet import Intranet
from cluster.sandbox.layout import HostLayout, SiteLayout
from cluster.sandbox.pace import Pace
from cluster.sandbox.pki import KeyPair
from cluster.sandbox.site import SiteSettings, run_site

pytestmark = pytest.mark.sandbox

FACTORY, MIRROR = "https://factory.example.test:8443", "charts.example.test"
SCHEMATIC = {"customization": {"extraKernelArgs": ["console=ttyS0"]}}


def test_an_air_gapped_site_serves_its_own_hosts_under_its_own_ca_and_no_others(tmp_path):
    public, private = KeyPair.authority("public"), KeyPair.authority("private")
    log, layout = CallLog(tmp_path / "log"), SiteLayout((HostLayout("pve1"),), ())
    settings = SiteSettings(
        *(tmp_path, log, layout, (), public, public, Pace.INSTANT),
        chart_sources=(ChartSource(MIRROR),),
        intranet=Intranet(True, frozenset({MIRROR}), FACTORY, private),
        schematics=(SCHEMATIC,),
    )

    async def visit():
        async with run_site(settings) as site, aiohttp.ClientSession(proxy=site.proxy_url) as web:

            async def get(url, authority=private):
                trust = ssl.create_default_context(cadata=authority.certificate_pem.decode())
                async with web.get(url, ssl=trust) as response:
                    return json.loads(await response.read())

            iso = f"{FACTORY}/image/{id_of(SCHEMATIC)}/v1.13.9/metal-amd64-secureboot.iso"
            with pytest.raises(aiohttp.ClientConnectorCertificateError):
                await get(iso, public)
            for host in ("factory.talos.dev", "helm.cilium.io"):
                with pytest.raises(aiohttp.ClientHttpProxyError):
                    await get(f"https://{host}/")
            return await get(iso), await get(f"https://{MIRROR}/index.yaml")

    image, index = asyncio.run(visit())
    assert (image["secure_boot"], image["is_iso"]) == (True, True)
    assert (image["kernel_args"], image["signer"]) == (["console=ttyS0"], FACTORY[8:])
    assert "cilium" in index["entries"]
    entries = map(json.loads, log.path.read_text().splitlines())
    refused = {entry["host"] for entry in entries if entry.get("event") == "refused"}
    assert refused == {"factory.talos.dev", "helm.cilium.io"}
