"""Cilium's Helm repository, and the OCI registry of the Proxmox charts."""

import hashlib
import json
import re

from aiohttp import web
from aiohttp.typedefs import Handler

from cluster.sandbox.calls import CallLog
from cluster.sandbox.charts.archives import chart_archive, chart_metadata

_CILIUM, _REGISTRY = "helm.cilium.io", "ghcr.io"
_CILIUM_VERSIONS = [f"1.{minor}.{patch}" for minor in range(14, 25) for patch in range(20)]
_NEWEST_TAGS = {"proxmox-cloud-controller-manager": "0.2.28", "proxmox-csi-plugin": "0.5.9"}
_PLAUSIBLE_TAG = re.compile(r"0\.\d{1,2}\.\d{1,2}")
_MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


class ChartRepositories:
    HOSTS = (_CILIUM, _REGISTRY)

    def __init__(self, log: CallLog) -> None:
        self._log = log
        self._by_digest: dict[str, bytes] = {}
        self.app = web.Application(middlewares=[self._admit])
        repository = "/v2/sergelogvinov/charts/{chart}"
        self.app.add_routes(
            [
                web.get("/index.yaml", self._index),
                web.get("/cilium-{version}.tgz", self._archive),
                web.get("/v2/", self._registry_version),
                web.get(f"{repository}/tags/list", self._tags),
                web.get(f"{repository}/manifests/{{reference}}", self._manifest),
                web.get(f"{repository}/blobs/{{digest}}", self._blob),
            ]
        )

    @web.middleware
    async def _admit(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        """Each name serves only its own half."""
        self._log.call("charts", request.method, request.path, {}, host=request.url.host)
        if request.url.host != (_REGISTRY if request.path.startswith("/v2/") else _CILIUM):
            raise web.HTTPNotFound
        return await handler(request)

    async def _index(self, _: web.Request) -> web.Response:
        entries = [
            chart_metadata("cilium", version) | {"urls": [f"cilium-{version}.tgz"]}
            for version in _CILIUM_VERSIONS
        ]
        return web.json_response({"apiVersion": "v1", "entries": {"cilium": entries}})

    async def _archive(self, request: web.Request) -> web.Response:
        version = request.match_info["version"]
        if version not in _CILIUM_VERSIONS:
            raise web.HTTPNotFound
        return web.Response(body=chart_archive("cilium", version), content_type="application/gzip")

    async def _registry_version(self, _: web.Request) -> web.Response:
        return web.json_response({})

    async def _tags(self, request: web.Request) -> web.Response:
        chart = _known_chart(request)
        return web.json_response({"name": chart, "tags": [_NEWEST_TAGS[chart]]})

    async def _manifest(self, request: web.Request) -> web.Response:
        chart, reference = _known_chart(request), request.match_info["reference"]
        if _PLAUSIBLE_TAG.fullmatch(reference):
            reference = self._publish(chart, reference)
        return self._content(reference, _MANIFEST_TYPE)

    async def _blob(self, request: web.Request) -> web.Response:
        return self._content(request.match_info["digest"], "application/octet-stream")

    def _publish(self, chart: str, version: str) -> str:
        def descriptor(media_type: str, content: bytes) -> dict[str, object]:
            return {"mediaType": media_type, "digest": self._keep(content), "size": len(content)}

        metadata = json.dumps(chart_metadata(chart, version)).encode()
        archive = chart_archive(chart, version)
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST_TYPE,
            "config": descriptor("application/vnd.cncf.helm.config.v1+json", metadata),
            "layers": [descriptor("application/vnd.cncf.helm.chart.content.v1.tar+gzip", archive)],
        }
        return self._keep(json.dumps(manifest).encode())

    def _keep(self, content: bytes) -> str:
        digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
        self._by_digest[digest] = content
        return digest

    def _content(self, digest: str, media_type: str) -> web.Response:
        if digest not in self._by_digest:
            raise web.HTTPNotFound
        headers = {"Docker-Content-Digest": digest}
        return web.Response(body=self._by_digest[digest], content_type=media_type, headers=headers)


def _known_chart(request: web.Request) -> str:
    chart = request.match_info["chart"]
    if chart not in _NEWEST_TAGS:
        raise web.HTTPNotFound
    return chart
