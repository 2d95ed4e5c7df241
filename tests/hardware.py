"""A built cluster whose VMs tell their options, as Proxmox does."""

from dataclasses import replace

from cluster.render.vm import vm_arguments
from tests.support import after_building


def proxmox_options(plan, node):
    """What Proxmox has for a VM that was made from the plan, less the raw `vm` arguments."""
    record, settings = node.record, node.member.settings
    volume = f"vm-{record.vmid}-disk"
    options = {
        "name": node.name,
        "tags": ";".join(plan.record.tags),
        "agent": "enabled=1,fstrim_cloned_disks=0,type=virtio",
        "bios": "ovmf",
        "boot": "order=scsi0",
        "machine": "q35",
        "onboot": 1,
        "ostype": "l26",
        "serial0": "socket",
        "cpu": "host",
        "sockets": 1,
        "cores": settings.cores,
        "cpuunits": settings.cpu_units,
        "memory": settings.memory_mib,
        "balloon": settings.memory_floor_mib or 0,
        "scsihw": settings.scsi_controller,
        "rng0": "source=/dev/urandom" if settings.rng else None,
        "startup": None if settings.start_order is None else f"order={settings.start_order}",
        "ipconfig0": "ip=dhcp" if plan.record.dhcp else f"gw=10.0.0.1,ip={record.address}",
        "net0": f"virtio={record.mac},bridge={record.bridge}",
        "scsi0": f"{record.storage}:{volume}-1,discard=on,size={settings.disk_gib}G",
    }
    for index, each in enumerate(settings.pci):
        device = f"mapping={each.mapping},pcie={each.pcie:d},rombar={each.rombar:d}"
        options[f"hostpci{index}"] = device + (f",mdev={each.mdev}" if each.mdev else "")
    for index, (name, disk) in enumerate((record.data_disks or {}).items(), 2):
        size = settings.data_disks[name].size_gib
        options[disk.slot] = f"{disk.storage}:{volume}-{index},serial={name},size={size}G"
    return {key: str(value) for key, value in options.items() if value is not None}


def running_as_planned(plan, **changes):
    observed = after_building(plan)
    for node in plan.nodes:
        guest = observed.site.guests[node.record.vmid]
        observed.site.guests[node.record.vmid] = replace(guest, options=proxmox_options(plan, node))
        known = observed.stack.nodes[node.name]
        observed.stack.nodes[node.name] = replace(known, vm_arguments=vm_arguments(plan, node))
    return replace(observed, **changes)
