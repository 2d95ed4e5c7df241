"""What a node asks of other servers: names, the time, its peers and images."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from urllib.parse import urlsplit

from cluster.sandbox.factory import ImageFactory
from cluster.sandbox.intranet import Intranet, is_address
from cluster.sandbox.talos.config import Document, MachineConfig, dig
from cluster.sandbox.talos.node import Node

_NO_CONFIG = MachineConfig("")
_DEFAULT_NAMESERVERS = ("1.1.1.1", "8.8.8.8")
_DEFAULT_TIME_SERVER = "time.cloudflare.com"
_DEFAULT_DISCOVERY = "https://discovery.talos.dev/"


def registry_of(reference: str) -> str:
    first, slash, _ = reference.partition("/")
    return first if slash and re.search(r"[.:]|^localhost$", first) else "docker.io"


@dataclass
class Uplink:
    """Logs each host that a node turns to. The methods that return text return a failure."""

    intranet: Intranet = field(default_factory=Intranet)
    factories: Mapping[str, ImageFactory] = field(default_factory=dict)

    def resolves(self, node: Node, name: str) -> bool:
        config = node.config or _NO_CONFIG
        static = [each.get("hostnames", []) for each in config.of_kind("StaticHostConfig")]
        static += [each["aliases"] for each in config.get("machine.network.extraHostEntries", [])]
        if is_address(name) or any(name in names for names in static):
            return True
        listed = (dig(each, "nameservers", []) for each in config.of_kind("ResolverConfig"))
        servers = [server["address"] for each in listed for server in each]
        servers += config.get("machine.network.nameservers", [])
        if not servers and node.network.leased:
            return True
        return any(not self._contact(node, each, "dns") for each in servers or _DEFAULT_NAMESERVERS)

    def syncs_time(self, node: Node, config: MachineConfig) -> bool:
        if not config.needs_time_sync:
            return True
        listed = (dig(each, "ntp.servers", []) for each in config.of_kind("TimeSyncConfig"))
        servers = next(listed, None) or config.get("machine.time.servers") or [_DEFAULT_TIME_SERVER]
        answered = any(not self._contact(node, server, "ntp") for server in servers)
        return answered and not node.has_fault("no-ntp")

    def discovers(self, node: Node) -> bool:
        discovery = (node.config or _NO_CONFIG).get("cluster.discovery", {})
        if not discovery.get("enabled") or dig(discovery, "registries.service.disabled"):
            return False
        url = dig(discovery, "registries.service.endpoint", _DEFAULT_DISCOVERY)
        return not self.fetch(node, url, "discovery")

    def fetch(self, node: Node, url: str, purpose: str, for_pod: bool = False) -> str | None:
        parts = urlsplit(url)
        host = parts.hostname or ""
        if failure := self._contact(node, host, purpose):
            return failure
        if parts.scheme == "https" and not self._trusts(node, host, parts.netloc, for_pod):
            return (
                "tls: failed to verify certificate: x509: certificate signed by unknown authority"
            )
        return None

    def pull(self, node: Node, reference: str, for_pod: bool = False) -> str | None:
        """Talos pulls the images of its own services itself, and containerd those of pods."""
        if reference in node.disk.pulled:
            return None
        failures = []
        for endpoint in _endpoints(node.config or _NO_CONFIG, registry_of(reference)):
            if not (failure := self._ask_registry(node, endpoint, for_pod)):
                node.disk.pulled.add(reference)
                return None
            failures.append(f"{endpoint['url']}: {failure}")
        reason = f'failed to resolve reference "{reference}": {"; ".join(failures)}'
        node.tell_once("pull-failed", image=reference, reason=reason)
        return reason

    def _ask_registry(self, node: Node, endpoint: Document, for_pod: bool) -> str | None:
        if failure := self.fetch(node, endpoint["url"], "image", for_pod):
            return failure
        url = urlsplit(endpoint["url"])
        path = url.path.rstrip("/")
        if not (endpoint.get("overridePath") or path.endswith("/v2")):
            path += "/v2"
        if path.split("/").count("v2") != 1:
            return "404 Not Found"
        wanted = self.intranet.logins.get(url.netloc)
        if wanted and wanted != _login(_credentials(node, for_pod), url.netloc):
            return "401 Unauthorized"
        return None

    def _contact(self, node: Node, host: str, purpose: str) -> str | None:
        inside = self.intranet.has(host)
        node.tell_once("contact", host=host, purpose=purpose, outside=not inside)
        if not self.resolves(node, host):
            return f"lookup {host} on 127.0.0.53:53: server misbehaving"
        return f"dial {host}: i/o timeout" if self.intranet.air_gapped and not inside else None

    def _trusts(self, node: Node, host: str, netloc: str, for_pod: bool) -> bool:
        config, authority = node.config or _NO_CONFIG, self.intranet.authority
        if authority is None or not self.intranet.has(host):
            return True
        tls = _registry_setting(config, netloc, "RegistryTLSConfig", "tls")
        trusted = _credentials(node, for_pod).of_kind("TrustedRootsConfig")
        held = [each.get("certificates", "") for each in trusted]
        if own := tls.get("ca"):
            held = [own if "kind" in tls else base64.b64decode(own).decode(errors="replace")]
        roots = _certificates((authority.certificate_pem + self.intranet.stands_for).decode())
        return bool(tls.get("insecureSkipVerify") or roots & _certificates("".join(held)))


def _credentials(node: Node, for_pod: bool) -> MachineConfig:
    """Return the config whose logins and CA roots count for a pull."""
    return (node.containerd_config if for_pod else node.config) or _NO_CONFIG


def _certificates(pem: str) -> set[str]:
    bodies = re.findall(r"-----BEGIN CERTIFICATE-----([^-]+)-----END", pem)
    return {"".join(body.split()) for body in bodies}


def _endpoints(config: MachineConfig, registry: str) -> list[Document]:
    upstream = {"url": f"https://{'registry-1.docker.io' if registry == 'docker.io' else registry}"}
    for name in (registry, "*"):
        old_style = config.get("machine.registries.mirrors", {}).get(name)
        if mirror := config.named("RegistryMirrorConfig", name) or old_style:
            listed = [
                each if isinstance(each, dict) else mirror | {"url": each}
                for each in mirror.get("endpoints", [])
            ]
            return listed if mirror.get("skipFallback") else [*listed, upstream]
    return [upstream]


def _registry_setting(config: MachineConfig, netloc: str, kind: str, key: str) -> Document:
    old_style = config.get("machine.registries.config", {}).get(netloc)
    return config.named(kind, netloc) or dict(dig(old_style, key, {}))


def _login(config: MachineConfig, netloc: str) -> tuple[str, str]:
    given = _registry_setting(config, netloc, "RegistryAuthConfig", "auth")
    return str(given.get("username", "")), str(given.get("password", ""))
