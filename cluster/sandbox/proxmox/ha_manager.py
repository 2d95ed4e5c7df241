"""Brings HA's VMs into the state that is asked for, and away from hosts that are off."""

from cluster.sandbox.proxmox import ha, power
from cluster.sandbox.proxmox.datacenter import Datacenter, Host
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.vm import Vm

_ROUND_SECONDS = 10.0


def wake(datacenter: Datacenter) -> None:
    if datacenter.ha.resources:
        datacenter.tasks.later(_ROUND_SECONDS, lambda: _round(datacenter))


def _round(datacenter: Datacenter) -> None:
    if not datacenter.is_quorate:
        return
    for vmid, resource in sorted(datacenter.ha.resources.items()):
        vm = datacenter.vms[vmid]
        if resource.wanted == "ignored" or resource.trouble == "error":
            continue
        if not datacenter.hosts[vm.host].is_on:
            if resource.wanted == "disabled":
                continue
            refuge = _refuge(datacenter, vm)
            if refuge is None:
                resource.trouble = "recovery"
                continue
            # Only the configuration moves. A VM with a local disk cannot start there.
            vm.host = refuge.name
            datacenter.log.event("ha-failover", vm.name, host=refuge.name)
        resource.trouble = None
        try:
            if resource.wanted != "started":
                power.stop(datacenter, vm)
            elif not vm.is_running:
                power.start(datacenter, vm)
        except ProxmoxError:
            resource.trouble = "error"


def _refuge(datacenter: Datacenter, vm: Vm) -> Host | None:
    config = datacenter.ha
    barred = {
        datacenter.vms[other].host
        for rule in config.rules_of(vm.vmid, "resource-affinity")
        if rule["affinity"] == "negative"
        for other in ha.members(rule)
    }
    hosts = [host for host in datacenter.hosts.values() if host.is_on and host.name not in barred]
    group = config.groups.get(config.resources[vm.vmid].settings.get("group", ""))
    placement = group or next(iter(config.rules_of(vm.vmid, "node-affinity")), None)
    priorities = ha.priorities(placement) if placement else {}
    if placement and "1" in (placement.get("strict"), placement.get("restricted")):
        hosts = [host for host in hosts if host.name in priorities]

    def rank(host: Host) -> tuple[int, int]:
        load = sum(config.manages(other.vmid) for other in datacenter.vms_on(host))
        return -priorities.get(host.name, -1), load

    return min(hosts, key=rank, default=None)
