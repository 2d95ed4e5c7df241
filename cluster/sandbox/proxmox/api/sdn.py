"""/cluster/sdn: the VNets that the site has, and zones that are drafted but never applied."""

from cluster.sandbox.proxmox.datacenter import VNET_ZONE
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import Type, boolean, matching, one_of, split_list, text
from cluster.sandbox.proxmox.routing import Call, Json, Routes

routes = Routes()

_VIEWS: dict[str, Type] = {"pending": boolean, "running": boolean}
_NUMBERS = split_list("advertise-subnets disable-arp-nd-suppression mtu tag vrf-vxlan")
_ZONE_SETTINGS = split_list(
    "bridge controller dhcp dns dnszone exitnodes exitnodes-local-routing exitnodes-primary "
    "ipam mac nodes peers reversedns rt-import vlan-protocol"
)


@routes.on("GET /cluster/sdn/vnets", optional=_VIEWS)
def list_vnets(call: Call) -> list[Json]:
    return [
        {"vnet": vnet.name, "zone": VNET_ZONE, "type": "vnet"}
        for vnet in call.datacenter.vnets
        if call.caller.has(f"/sdn/zones/{VNET_ZONE}/{vnet.name}", "SDN.Audit", "SDN.Allocate")
    ]


@routes.on("GET /cluster/sdn/zones", optional=_VIEWS | {"type": text})
def list_zones(call: Call) -> list[Json]:
    return [
        zone
        for name, zone in _zones(call).items()
        if call.params.get("type", zone["type"]) == zone["type"]
        if call.caller.has(f"/sdn/zones/{name}", "SDN.Audit", "SDN.Allocate")
    ]


@routes.on("GET /cluster/sdn/zones/{zone}", optional=_VIEWS)
def read_zone(call: Call) -> Json:
    call.caller.need(f"/sdn/zones/{call['zone']}", "SDN.Allocate")
    if call["zone"] not in _zones(call):
        raise ProxmoxError(f"sdn '{call['zone']}' does not exist")
    return _zones(call)[call["zone"]]


@routes.on(
    "POST /cluster/sdn/zones",
    {
        "zone": matching(r"[a-zA-Z][a-zA-Z0-9]{1,7}", "invalid format - invalid zone ID"),
        "type": one_of("evpn qinq simple vlan vxlan"),
    },
    dict.fromkeys(_NUMBERS, matching(r"\d+")) | dict.fromkeys(_ZONE_SETTINGS, text),
)
def create_zone(call: Call) -> None:
    call.caller.need("/sdn/zones", "SDN.Allocate")
    if call["zone"] in _zones(call):
        raise ProxmoxError(
            f"create sdn zone object failed: sdn zone object ID '{call['zone']}' already defined"
        )
    call.datacenter.pending_zones[call["zone"]] = call.params


def _zones(call: Call) -> dict[str, Json]:
    zones: dict[str, Json] = {}
    if call.datacenter.layout.vnets:
        zones[VNET_ZONE] = {"zone": VNET_ZONE, "type": "simple"}
    for name, draft in ({} if call.flag("running") else call.datacenter.pending_zones).items():
        settings: Json = {
            key: int(value) if key in _NUMBERS else value
            for key, value in draft.items()
            if key not in ("zone", "type")
        }
        shown: Json = {"state": "new", "pending": settings} if call.flag("pending") else settings
        zones[name] = {"zone": name, "type": draft["type"], **shown}
    return zones
