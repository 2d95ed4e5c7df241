"""Rules for the external NIC's addresses."""

from collections.abc import Iterator
from ipaddress import IPv4Address, IPv4Network

from cluster.spec.config import CLUSTER_LINK, EXTERNAL_LINK, Config
from cluster.spec.external import External
from cluster.spec.members import Member
from cluster.spec.rules import Finding
from cluster.spec.source import KeyPath

_LINK_LOCAL = IPv4Network("169.254.0.0/16")
_TAKEN_ON_EVERY_NODE = {IPv4Address("169.254.116.108"): "Talos's own name server"}
_CIDR, _VIP, _POOL, _ANCHORS = (
    (*EXTERNAL_LINK, key) for key in ("cidr", "kubeapi_vip", "ingress_pool", "anchor_cidr")
)


def check_external(config: Config, members: tuple[Member, ...]) -> Iterator[Finding]:
    if external := config.proxmox.network.external:
        yield from _subnet(config, external)
        yield from _shared_addresses(config, external)
        yield from _anchors(config, external, members)


def _subnet(config: Config, external: External) -> Iterator[Finding]:
    cidr, pool = external.cidr, external.ingress_pool
    for key in ("cidr", "pod_cidr", "service_cidr"):
        if cidr.overlaps(other := getattr(config.network, key)):
            message = f"{cidr} overlaps `network.{key}`, {other}."
            yield Finding(_CIDR, message, "Keep the two apart.", (_CIDR, ("network", key)))
    addresses: list[tuple[KeyPath, IPv4Address | None]] = [
        ((*EXTERNAL_LINK, "gateway"), external.gateway),
        (_VIP, external.kubeapi_vip),
        *((_POOL, end) for end in ((pool.first, pool.last) if pool else ())),
    ]
    # A /31 has neither a network nor a broadcast address.
    unusable = (cidr.network_address, cidr.broadcast_address) if cidr.num_addresses > 2 else ()
    for path, address in addresses:
        if address and (address not in cidr or address in unusable):
            message = f"{address} is not a host address of {cidr}."
            yield Finding(path, message, "Keep it inside the external `cidr`.", (path, _CIDR))


def _shared_addresses(config: Config, external: External) -> Iterator[Finding]:
    vip, pool, gateway = external.kubeapi_vip, external.ingress_pool, external.gateway
    if vip and config.proxmox.network.cluster.kubeapi_vip:
        reads = (_VIP, (*CLUSTER_LINK, "kubeapi_vip"))
        yield Finding(_VIP, "is also set under `cluster`.", "Keep one of the two.", reads)
    if vip == gateway:
        yield Finding(_VIP, f"{vip} is the gateway.", "Pick a free address.")
    elif vip and pool and vip in pool:
        yield Finding(_VIP, f"{vip} is inside `ingress_pool`, {pool}.", "Pick one outside it.")
    if pool and gateway in pool:
        yield Finding(_POOL, f"includes the gateway, {gateway}.", "Pick a range without it.")


def _anchors(config: Config, external: External, members: tuple[Member, ...]) -> Iterator[Finding]:
    if not external.anchor_cidr.subnet_of(_LINK_LOCAL):
        message = f"{external.anchor_cidr} is not inside {_LINK_LOCAL}."
        yield Finding(_ANCHORS, message, "Use a range like `169.254.32.0/20`.")
        return
    holders = dict(_TAKEN_ON_EVERY_NODE)
    for name in sorted({member.name for member in members}):
        anchor = external.anchor(config.name, name)
        if (holder := holders.setdefault(anchor, name)) != name:
            yield Finding(
                _ANCHORS,
                f"the anchor address of {name}, {anchor}, collides with {holder}.",
                "Use a range of another size, /20 or larger; or rename a node that is not built.",
                (_ANCHORS, ("name",)),
            )
