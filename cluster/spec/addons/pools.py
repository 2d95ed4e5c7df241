"""Who announces which load-balancer addresses, and the rules for that."""

from collections.abc import Iterator
from ipaddress import IPv4Address

from cluster.spec.addons.network import Announcer
from cluster.spec.addons.ranges import Span, without
from cluster.spec.freeform import at
from cluster.spec.load import Spec
from cluster.spec.rules import Finding

_ONE_ANNOUNCER = "Two announcers would both answer for each Service's address. Keep one of them."


def announcers(spec: Spec) -> dict[str, Announcer]:
    addons = spec.config.addons
    every: dict[str, Announcer] = {**addons.cnis, "metallb": addons.metallb}
    return {name: each for name, each in every.items() if each.enabled}


def free_addresses(spec: Spec, announcer: Announcer) -> list[Span]:
    """Its pool, less every address that the config gives to something else."""
    config, network = spec.config, spec.config.network
    taken = [
        *(network.cidr.network_address, network.cidr.broadcast_address, network.router),
        *(config.proxmox.network.kubeapi_vip, *network.dns),
        _address_or_none(network.endpoint or ""),
        *(member.settings.ip for member in spec.members),
        *(
            p.address
            for cni in config.addons.cnis.values()
            if cni.bgp
            for p in cni.bgp.peers.values()
        ),
    ]
    return without(announcer.pool, filter(None, taken))


def check_pools(spec: Spec) -> Iterator[Finding]:
    for name, announcer in announcers(spec).items():
        yield from _addresses(spec, name, announcer)
    yield from _bgp(spec)
    yield from _metallb(spec)


def _addresses(spec: Spec, name: str, announcer: Announcer) -> Iterator[Finding]:
    network, path = spec.config.network, ("addons", name, "pool")
    nodes = Span.of(network.cidr)
    by_arp = name == "metallb" or (name == "cilium" and not spec.config.addons.cilium.bgp)
    ingress = spec.config.proxmox.network.ingress_pool
    if ingress and announcer.pool and by_arp and name == "cilium":
        message = "cannot be announced by ARP: with `ingress_pool`, kube-proxy stays."
        yield Finding(path, message, "Give the pool to `metallb`, or add `bgp`.")
    for span in announcer.pool:
        if ingress and span.overlaps(ingress):
            yield Finding(
                path, f"{span} overlaps `ingress_pool`, which is MetalLB's.", _ONE_ANNOUNCER
            )
        for key in ("pod_cidr", "service_cidr"):
            if span.overlaps(Span.of(getattr(network, key))):
                yield Finding(path, f"{span} overlaps `network.{key}`.", "Pick other addresses.")
        if by_arp and not (span.first in nodes and span.last in nodes):
            yield Finding(
                path,
                f"{span} is not in `network.cidr`, so no one there will ask for it by ARP.",
                "Pick addresses in it, unless the nodes have a NIC on that network.",
                warning=True,
            )
    if announcer.pool and not free_addresses(spec, announcer):
        yield Finding(path, "holds only addresses that are taken.", "Widen it.")


def _bgp(spec: Spec) -> Iterator[Finding]:
    addons = spec.config.addons
    nodes = {member.settings.ip: member.name for member in spec.members}
    for name, cni in addons.cnis.items():
        peers = ("addons", name, "bgp", "peers")
        if cni.bgp and not cni.bgp.peers and name == "cilium":
            yield Finding(peers, "is empty.", "Name a router, or remove `bgp`.")
        seen = dict(nodes)
        for router, peer in cni.bgp.peers.items() if cni.bgp else ():
            if seen.setdefault(peer.address, router) != router:
                message = f"{peer.address} belongs to {seen[peer.address]}."
                yield Finding((*peers, router, "address"), message, "Give the router's address.")
    calico = addons.calico
    if not (calico.bgp and calico.bgp.peers):
        needs = {"pool": calico.pool, "mesh": not calico.mesh}
        for key in (key for key, is_set in needs.items() if is_set):
            yield Finding(
                ("addons", "calico", key),
                "needs a router that learns the routes by BGP.",
                "Add `bgp` with a peer, or remove this.",
                (("addons", "calico"),),
            )


def _metallb(spec: Spec) -> Iterator[Finding]:
    addons = spec.config.addons
    if not addons.metallb.enabled:
        return
    if not (addons.metallb.pool or spec.config.proxmox.network.ingress_pool):
        remedy = "Give it a `pool`, or set `proxmox.network.external.ingress_pool`."
        yield Finding(("addons", "metallb"), "has no addresses to announce.", remedy)
    for name, cni in addons.cnis.items():
        if cni.enabled and cni.pool:
            yield Finding(("addons", name, "pool"), "stands beside MetalLB.", _ONE_ANNOUNCER)
    if at(addons.cilium.values, "l2announcements.enabled"):
        path = ("addons", "cilium", "values", "l2announcements", "enabled")
        yield Finding(path, "stands beside MetalLB.", _ONE_ANNOUNCER)


def _address_or_none(text: str) -> IPv4Address | None:
    try:
        return IPv4Address(text)
    except ValueError:
        return None
