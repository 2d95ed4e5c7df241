"""From Proxmox's VM options back to a `VmLegacy`'s properties."""

import re
from collections.abc import Callable

from cluster.sandbox.plugins.base import Props
from cluster.sandbox.plugins.proxmoxve_vm_devices import read_devices
from cluster.sandbox.plugins.proxmoxve_vm_write import DISK_LIMITS, GIB, PLAIN_OPTIONS

_UNSET = {
    "acpi": True,
    "bios": "seabios",
    "hotplug": None,
    "keyboard": "en-us",
    "onboot": False,
    "protection": False,
    "scsihw": "virtio-scsi-pci",
    "tablet": True,
}
_SIZE_UNITS = {"": 1, "K": 1 << 10, "M": 1 << 20, "G": GIB, "T": 1 << 40}

Drive = dict[str, str]


def properties(config: Props, known: Props, format_of: Callable[[str], str]) -> Props:
    """`known` gives what Proxmox does not keep, and says which disks to look at."""
    vm = dict(known)
    for key, option in PLAIN_OPTIONS.items():
        unset = _UNSET.get(option, "")
        value = config.get(option, unset)
        vm[key] = bool(value) if isinstance(unset, bool) else value
    vm |= read_devices(config, known, parsed)
    attached = drives(config)
    agent = parsed(config.get("agent", ""), "enabled")
    return vm | {
        "agent": known["agent"]
        | {
            "enabled": agent.get("enabled") == "1",
            "trim": agent.get("fstrim_cloned_disks") == "1",
            "type": agent.get("type", "virtio"),
        },
        "bootOrders": _items(parsed(config.get("boot", "")).get("order", "")),
        "cdrom": _cdrom(attached, known["cdrom"]),
        "cpu": _cpu(config),
        # Only disks that the state knows are read, so a CSI volume never shows in a preview.
        "disks": [
            _disk(attached[disk["interface"]], disk, format_of)
            for disk in known["disks"]
            if disk["interface"] in attached
        ],
        "efiDisk": _efi_disk(config, format_of),
        "initialization": _cloud_init(config, known["initialization"] or {}),
        "memory": {
            "dedicated": int(config.get("memory", 512)),
            "floating": config.get("balloon", 0),
            "hugepages": config.get("hugepages", ""),
            "keepHugepages": bool(config.get("keephugepages")),
        },
        "networkDevices": [_nic(value) for value in _numbered(config, "net")],
        "operatingSystem": {"type": config.get("ostype", "other")},
        "poolId": known["poolId"] or "",
        "serialDevices": [{"device": device} for device in _numbered(config, "serial")],
        "tags": sorted(_items(config.get("tags", ""))),
    }


def parsed(value: str, default_key: str = "") -> dict[str, str]:
    pairs = (
        part.split("=", 1) if "=" in part else (default_key, part) for part in value.split(",")
    )
    return {key: setting for key, setting in pairs if setting}


def drives(config: Props) -> dict[str, Drive]:
    return {
        key: parsed(value, "file")
        for key, value in config.items()
        if re.fullmatch(r"(ide|sata|scsi|virtio)\d+", key)
    }


def cloud_init_slot(config: Props) -> str | None:
    return next((key for key, d in drives(config).items() if "-cloudinit" in d["file"]), None)


def size_gib(drive: Drive) -> int:
    size = drive.get("size", "0")
    number = size.rstrip("KMGT")
    return int(float(number) * _SIZE_UNITS[size[len(number) :]]) // GIB


def _items(value: str) -> list[str]:
    return [item for item in value.split(";") if item]


def _numbered(config: Props, stem: str) -> list[str]:
    return [config[f"{stem}{number}"] for number in range(32) if f"{stem}{number}" in config]


def _cdrom(attached: dict[str, Drive], known: Props | None) -> Props | None:
    if known is None or known["interface"] not in attached:
        return None
    file = attached[known["interface"]]["file"]
    return known | {"fileId": "" if file == "cdrom" and not known["fileId"] else file}


def _cpu(config: Props) -> Props:
    model = parsed(config.get("cpu", ""), "cputype")
    return {
        "affinity": config.get("affinity", ""),
        "architecture": config.get("arch", ""),
        "cores": config.get("cores", 1),
        "flags": _items(model.get("flags", "")),
        "hotplugged": config.get("vcpus", 0),
        "limit": float(config.get("cpulimit", 0)),
        "numa": bool(config.get("numa")),
        "sockets": config.get("sockets", 1),
        "type": model.get("cputype", "qemu64"),
        "units": config.get("cpuunits", 0),
    }


def _disk(drive: Drive, known: Props, format_of: Callable[[str], str]) -> Props:
    storage, _, path = drive["file"].partition(":")
    limits = {key: int(drive.get(name, 0)) for key, name in DISK_LIMITS.items()}
    return known | {
        "aio": drive.get("aio", "io_uring"),
        "backup": drive.get("backup") != "0",
        "cache": drive.get("cache", "none"),
        "datastoreId": storage,
        "discard": drive.get("discard", "ignore"),
        "fileFormat": drive.get("format") or format_of(drive["file"]),
        "iothread": drive.get("iothread") == "1",
        "pathInDatastore": path,
        "queues": int(drive.get("queues", 0)),
        "replicate": drive.get("replicate") != "0",
        "serial": drive.get("serial", ""),
        "size": size_gib(drive),
        "speed": limits if any(limits.values()) else None,
        "ssd": drive.get("ssd") == "1",
    }


def _efi_disk(config: Props, format_of: Callable[[str], str]) -> Props | None:
    if "efidisk0" not in config:
        return None
    drive = parsed(config["efidisk0"], "file")
    return {
        "datastoreId": drive["file"].partition(":")[0],
        "fileFormat": drive.get("format") or format_of(drive["file"]),
        "preEnrolledKeys": drive.get("pre-enrolled-keys") == "1",
        "type": drive.get("efitype", "2m"),
    }


def _cloud_init(config: Props, known: Props) -> Props | None:
    slot = cloud_init_slot(config)
    if slot is None:
        return None
    servers, domain = config.get("nameserver", "").split(), config.get("searchdomain", "")
    return {
        "datastoreId": drives(config)[slot]["file"].partition(":")[0],
        "dns": {"domain": domain, "servers": servers} if servers or domain else None,
        "fileFormat": known.get("fileFormat") or "",
        "interface": slot,
        "ipConfigs": [
            {"ipv4": _address(parsed(value), ""), "ipv6": _address(parsed(value), "6")}
            for value in _numbered(config, "ipconfig")
        ],
        "upgrade": bool(config.get("ciupgrade", True)),
    }


def _address(config: dict[str, str], family: str) -> Props | None:
    address, gateway = config.get(f"ip{family}", ""), config.get(f"gw{family}", "")
    return {"address": address, "gateway": gateway} if address or gateway else None


def _nic(value: str) -> Props:
    nic = parsed(value)
    model, mac = next(iter(nic.items()))
    return {
        "bridge": nic.get("bridge", ""),
        "disconnected": nic.get("link_down") == "1",
        "enabled": True,
        "firewall": nic.get("firewall") == "1",
        "macAddress": mac,
        "model": model,
        "mtu": int(nic.get("mtu", 0)),
        "queues": int(nic.get("queues", 0)),
        "rateLimit": float(nic.get("rate", 0)),
        "trunks": nic.get("trunks", ""),
        "vlanId": int(nic.get("tag", 0)),
    }
