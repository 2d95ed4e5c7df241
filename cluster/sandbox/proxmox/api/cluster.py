"""/version, /cluster and /pools: what any host answers for the whole cluster."""

import itertools
from collections.abc import Iterator

from cluster.sandbox.proxmox.api import summaries
from cluster.sandbox.proxmox.errors import BadParameters, ProxmoxError
from cluster.sandbox.proxmox.parameters import one_of, text, vmid
from cluster.sandbox.proxmox.routing import Call, Json, Routes

routes = Routes()


@routes.on("GET /version")
@routes.on("GET /nodes/{node}/version")
def version(call: Call) -> Json:
    numbers = [*call.datacenter.version.split("."), "0", "0"]
    return {"release": ".".join(numbers[:2]), "version": ".".join(numbers[:3]), "repoid": "0" * 16}


@routes.on("GET /cluster/resources", optional={"type": one_of("vm storage node sdn")})
def resources(call: Call) -> list[Json]:
    hosts = (summaries.host_summary(call, host) for host in call.datacenter.hosts.values())
    kinds = {"vm": _vms(call), "node": hosts, "storage": _storages(call)}
    return [
        entry
        for kind, entries in kinds.items()
        if call.params.get("type", kind) == kind
        for entry in entries
    ]


@routes.on("GET /cluster/status")
def status(call: Call) -> list[Json]:
    call.caller.need("/", "Sys.Audit")
    hosts = list(call.datacenter.hosts.values())
    members: list[Json] = [
        {
            "id": f"node/{host.name}",
            "type": "node",
            "name": host.name,
            "nodeid": number,
            "online": int(host.is_on),
            "local": int(host is call.datacenter.answering),
            "level": "",
            "ip": host.address,
        }
        for number, host in enumerate(hosts, start=1)
    ]
    if len(hosts) == 1:
        return [members[0] | {"nodeid": 0}]
    cluster: Json = {
        "id": "cluster",
        "type": "cluster",
        "name": "sandbox",
        "nodes": len(hosts),
        "quorate": int(call.datacenter.is_quorate),
        "version": len(hosts),
    }
    return [cluster, *members]


@routes.on("GET /cluster/nextid", optional={"vmid": vmid})
def next_id(call: Call) -> str:
    taken = call.datacenter.vms
    if "vmid" not in call.params:
        return str(next(free for free in itertools.count(100) if free not in taken))
    if int(call["vmid"]) in taken:
        raise BadParameters({"vmid": f"VM {call['vmid']} already exists"})
    return call["vmid"]


@routes.on("GET /cluster/config/nodes")
def corosync_members(call: Call) -> list[Json]:
    call.caller.need("/", "Sys.Audit")
    hosts = call.datacenter.hosts.values()
    members: list[Json] = [
        {
            "node": host.name,
            "name": host.name,
            "nodeid": str(number),
            "quorum_votes": str(host.layout.votes),
            "ring0_addr": host.address,
        }
        for number, host in enumerate(hosts, start=1)
    ]
    # A lone host runs no corosync.
    return members if len(members) > 1 else []


@routes.on("GET /cluster/config/qdevice")
def qdevice(call: Call) -> Json:
    call.caller.need("/", "Sys.Audit")
    if not call.datacenter.layout.has_qdevice:
        return {}
    return {
        "Algorithm": "LMS" if len(call.datacenter.hosts) % 2 else "Fifty-Fifty split",
        "Model": "Net",
        "QNetd host": "192.0.2.250:5403",
        "State": "Connected",
        "Tie-breaker": "Node with lowest node ID",
    }


@routes.on("GET /pools", optional={"poolid": text, "type": one_of("qemu lxc storage")})
def pools(call: Call) -> list[Json]:
    if "poolid" in call.params:
        raise ProxmoxError(f"pool '{call['poolid']}' does not exist")
    return []


def _vms(call: Call) -> Iterator[Json]:
    for number, vm in sorted(call.datacenter.vms.items()):
        if not call.caller.has(f"/vms/{number}", "VM.Audit"):
            continue
        entry: Json = {"id": f"qemu/{number}", "type": "qemu", "node": vm.host}
        if resource := call.datacenter.ha.resources.get(number):
            entry["hastate"] = resource.state
        host = call.datacenter.hosts[vm.host]
        if host.has_statistics:
            template = int(vm.config.get("template", 0))
            entry |= summaries.vm_summary(vm) | {"maxcpu": vm.cores, "template": template}
            is_stale = not host.is_on and number in host.last_running
            yield entry | {"status": "running"} if is_stale else entry
        else:
            # The name and the sizes come from the host's statistics, and go with them.
            yield entry | summaries.vm_labels(vm) | {"status": "unknown"}


def _storages(call: Call) -> Iterator[Json]:
    for host in call.datacenter.hosts.values():
        for name, storage in host.storages.items():
            if not call.caller.has(f"/storage/{name}", "Datastore.Audit"):
                continue
            usage = {"disk": storage.used_bytes, "maxdisk": storage.capacity_bytes}
            status = "available" if host.has_statistics else "unknown"
            yield {
                "id": f"storage/{host.name}/{name}",
                "type": "storage",
                "node": host.name,
                "plugintype": storage.layout.type,
                **summaries.storage_summary(storage.layout),
                **(usage if host.has_statistics else {}),
                "status": status,
            }
