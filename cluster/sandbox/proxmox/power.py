"""Starting and stopping VMs."""

import time

from cluster.sandbox.proxmox import drives, guest_view, network, options, pci, pending
from cluster.sandbox.proxmox.datacenter import Datacenter, Host
from cluster.sandbox.proxmox.errors import LaunchFailed, ProxmoxError
from cluster.sandbox.proxmox.storage import classify, storage_of
from cluster.sandbox.proxmox.vm import Vm


def start(datacenter: Datacenter, vm: Vm) -> list[str]:
    """Returns the task's warnings."""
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
    vm.held_devices = pci.choose_devices(datacenter, host, vm)
    vm.started_at = time.time()
    boot(datacenter, vm)
    return [
        "iothread is only valid with virtio disk or virtio-scsi-single controller, ignoring"
        for slot, disk in vm.disks.items()
        if disk.get("iothread") == "1" and options.kind(slot) == "scsi"
        if vm.scsi_controller != "virtio-scsi-single"
    ]


def boot(datacenter: Datacenter, vm: Vm) -> None:
    started_at = vm.started_at

    def halt() -> None:
        if vm.started_at == started_at:
            cut_power(datacenter, vm)
            datacenter.ha.wake()

    datacenter.guests.power_on(guest_view.machine(datacenter, vm, halt))


def stop(datacenter: Datacenter, vm: Vm) -> None:
    if vm.is_running:
        cut_power(datacenter, vm)
        pending.apply(datacenter.hosts[vm.host], vm)


def cut_power(datacenter: Datacenter, vm: Vm) -> None:
    vm.started_at = None
    datacenter.guests.power_off(vm.vmid)


def check_fits(datacenter: Datacenter, host: Host, vm: Vm) -> None:
    """What Proxmox finds out only when it launches the VM."""
    if vm.cores > host.layout.cores:
        raise ProxmoxError(f"MAX {host.layout.cores} vcpus allowed per VM on this node")
    if vm.memory_mib > host.layout.memory_mib:
        raise LaunchFailed("kvm: cannot set up guest memory 'pc.ram': Cannot allocate memory")
    for slot, nic in vm.nics.items():
        network.check(datacenter, host, f"net{slot}", nic)
