"""What Proxmox's SDN holds, applied or not, and which hosts have built a bridge."""

import contextlib
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor
from typing import Any

from cluster.clients.proxmox import Proxmox, ProxmoxError, Unreachable
from cluster.observe.proxmox import is_member
from cluster.plan.observed import Site
from cluster.plan.overlay import OverlayClaim, SdnObject, SiteSdn, describe_pending, find
from cluster.plan.overlay_mtu import ETHERNET_MTU
from cluster.plan.sdn_conflicts import peers_of
from cluster.spec.load import Spec
from cluster.spec.problems import Problem, Refused

SDN_API = ("cluster", "sdn")

_NOT_IMPLEMENTED = 501


def survey_sdn(proxmox: Proxmox, spec: Spec, site: Site, pool: Executor) -> SiteSdn | None:
    if (sdn := spec.config.proxmox.network.cluster.sdn) is None:
        return None
    objects = list_sdn(proxmox)
    try:
        addresses = host_addresses(proxmox)
    except ProxmoxError:
        # The check of the token's privileges says why.
        addresses = {}
    name, online = sdn.id_for(spec.config.name), [n for n, h in site.hosts.items() if h.online]
    # A host that does not answer now is asked again before an apply.
    with contextlib.suppress(ProxmoxError, Unreachable):
        objects += _pending_interfaces(proxmox, online)
    controller = find(objects, "controller", sdn.controller)
    peers = peers_of(controller) if controller else list(addresses.values())
    mtus = pool.map(lambda host: _underlay_mtu(proxmox, host, peers), online)
    checked = online if find(objects, "vnet", name) else []
    troubles = pool.map(lambda host: bridge_trouble(proxmox, host, name), checked)
    return SiteSdn(
        tuple(objects),
        addresses,
        {host: mtu for host, mtu in zip(online, mtus, strict=True) if mtu},
        {host: trouble for host, trouble in zip(checked, troubles, strict=True) if trouble},
    )


def list_sdn(proxmox: Proxmox) -> list[SdnObject]:
    objects = [
        each
        for kind in ("controller", "zone", "vnet")
        for each in _objects(kind, proxmox.get(*SDN_API, f"{kind}s", pending=1))
    ]
    for vnet in [each.name for each in objects if each.kind == "vnet" and each.state != "deleted"]:
        objects += _objects("subnet", proxmox.get(*SDN_API, "vnets", vnet, "subnets", pending=1))
    try:
        fabrics = proxmox.get(*SDN_API, "fabrics", "all", pending=1)
    except ProxmoxError as error:
        # PVE 8 has no fabrics.
        if error.status != _NOT_IMPLEMENTED:
            raise
        return objects
    objects += _objects("fabric", fabrics["fabrics"], "id")
    return [*objects, *_objects("fabric node", fabrics["nodes"], "node_id")]


def undisputed_sdn(proxmox: Proxmox, claim: OverlayClaim) -> list[SdnObject]:
    """List the SDN's objects, but raise Refused while someone else has pending changes."""
    objects = list_sdn(proxmox)
    hosts = proxmox.get("cluster", "resources", type="node")
    online = [host["node"] for host in hosts if is_member(host)]
    edited = [*objects, *_pending_interfaces(proxmox, online)]
    if pending := claim.others_pending(edited, resuming=True):
        raise Refused(Problem(*describe_pending(pending)))
    return objects


def check_removable(proxmox: Proxmox, claims: Iterable[OverlayClaim]) -> None:
    """Refuse a destroy before any VM is gone, if it would have to stop short of the overlay."""
    for claim in claims:
        if claim.own(list_sdn(proxmox)):
            undisputed_sdn(proxmox, claim)


def host_addresses(proxmox: Proxmox) -> dict[str, str]:
    status = proxmox.get("cluster", "status")
    return {
        each["name"]: each["ip"] for each in status if each["type"] == "node" and each.get("ip")
    }


def bridge_trouble(proxmox: Proxmox, host: str, name: str) -> str | None:
    """Return why the host lacks the VNet's bridge, or None if it has it.

    A host's list of bridges is no proof: it shows a VNet as soon as that is applied."""
    try:
        content = proxmox.get("nodes", host, "sdn", "zones", name, "content")
    except (ProxmoxError, Unreachable) as error:
        return str(error).rstrip(".")
    found: dict[str, str] = next((each for each in content if each["vnet"] == name), {})
    if found.get("status") == "available":
        return None
    return str(found.get("statusmsg") or "it does not know the VNet")


def _objects(kind: str, entries: Iterable[dict[str, Any]], id_key: str = "") -> Iterator[SdnObject]:
    for entry in entries:
        pending = entry.get("pending") or {}
        merged = {key: value for key, value in entry.items() if key != "pending"} | pending
        dropped = {key for key, value in pending.items() if value == "deleted"}
        settings = {key: str(merged[key]) for key in merged.keys() - dropped}
        name = str(merged.get(id_key or kind))
        yield SdnObject(kind, name, settings, entry.get("state"), frozenset(pending))


def _pending_interfaces(proxmox: Proxmox, hosts: Iterable[str]) -> list[SdnObject]:
    """List the hosts' pending network edits, which an SDN apply would bring into force too."""
    edited = filter(proxmox.has_pending_interfaces, hosts)
    return [SdnObject("network of host", host, {}, "changed") for host in edited]


def _underlay_mtu(proxmox: Proxmox, host: str, peers: list[str]) -> int | None:
    try:
        links = proxmox.get("nodes", host, "network")
    except (ProxmoxError, Unreachable):
        return None
    tunnel_ends = (link for link in links if link.get("address") in peers)
    return next((int(link.get("mtu") or ETHERNET_MTU) for link in tunnel_ends), None)
