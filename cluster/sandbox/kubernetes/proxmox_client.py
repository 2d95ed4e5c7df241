"""How the Proxmox CCM and CSI read their config and call Proxmox."""

import asyncio
import contextlib
import ssl
from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import aiohttp
import yaml

from cluster.sandbox.intranet import is_address
from cluster.sandbox.kubernetes.containers import Container, Crash

_CERTIFICATES = "/etc/ssl/certs"


class ProxmoxError(Exception):
    pass


class Region:
    """One entry of the config's `clusters`."""

    def __init__(self, container: Container, entry: dict[str, Any]) -> None:
        def credential(key: str) -> str:
            path = entry.get(f"{key}_file")
            return container.read(path).decode().strip() if path else str(entry.get(key) or "")

        self.name = str(entry["region"])
        self._url = str(entry["url"]).rstrip("/")
        self._token = f"{credential('token_id')}={credential('token_secret')}"
        self._tls = False if entry.get("insecure") is True else _trust(container)

    async def get(self, container: Container, path: str) -> Any:
        return await self._request(container, "GET", path, {})

    async def call(self, container: Container, method: str, path: str, **params: object) -> None:
        """Waits for the task, if the call starts one."""
        task = await self._request(container, method, path, params)
        if isinstance(task, str) and task.startswith("UPID:"):
            status_path = f"/nodes/{task.split(':')[1]}/tasks/{task}/status"
            while (status := await self.get(container, status_path))["status"] == "running":
                await asyncio.sleep(0.05)
            if status["exitstatus"] != "OK":
                raise ProxmoxError(f"{method} {path}: {status['exitstatus']}")

    async def _request(
        self, container: Container, method: str, path: str, params: dict[str, object]
    ) -> Any:
        name = urlsplit(self._url).hostname or ""
        if not (is_address(name) or container.resolves(name)):
            raise ProxmoxError(f"dial tcp: lookup {name}: i/o timeout")
        try:
            async with (
                aiohttp.ClientSession(timeout=aiohttp.ClientTimeout(total=10)) as session,
                session.request(
                    method,
                    f"{self._url}{path}",
                    data=params or None,
                    headers={"Authorization": f"PVEAPIToken={self._token}"},
                    proxy=container.outside.proxy_url,
                    ssl=self._tls,
                ) as response,
            ):
                if not response.ok:
                    raise ProxmoxError(f"{method} {path}: {response.status} {response.reason}")
                return (await response.json())["data"]
        except aiohttp.ClientConnectorCertificateError as error:
            reason = error.certificate_error
            raise ProxmoxError(f"tls: failed to verify certificate: {reason}") from None
        except (aiohttp.ClientError, TimeoutError, ValueError) as error:
            raise ProxmoxError(f"{method} {self._url}{path}: {type(error).__name__}") from None


def read_cloud_config(container: Container) -> tuple[list[Region], dict[str, Any]]:
    """The regions and the `features`."""
    try:
        config = yaml.safe_load(container.read(container.flag("cloud-config") or ""))
        entries = [dict(entry) for entry in config.get("clusters") or []]
        features = dict(config.get("features") or {})
    except (yaml.YAMLError, AttributeError, TypeError, ValueError):
        raise Crash("failed to read config: invalid cloud config") from None
    for number, entry in enumerate(entries, 1):
        if problem := _problem(entry):
            raise Crash(f"failed to read config: cluster #{number}: {problem}")
    if not entries:
        raise Crash("clusters not found")
    return [Region(container, entry) for entry in entries], features


def _problem(entry: dict[str, Any]) -> str | None:
    ways = [
        entry.get("token_id") or entry.get("token_secret"),
        entry.get("token_id_file") or entry.get("token_secret_file"),
        entry.get("username") and entry.get("password"),
    ]
    if not isinstance(entry.get("insecure", False), bool):
        return "invalid cloud config"
    if sum(map(bool, ways)) > 1:
        return "must specify one of user, token or file credentials, not multiple"
    if not any(ways):
        return "user, token or file credentials are required"
    if not entry.get("region"):
        return "missing PVE region in cloud config"
    if not str(entry.get("url", "")).startswith("http"):
        return "missing PVE API URL in cloud config"
    return None


def _trust(container: Container) -> ssl.SSLContext:
    """Go trusts the image's bundle, SSL_CERT_FILE, and each file right in the folder."""
    environment = container.environment
    folders = environment.get("SSL_CERT_DIR", _CERTIFICATES).split(":")
    bundles = [
        content
        for path, content in container.files.items()
        if path.parent in map(PurePosixPath, folders)
        or str(path) == environment.get("SSL_CERT_FILE")
    ]
    mounts = {each["mountPath"].rstrip("/") for each in container.spec.get("volumeMounts", [])}
    if not mounts & {_CERTIFICATES, f"{_CERTIFICATES}/ca-certificates.crt"}:
        bundles.append(container.outside.trusted_roots)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    for bundle in bundles:
        with contextlib.suppress(ssl.SSLError, ValueError):
            context.load_verify_locations(cadata=bundle.decode("ascii", "ignore"))
    return context
