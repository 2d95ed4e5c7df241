"""What Proxmox has."""

import re
from collections.abc import Collection
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from cluster.clients.proxmox import Proxmox, ProxmoxError, Unreachable, Untrusted
from cluster.clients.tls import trusting
from cluster.plan.observed import Guest, Host, Site, Storage
from cluster.spec.load import TLS_VERIFY, Spec
from cluster.spec.problems import Failed, Problem, Refused
from cluster.spec.tokens import PROXMOX_TOKEN, Token

_UNAUTHORIZED, _FORBIDDEN = 401, 403


def connect(spec: Spec, token: Token) -> Proxmox:
    proxmox = spec.config.proxmox
    return Proxmox(proxmox.url, token, trusting(spec.proxmox_ca, proxmox.tls_verify is not False))


def explain(spec: Spec, failure: Failed, key: str = PROXMOX_TOKEN) -> Refused:
    """A failed look at Proxmox, as a refusal that names the setting at fault."""
    source, status = spec.config_source, getattr(failure, "status", None)
    if isinstance(failure, Untrusted):
        remedy = (
            "Copy /etc/pve/pve-root-ca.pem beside the config and name it here, "
            "and make `url` use a name that the certificate has."
        )
        return Refused(source.problem(TLS_VERIFY, str(failure), remedy))
    if status == _UNAUTHORIZED:
        remedy = "It is mistyped, expired or deleted; see `just token`."
        return Refused(Problem("Proxmox rejects this token (401).", remedy, key=key))
    if status == _FORBIDDEN:
        return Refused(Problem(str(failure), "Grant what `just token` prints.", key=key))
    remedy = "Check the name and the port (usually 8006), and HTTPS_PROXY if it is set."
    return Refused(source.problem(("proxmox", "url"), str(failure), remedy))


def check_token(spec: Spec, key: str, token: Token) -> list[Problem]:
    """The add-ons start with a dead token too, and fail only when there is work to do."""
    try:
        connect(spec, token).get("version")
    except Failed as failure:
        return explain(spec, failure, key).problems
    return []


def check_plugin_trust(spec: Spec, token: Token) -> None:
    """The Proxmox plugin has no CA setting: it trusts only what this process does by default."""
    if spec.proxmox_ca is None:
        return
    try:
        Proxmox(spec.config.proxmox.url, token, trusting()).get("version")
    except Untrusted:
        raise Refused(
            spec.config_source.problem(
                TLS_VERIFY,
                "the Proxmox plugin reads no CA file but SSL_CERT_FILE, which lacks this CA.",
                "Run `just up`, or set SSL_CERT_FILE to the system's roots plus this CA.",
            )
        ) from None
    except Failed as failure:
        raise explain(spec, failure) from None


def list_site(proxmox: Proxmox) -> Site:
    resources: list[dict[str, Any]] = proxmox.get("cluster", "resources")
    hosts = {
        each["node"]: Host(
            online=each.get("status") == "online",
            free_mib=(each.get("maxmem", 0) - each.get("mem", 0)) >> 20,
        )
        for each in resources
        if each["type"] == "node"
    }
    guests = {}
    for each in resources:
        if each["type"] == "storage" and each.get("status") == "available":
            content = frozenset(each.get("content", "").split(",")) - {""}
            hosts[each["node"]].storages[each["storage"]] = Storage(
                content, bool(each.get("shared"))
            )
        elif each["type"] in ("qemu", "lxc"):
            tags = frozenset(re.findall(r"[^;, ]+", each.get("tags", "")))
            status = each.get("status", "unknown")
            guests[int(each["vmid"])] = Guest(each.get("name", "?"), each["node"], status, tags)
    return Site(hosts, guests)


def with_details(proxmox: Proxmox, site: Site, vmids: Collection[int], pool: Executor) -> Site:
    """Add what only new VMs need: the hosts' bridges, and who else holds these ids."""
    online = [name for name, host in site.hosts.items() if host.online]
    unlisted = [vmid for vmid in vmids if vmid not in site.guests]
    bridges = pool.map(lambda name: _bridges(proxmox, name), online)
    free = pool.map(proxmox.vmid_is_free, unlisted)
    hosts = site.hosts | {
        name: replace(site.hosts[name], bridges=found)
        for name, found in zip(online, bridges, strict=True)
    }
    hidden = frozenset(vmid for vmid, is_free in zip(unlisted, free, strict=True) if not is_free)
    return Site(hosts, site.guests, hidden)


def _bridges(proxmox: Proxmox, host: str) -> frozenset[str] | None:
    try:
        links = proxmox.get("nodes", host, "network", type="any_bridge")
    except (ProxmoxError, Unreachable):
        # A host in trouble must not block VMs on the others.
        return None
    return frozenset(link["iface"] for link in links)
