"""/cluster/mapping: names for the hosts' PCI devices."""

from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import text
from cluster.sandbox.proxmox.routing import Call, Json, Routes

routes = Routes()

_READERS = ("Mapping.Use", "Mapping.Modify", "Mapping.Audit")
_VENDOR_AND_DEVICE = "10de:2204"


@routes.on("GET /cluster/mapping/pci", optional={"check-node": text})
def list_mappings(call: Call) -> list[Json]:
    host = call.params.get("check-node")
    if host:
        call.datacenter.reach(host)
    listed = []
    for name, devices in call.datacenter.layout.pci_mappings.items():
        if call.caller.has(f"/mapping/pci/{name}", *_READERS):
            entry = _mapping(call, name) | {"id": name}
            if host:
                missing = {"severity": "warning", "message": f"No mapping for node {host}."}
                entry["checks"] = [] if devices.get(host) else [missing]
            listed.append(entry)
    return listed


@routes.on("GET /cluster/mapping/pci/{id}")
def read_mapping(call: Call) -> Json:
    call.caller.need(f"/mapping/pci/{call['id']}", *_READERS)
    if call["id"] not in call.datacenter.layout.pci_mappings:
        raise ProxmoxError(f"mapping '{call['id']}' not found")
    return _mapping(call, call["id"])


def _mapping(call: Call, name: str) -> Json:
    entries = [
        f"id={_VENDOR_AND_DEVICE},iommugroup={group},node={host},path={address}"
        for host, addresses in call.datacenter.layout.pci_mappings[name].items()
        for group, address in enumerate(addresses, start=1)
    ]
    return {"type": "pci", "map": entries}
