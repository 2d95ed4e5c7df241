"""Hands a host's mapped PCI devices to the VMs that start."""

from cluster.sandbox.proxmox.datacenter import Datacenter, Host
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import switch
from cluster.sandbox.proxmox.vm import Vm


def choose_devices(datacenter: Datacenter, host: Host, vm: Vm) -> list[str]:
    """A free device for each of the VM's mappings."""
    running = (other for other in datacenter.vms_on(host) if other.is_running)
    users = {address: other.vmid for other in running for address in other.held_devices}
    chosen: list[str] = []
    for key, device in vm.pci_devices.items():
        mapping = device.get("mapping", "")
        addresses = datacenter.layout.pci_mappings.get(mapping, {}).get(host.name)
        if not addresses:
            raise ProxmoxError(f"PCI device mapping not found for '{mapping}'")
        if switch(device.get("pcie", "0")) == "1" and not vm.is_q35:
            raise ProxmoxError("q35 machine model is not enabled")
        if free := [each for each in addresses if each not in users and each not in chosen]:
            chosen.append(free[0])
        elif len(addresses) > 1:
            raise ProxmoxError(f"could not find a free device for '{key}'")
        elif addresses[0] in chosen:
            raise ProxmoxError(f"device '{addresses[0]}' assigned more than once")
        else:
            user = users[addresses[0]]
            raise ProxmoxError(f"PCI device '{addresses[0]}' already in use by VMID '{user}'")
    return chosen
