"""/nodes/{node}/network: a host's ports, bridges and VNets."""

from cluster.sandbox.layout import BridgeLayout
from cluster.sandbox.proxmox.errors import BadParameters
from cluster.sandbox.proxmox.parameters import one_of, text
from cluster.sandbox.proxmox.routing import Answer, Call, Json, Routes

routes = Routes()

_TYPES = "bridge bond eth alias vlan OVSBridge OVSBond OVSPort OVSIntPort vnet"
_FILTERS = {
    8: one_of(f"{_TYPES} any_bridge any_local_bridge"),
    9: one_of(f"{_TYPES} fabric any_bridge any_local_bridge include_sdn"),
}
_ANY_BRIDGE = (None, "any_bridge", "any_local_bridge", "include_sdn")
_DEFAULT_MTU = 1500
_PENDING_DIFF = "--- /etc/network/interfaces\n+++ /etc/network/interfaces.new\n"


@routes.on("GET /nodes/{node}/network", optional={"type": text})
def list_interfaces(call: Call) -> Answer:
    datacenter, wanted = call.datacenter, call.params.get("type")
    try:
        _FILTERS[datacenter.major_version](wanted or "eth")
    except ValueError as complaint:
        raise BadParameters({"type": str(complaint)}) from None
    bridges = list(call.host.own_bridges.values())
    listed: list[Json] = []
    if wanted in (None, "eth", "include_sdn"):
        ports = sorted({port for bridge in bridges for port in bridge.ports})
        listed += [{"iface": port, "type": "eth", "active": 1} for port in ports]
    for entry in (_bridge(bridge) for bridge in bridges if _may_see(call, bridge.name)):
        if wanted in (*_ANY_BRIDGE, entry["type"]):
            has_address = entry["iface"] == bridges[0].name
            listed.append(entry | _address(call) if has_address else entry)
    # Without a filter, Proxmox lists no VNets.
    if wanted in ("any_bridge", "include_sdn") or (
        wanted == "vnet" and datacenter.major_version > 8
    ):
        listed += _vnets(call)
    return Answer(listed, {"changes": _PENDING_DIFF} if call.host.has_pending_interfaces else {})


def _address(call: Call) -> Json:
    address, prefix = call.host.address, call.datacenter.network.prefixlen
    return {
        "address": address,
        "netmask": str(prefix),
        "cidr": f"{address}/{prefix}",
        "gateway": call.datacenter.gateway,
    }


def _bridge(bridge: BridgeLayout) -> Json:
    """Only what `/etc/network/interfaces` spells out is there."""
    entry: Json = {"iface": bridge.name, "active": 1, "autostart": 1}
    if bridge.mtu != _DEFAULT_MTU:
        entry["mtu"] = str(bridge.mtu)
    ports = " ".join(bridge.ports)
    if bridge.ovs:
        return entry | {"type": "OVSBridge", "ovs_type": "OVSBridge", "ovs_ports": ports}
    entry |= {"type": "bridge", "bridge_ports": ports}
    if bridge.vlan_aware:
        entry |= {"bridge_vlan_aware": 1, "bridge_vids": bridge.vids}
    return entry


def _vnets(call: Call) -> list[Json]:
    """They are read from the applied configuration, so they show before their bridges exist."""
    return [
        {"iface": name, "type": "vnet", "active": "1", "vlanaware": int(vnet.get("vlanaware", 0))}
        for name, vnet in call.datacenter.sdn.vnets_on(call["node"]).items()
        if _may_see(call, name)
    ]


def _may_see(call: Call, bridge: str) -> bool:
    """A privilege on one of its VLANs is enough."""
    path = f"/sdn/zones/{call.datacenter.zone_of(bridge)}/{bridge}"
    vlans = [known for known, _ in call.datacenter.access.acl if known.startswith(f"{path}/")]
    return any(call.caller.has(where, "SDN.Audit", "SDN.Use") for where in (path, *vlans))
