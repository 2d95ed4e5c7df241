"""What Proxmox checks before it stores or deletes an SDN object."""

import random
from ipaddress import ip_address, ip_network

from cluster.sandbox.proxmox.errors import BadParameters, ProxmoxError
from cluster.sandbox.proxmox.sdn import Sdn, Section

_REQUIRED = {
    ("controller", "evpn"): ("asn", "peers"),
    ("zone", "evpn"): ("controller", "vrf-vxlan"),
    ("vnet", "vnet"): ("zone",),
}


def check_section(sdn: Sdn, kind: str, name: str, section: Section) -> None:
    for key in _REQUIRED.get((kind, section["type"]), ()):
        if key not in section:
            raise ProxmoxError(f"missing value for required option '{key}'")
    others = {other: each for other, each in sdn.edited[kind].items() if other != name}
    if kind == "vnet":
        _check_vnet(sdn, section, others)
    elif kind == "subnet":
        cidr = cidr_of(name)
        if "gateway" in section and ip_address(section["gateway"]) not in ip_network(cidr):
            raise BadParameters({"gateway": f"{section['gateway']} is not in subnet {cidr}"})
    elif section["type"] == "evpn" and kind == "zone":
        _check_zone(sdn, section, others)
    elif section["type"] == "evpn" and any(each["type"] == "evpn" for each in others.values()):
        raise ProxmoxError("only 1 global evpn controller can be defined")


def check_unused(sdn: Sdn, kind: str, name: str) -> None:
    """A VM that is attached to a VNet does not count."""
    user_kind = {"controller": "zone", "zone": "vnet", "vnet": "subnet"}.get(kind, "")
    for user, section in sdn.edited.get(user_kind, {}).items():
        if section.get(kind) == name and kind == "vnet":
            raise BadParameters({"vnet": "Can't delete vnet if subnets exists"})
        if section.get(kind) == name:
            raise ProxmoxError(f"{kind} {name} is used by {user_kind} {user}")


def cidr_of(subnet_id: str) -> str:
    return "/".join(subnet_id.split("-")[1:])


def _check_zone(sdn: Sdn, zone: Section, others: dict[str, Section]) -> None:
    controller = sdn.edited["controller"].get(zone["controller"])
    if controller is None:
        raise ProxmoxError(f"controller {zone['controller']} don't exist")
    if controller["type"] != "evpn":
        raise ProxmoxError(f"{zone['controller']} is not a evpn controller type")
    for name, other in others.items():
        if other.get("vrf-vxlan") == zone["vrf-vxlan"]:
            raise ProxmoxError(f"vrf-vxlan {zone['vrf-vxlan']} is already declared in {name}")
    zone.setdefault("mac", "BC:24:11:" + random.randbytes(3).hex(":").upper())


def _check_vnet(sdn: Sdn, vnet: Section, others: dict[str, Section]) -> None:
    """A tag that is a zone's VRF id passes here, and breaks only the hosts' reload."""

    def is_tunnelled(section: Section) -> bool:
        return sdn.section("zone", section["zone"])["type"] in ("evpn", "vxlan")

    if not is_tunnelled(vnet):
        return
    if "tag" not in vnet:
        raise BadParameters({"tag": "missing vxlan tag"})
    for name, other in others.items():
        if is_tunnelled(other) and other["tag"] == vnet["tag"]:
            clash = f"vxlan tag {vnet['tag']} already exist in vnet {name} in zone {other['zone']}"
            raise BadParameters({"tag": clash})
