"""/nodes/{node}/qemu/{vmid}: a VM's power state and its guest agent."""

from functools import partial
from ipaddress import IPv4Interface

from cluster.sandbox.proxmox import power
from cluster.sandbox.proxmox.access import ROOT
from cluster.sandbox.proxmox.api import summaries
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import Type, boolean, integer
from cluster.sandbox.proxmox.routing import VM_PATH, Call, Json, Routes

routes = Routes()

_RESTART_SECONDS = 0.1
_POWER: dict[str, Type] = {"timeout": integer(), "skiplock": boolean}
_POWER_OFF = _POWER | {"keepActive": boolean}


@routes.on("GET /nodes/{node}/qemu", optional={"full": boolean})
def list_vms(call: Call) -> list[Json]:
    return [
        summaries.vm_summary(vm) | {"cpus": vm.cores}
        for vm in call.datacenter.vms_on(call.host)
        if call.caller.has(f"/vms/{vm.vmid}", "VM.Audit")
    ]


@routes.on(f"GET {VM_PATH}/status/current")
def status(call: Call) -> Json:
    call.need_on_vm("VM.Audit")
    vm = call.vm
    summary = summaries.vm_summary(vm)
    summary |= {"cpus": vm.cores, "qmpstatus": summary["status"], "ha": {"managed": 0}}
    summary["diskwrite"] = call.datacenter.guests.bytes_written(vm.vmid) if vm.is_running else 0
    if call.datacenter.ha.manages(vm.vmid):
        summary["ha"] = {"managed": 1, "state": call.datacenter.ha.resources[vm.vmid].state}
    return summary | {"agent": 1} if vm.has_agent else summary


@routes.on(f"POST {VM_PATH}/status/start", optional=_POWER)
def start(call: Call) -> str:
    _need_power(call)
    return _ask_ha(call, "hastart", "started") or call.task(
        "qmstart", lambda: power.start(call.datacenter, call.vm)
    )


@routes.on(f"POST {VM_PATH}/status/stop", optional=_POWER_OFF | {"overrule-shutdown": boolean})
def stop(call: Call) -> str:
    _need_power(call)
    return _ask_ha(call, "hastop", "stopped") or call.task("qmstop", lambda: _stop(call))


@routes.on(f"POST {VM_PATH}/status/shutdown", optional=_POWER_OFF | {"forceStop": boolean})
def shutdown(call: Call) -> str:
    _need_power(call)
    return _ask_ha(call, "hastop", "stopped") or call.task("qmshutdown", lambda: _shut_down(call))


@routes.on(f"POST {VM_PATH}/status/reboot", optional={"timeout": integer()})
def reboot(call: Call) -> str:
    _need_power(call)
    if not call.vm.is_running:
        raise ProxmoxError(f"VM {call['vmid']} not running")

    def restart() -> None:
        _shut_down(call)
        # The start is a task of Proxmox's own, so this one ends well even if that one fails.
        datacenter, vm = call.datacenter, call.vm
        start = partial(power.start, datacenter, vm)
        datacenter.tasks.start(vm.host, "qmstart", call["vmid"], ROOT, start, _RESTART_SECONDS)

    return call.task("qmreboot", restart)


@routes.on(f"POST {VM_PATH}/agent/ping")
def ping_agent(call: Call) -> Json:
    _ask_agent(call)
    return {"result": {}}


@routes.on(f"GET {VM_PATH}/agent/network-get-interfaces")
def agent_interfaces(call: Call) -> Json:
    loopback = _interface("lo", "00:00:00:00:00:00", [IPv4Interface("127.0.0.1/8")])
    nics = enumerate(_ask_agent(call).items())
    return {"result": [loopback, *(_interface(f"eth{n}", mac, ips) for n, (mac, ips) in nics)]}


def _need_power(call: Call) -> None:
    call.need_on_vm("VM.PowerMgmt")
    call.refuse_root_only("skiplock", "keepActive")


def _ask_ha(call: Call, task_type: str, state: str) -> str | None:
    """For a VM under HA the task only passes the wish on, and ends before anything happens."""
    ha, vmid = call.datacenter.ha, int(call["vmid"])
    if not ha.manages(vmid):
        return None

    def ask() -> None:
        call.datacenter.check_quorum()
        if vmid not in ha.resources or ha.resources[vmid].trouble == "error":
            raise ProxmoxError(f"command 'ha-manager set vm:{vmid}' failed: exit code 255")
        ha.request(vmid, state)

    return call.task(task_type, ask)


def _stop(call: Call) -> None:
    call.vm.check_unlocked()
    power.stop(call.datacenter, call.vm)


def _shut_down(call: Call) -> None:
    vm = call.vm
    heard = call.flag("forceStop") or call.datacenter.guests.obeys_shutdown(vm.vmid)
    if vm.is_running and not heard:
        # No operating system is there to hear the request.
        raise ProxmoxError("VM quit/powerdown failed - got timeout")
    _stop(call)


def _ask_agent(call: Call) -> dict[str, list[IPv4Interface]]:
    if call.datacenter.major_version < 9:
        call.need_on_vm("VM.Monitor")
    else:
        call.need_on_vm("VM.GuestAgent.Audit", "VM.GuestAgent.Unrestricted")
    vm = call.vm
    if not vm.has_agent:
        raise ProxmoxError("No QEMU guest agent configured")
    if not vm.is_running:
        raise ProxmoxError(f"VM {vm.vmid} is not running")
    addresses = call.datacenter.guests.agent_addresses(vm.vmid)
    if addresses is None:
        raise ProxmoxError("QEMU guest agent is not running")
    return addresses


def _interface(name: str, mac: str, addresses: list[IPv4Interface]) -> Json:
    return {
        "name": name,
        "hardware-address": mac.lower(),
        "ip-addresses": [
            {"ip-address": str(a.ip), "ip-address-type": "ipv4", "prefix": a.network.prefixlen}
            for a in addresses
        ],
    }
