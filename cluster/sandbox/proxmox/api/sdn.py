"""/cluster/sdn: controllers, zones, VNets and subnets, which do nothing until they are applied."""

from functools import partial

from cluster.sandbox.proxmox import sdn_rules
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import (
    Type,
    boolean,
    integer,
    matching,
    one_of,
    split_list,
    text,
)
from cluster.sandbox.proxmox.routing import Call, Json, Routes
from cluster.sandbox.proxmox.sdn import KINDS, Section

routes = Routes()

_VIEWS: dict[str, Type] = {"pending": boolean, "running": boolean}
_SHORT_ID = matching(r"[a-zA-Z][a-zA-Z0-9]{1,7}", "invalid format - invalid ID")
_VNI = integer(1, 16777215)
_READERS = ("SDN.Audit", "SDN.Allocate")
_ZONE_FLAGS = ("advertise-subnets", "disable-arp-nd-suppression", "exitnodes-local-routing")
_NUMBERS = (*_ZONE_FLAGS, "asn", "mtu", "snat", "tag", "vlanaware", "vrf-vxlan")


def _hosts(value: str) -> str:
    return ",".join(sorted(set(split_list(value))))


_IDENTITY: dict[str, dict[str, Type]] = {
    "controller": {
        "controller": matching(r"[a-zA-Z][\w-]{0,62}[a-zA-Z0-9]"),
        "type": one_of("bgp evpn isis"),
    },
    "zone": {"zone": _SHORT_ID, "type": one_of("evpn qinq simple vlan vxlan")},
    "vnet": {"vnet": _SHORT_ID},
    "subnet": {"subnet": matching(r"[\da-f.:]+/\d+"), "type": one_of("subnet")},
}
_SETTINGS: dict[str, dict[str, Type]] = {
    "controller": {"asn": integer(0, 2**32 - 1), "node": text, "peers": text},
    "zone": {
        **dict.fromkeys(_ZONE_FLAGS, boolean),
        **dict.fromkeys(["bridge", "controller", "exitnodes-primary", "ipam", "peers"], text),
        "exitnodes": _hosts,
        "mac": matching(r"(?i)[\da-f][02468ace](:[\da-f]{2}){5}"),
        "mtu": integer(),
        "nodes": _hosts,
        "vrf-vxlan": _VNI,
    },
    "vnet": {
        "alias": matching(r"[()-_.\w\s]{0,256}"),
        "tag": _VNI,
        "vlanaware": boolean,
        "zone": text,
    },
    "subnet": {"gateway": text, "snat": boolean},
}


@routes.on("PUT /cluster/sdn")
def apply(call: Call) -> str:
    """Everyone's changes. The task only sets the hosts' reloads off."""
    datacenter = call.datacenter
    call.caller.need("/sdn", "SDN.Allocate")
    datacenter.check_quorum()
    datacenter.sdn.commit()
    hosts = [host for host in datacenter.hosts.values() if host.is_on]

    def reload_all() -> None:
        for host in hosts:
            datacenter.tasks.later(15.0, partial(datacenter.reload_network, host))

    return datacenter.tasks.start(hosts[0].name, "reloadnetworkall", "", call.caller.id, reload_all)


@routes.on("GET /nodes/{node}/sdn/zones/{zone}/content")
def zone_content(call: Call) -> list[Json]:
    """Unlike the list of a host's interfaces, this tells whether a bridge is really there."""
    call.caller.need(f"/sdn/zones/{call['zone']}", "SDN.Audit")
    sdn, status = call.datacenter.sdn, {"status": "available"}
    if call.host.sdn_version < sdn.version:
        too_old = "local sdn network configuration is too old, please reload"
        status = {"status": "pending", "statusmsg": too_old}
    vnets = sdn.vnets_on(call["node"]).items()
    return [{"vnet": name, **status} for name, vnet in vnets if vnet["zone"] == call["zone"]]


@routes.on("GET /cluster/sdn/fabrics/all", optional=_VIEWS, since=9)
def list_fabrics(_call: Call) -> Json:
    return {"fabrics": [], "nodes": []}


def _list(kind: str, call: Call) -> list[Json]:
    entries = _entries(kind, call)
    if kind == "subnet":
        call.caller.need(_acl_path(call, kind, "", {}), *_READERS)
        return [entry for entry in entries.values() if entry["vnet"] == call["vnet"]]
    sdn = call.datacenter.sdn
    sections = sdn.applied[kind] | sdn.edited[kind]
    return [
        entry
        for name, entry in entries.items()
        if call.params.get("type", entry["type"]) == entry["type"]
        if call.caller.has(_acl_path(call, kind, name, sections[name]), *_READERS)
    ]


def _read(kind: str, call: Call) -> Json:
    _existing(kind, call)
    return _entries(kind, call).get(call[kind], {})


def _create(kind: str, call: Call) -> None:
    sdn, name = call.datacenter.sdn, call[kind]
    section = {"type": kind} | {key: value for key, value in call.params.items() if key != kind}
    path = _acl_path(call, kind, name, section)
    call.caller.need(path if kind == "subnet" else path.rpartition("/")[0], "SDN.Allocate")
    if kind == "subnet":
        name = f"{sdn.section('vnet', call['vnet'])['zone']}-{name.replace('/', '-')}"
    if name in sdn.edited[kind]:
        raise ProxmoxError(
            f"create sdn {kind} object failed: sdn {kind} object ID '{name}' already defined"
        )
    _store(kind, call, name, section)


def _update(kind: str, call: Call) -> None:
    section = _existing(kind, call) | {k: v for k, v in call.params.items() if k in _SETTINGS[kind]}
    dropped = split_list(call.params.get("delete", ""))
    _store(kind, call, call[kind], {k: v for k, v in section.items() if k not in dropped})


def _delete(kind: str, call: Call) -> None:
    _existing(kind, call)
    call.datacenter.check_quorum()
    sdn_rules.check_unused(call.datacenter.sdn, kind, call[kind])
    del call.datacenter.sdn.edited[kind][call[kind]]


def _store(kind: str, call: Call, name: str, section: Section) -> None:
    call.datacenter.check_quorum()
    sdn_rules.check_section(call.datacenter.sdn, kind, name, section)
    call.datacenter.sdn.edited[kind][name] = section


def _existing(kind: str, call: Call) -> Section:
    section = call.datacenter.sdn.section(kind, call[kind])
    call.caller.need(_acl_path(call, kind, call[kind], section), "SDN.Allocate")
    return section


def _acl_path(call: Call, kind: str, name: str, section: Section) -> str:
    if kind == "subnet":
        return _acl_path(
            call, "vnet", call["vnet"], call.datacenter.sdn.section("vnet", call["vnet"])
        )
    return f"/sdn/zones/{section.get('zone')}/{name}" if kind == "vnet" else f"/sdn/{kind}s/{name}"


def _entries(kind: str, call: Call) -> dict[str, Json]:
    sdn = call.datacenter.sdn
    sections = sdn.applied[kind] if call.flag("running") else sdn.edited[kind]
    entries: dict[str, Json] = {}
    for name in sorted(sdn.applied[kind] | sections if call.flag("pending") else sections):
        if call.flag("pending"):
            standing, state, pending = sdn.differences(kind, name)
            changes: Json = {"state": state, "pending": _shown(pending)} if state else {}
        else:
            standing, changes = sections[name], {}
        entries[name] = _shown(standing) | changes | {kind: name}
        if kind == "subnet":
            entries[name] |= {"cidr": sdn_rules.cidr_of(name), "zone": name.partition("-")[0]}
    return entries


def _shown(section: Section) -> Json:
    return {k: int(v) if k in _NUMBERS and v.isdigit() else v for k, v in section.items()}


def _declare(kind: str) -> None:
    every = "/cluster/sdn/vnets/{vnet}/subnets" if kind == "subnet" else f"/cluster/sdn/{kind}s"
    one = f"{every}/{{{kind}}}"
    routes.on(f"GET {every}", optional=_VIEWS | {"type": text})(partial(_list, kind))
    routes.on(f"POST {every}", _IDENTITY[kind], _SETTINGS[kind])(partial(_create, kind))
    routes.on(f"GET {one}", optional=_VIEWS)(partial(_read, kind))
    routes.on(f"PUT {one}", optional=_SETTINGS[kind] | {"delete": text})(partial(_update, kind))
    routes.on(f"DELETE {one}")(partial(_delete, kind))


for _kind in KINDS:
    _declare(_kind)
