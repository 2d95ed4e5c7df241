"""Hosts losing power, and coming back."""

import contextlib
import time

from cluster.sandbox.proxmox import power
from cluster.sandbox.proxmox.datacenter import Datacenter, Host
from cluster.sandbox.proxmox.errors import ProxmoxError


def switch_off(datacenter: Datacenter, host: Host) -> None:
    if not host.is_on:
        return
    host.is_on = host.awaits_quorum = False
    host.statistics_expire = time.time() + datacenter.statistics_seconds
    host.last_running = frozenset(vm.vmid for vm in datacenter.vms_on(host) if vm.is_running)
    datacenter.tasks.interrupt_on(host.name)
    for vm in datacenter.vms_on(host):
        if vm.is_running:
            power.cut_power(datacenter, vm)
    datacenter.ha.wake()


def switch_on(datacenter: Datacenter, host: Host) -> None:
    if host.is_on:
        return
    host.is_on = host.awaits_quorum = host.sends_statistics = True
    host.started_at = time.time()
    if not datacenter.is_quorate:
        return
    datacenter.ha.wake()
    for waiting in [other for other in datacenter.hosts.values() if other.awaits_quorum]:
        waiting.awaits_quorum = False
        for vm in datacenter.vms_on(waiting):
            if vm.config.get("onboot") == "1" and not datacenter.ha.manages(vm.vmid):
                # One VM that cannot start does not hold up the others.
                with contextlib.suppress(ProxmoxError):
                    power.start(datacenter, vm)
