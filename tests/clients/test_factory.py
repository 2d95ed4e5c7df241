"""The Image Factory's client, against the simulated factory and Proxmox."""

import pytest

from cluster.clients.factory import await_image
from tests.sandbox.proxmox_site import image_url, running_site

pytestmark = pytest.mark.sandbox


def test_another_host_can_fetch_only_an_image_that_was_waited_for(tmp_path, monkeypatch):
    with running_site(tmp_path, cold_factory=True) as site:
        for name in ("NO_PROXY", "no_proxy", "https_proxy", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", site.proxy)
        unbuilt, awaited = image_url("v1.13.8"), image_url("v1.13.9")
        await_image(awaited, site.ca_file.read_text())
        statuses = [
            site.request("GET", "/nodes/pve2/query-url-metadata", {"url": url}).status_code
            for url in (unbuilt, awaited)
        ]
    assert statuses == [596, 200]
