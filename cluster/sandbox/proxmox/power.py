"""Starting and stopping VMs and hosts, and what the guests learn of it."""

import contextlib
import time
from ipaddress import IPv4Address, IPv4Interface

from cluster.sandbox.hardware import Machine, Nic
from cluster.sandbox.proxmox import drives, options, pending
from cluster.sandbox.proxmox.datacenter import Datacenter, Host
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import parse_properties
from cluster.sandbox.proxmox.storage import classify, storage_of
from cluster.sandbox.proxmox.vm import Vm

_NO_VM_UUID = "00000000-0000-0000-0000-000000000000"


def start(datacenter: Datacenter, vm: Vm) -> None:
    datacenter.check_quorum()
    vm.check_unlocked()
    if vm.is_running:
        raise ProxmoxError(f"VM {vm.vmid} already running")
    host = datacenter.hosts[vm.host]
    pending.apply(host, vm)
    check_fits(datacenter, host, vm)
    for drive in filter(drives.has_volume, vm.drives.values()):
        storage, (content, _) = host.storage(storage_of(drive["file"])), classify(drive["file"])
        if content not in storage.layout.content:
            raise ProxmoxError(
                f"storage '{storage.name}' does not support content-type '{content}'"
            )
        storage.volume(drive["file"])
    vm.started_at = time.time()
    datacenter.guests.power_on(machine(host, vm))


def stop(datacenter: Datacenter, vm: Vm) -> None:
    if vm.is_running:
        _cut_power(datacenter, vm)
        pending.apply(datacenter.hosts[vm.host], vm)


def check_fits(datacenter: Datacenter, host: Host, vm: Vm) -> None:
    """What Proxmox finds out only when it launches the VM."""
    if vm.cores > host.layout.cores:
        raise ProxmoxError(f"MAX {host.layout.cores} vcpus allowed per VM on this node")
    if vm.memory_mib > host.layout.memory_mib:
        raise ProxmoxError("start failed: QEMU exited with code 1")
    for key, value in vm.config.items():
        if options.kind(key) == "net":
            check_bridge(datacenter, options.parse_nic(value))
        elif options.kind(key) == "hostpci":
            mapping = parse_properties(value, "host").get("mapping")
            raise ProxmoxError(f"PCI device mapping not found for '{mapping}'")


def check_bridge(datacenter: Datacenter, nic: dict[str, str]) -> None:
    bridge = nic.get("bridge")
    if bridge in datacenter.layout.vnets:
        if "tag" in nic:
            raise ProxmoxError(f"vm vlans are not allowed on vnet {bridge}")
    elif bridge and bridge not in datacenter.layout.bridges:
        raise ProxmoxError(f"bridge '{bridge}' does not exist")


def host_off(datacenter: Datacenter, host: Host) -> None:
    host.is_on = host.awaits_quorum = False
    datacenter.tasks.interrupt_on(host.name)
    for vm in datacenter.vms_on(host):
        if vm.is_running:
            _cut_power(datacenter, vm)


def host_on(datacenter: Datacenter, host: Host) -> None:
    if host.is_on:
        return
    host.is_on = host.awaits_quorum = True
    host.started_at = time.time()
    if not datacenter.is_quorate:
        return
    for waiting in [other for other in datacenter.hosts.values() if other.awaits_quorum]:
        waiting.awaits_quorum = False
        for vm in datacenter.vms_on(waiting):
            if vm.config.get("onboot") == "1":
                # One VM that cannot start does not hold up the others.
                with contextlib.suppress(ProxmoxError):
                    start(datacenter, vm)


def machine(host: Host, vm: Vm) -> Machine:
    boot_drive = vm.boot_drive
    has_disk = boot_drive and drives.has_volume(boot_drive)
    return Machine(
        vmid=vm.vmid,
        name=vm.name,
        uuid=parse_properties(vm.config.get("smbios1", "")).get("uuid", _NO_VM_UUID),
        cores=vm.cores,
        memory_mib=vm.memory_mib,
        nics=tuple(_nic(vm, slot, nic) for slot, nic in vm.nics.items()),
        disk=host.volume(boot_drive["file"]).contents if boot_drive and has_disk else None,
    )


def _nic(vm: Vm, slot: int, nic: dict[str, str]) -> Nic:
    has_cloud_init = any(map(options.is_cloud_init, vm.drives.values()))
    ipconfig = parse_properties(vm.config.get(f"ipconfig{slot}", "")) if has_cloud_init else {}
    address, gateway = ipconfig.get("ip", "dhcp"), ipconfig.get("gw")
    return Nic(
        mac=nic["macaddr"],
        bridge="" if nic.get("link_down") == "1" else nic.get("bridge", ""),
        vlan=int(nic["tag"]) if "tag" in nic else None,
        cloud_init_address=None if address == "dhcp" else IPv4Interface(address),
        cloud_init_gateway=IPv4Address(gateway) if gateway else None,
    )


def _cut_power(datacenter: Datacenter, vm: Vm) -> None:
    vm.started_at = None
    datacenter.guests.power_off(vm.vmid)
