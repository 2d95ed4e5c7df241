"""How hosts, VMs and storages appear in the API's lists."""

import time

from cluster.sandbox.layout import StorageLayout
from cluster.sandbox.proxmox.datacenter import Host
from cluster.sandbox.proxmox.parameters import GIB, MIB
from cluster.sandbox.proxmox.routing import Call, Json
from cluster.sandbox.proxmox.vm import Vm

_HOST_OWN_MEMORY = 2 * GIB
_HOST_ROOT_DISK = 96 * GIB


def memory_used(call: Call, host: Host) -> int:
    guests = sum(vm.memory_mib for vm in call.datacenter.vms_on(host) if vm.is_running)
    return min(_HOST_OWN_MEMORY + guests * MIB, host.layout.memory_mib * MIB)


def host_summary(call: Call, host: Host) -> Json:
    summary: Json = {"id": f"node/{host.name}", "node": host.name, "type": "node"}
    if not host.is_on:
        return summary | {"status": "offline"}
    if not host.has_statistics:
        return summary | {"status": "unknown"}
    summary |= {"status": "online", "level": ""}
    if not call.caller.has(f"/nodes/{host.name}", "Sys.Audit"):
        return summary
    return summary | {
        "cpu": 0,
        "maxcpu": host.layout.cores,
        "mem": memory_used(call, host),
        "maxmem": host.layout.memory_mib * MIB,
        "disk": 0,
        "maxdisk": _HOST_ROOT_DISK,
        "uptime": int(time.time() - host.started_at),
    }


def vm_labels(vm: Vm) -> Json:
    """What the cluster knows from a VM's file, without asking its host."""
    return {"vmid": vm.vmid} | {key: vm.config[key] for key in ("lock", "tags") if key in vm.config}


def vm_summary(vm: Vm) -> Json:
    return vm_labels(vm) | {
        "name": vm.name,
        "status": "running" if vm.is_running else "stopped",
        "cpu": 0,
        "mem": vm.memory_mib * MIB if vm.is_running else 0,
        "maxmem": vm.memory_mib * MIB,
        "disk": 0,
        "maxdisk": vm.boot_disk_bytes,
        "uptime": int(time.time() - vm.started_at) if vm.started_at else 0,
    }


def storage_summary(layout: StorageLayout) -> Json:
    content = ",".join(sorted(layout.content))
    return {"storage": layout.name, "content": content, "shared": int(layout.shared)}
