"""From a `VmLegacy`'s properties to Proxmox's VM options."""

from cluster.sandbox.plugins.base import PluginError, Props
from cluster.sandbox.plugins.proxmoxve_api import form_value
from cluster.sandbox.plugins.proxmoxve_vm_devices import DEVICES, device_options

GIB = 1 << 30

PLAIN_OPTIONS = {
    "acpi": "acpi",
    "bios": "bios",
    "description": "description",
    "hookScriptFileId": "hookscript",
    "hotplug": "hotplug",
    "keyboardLayout": "keyboard",
    "kvmArguments": "args",
    "machine": "machine",
    "name": "name",
    "onBoot": "onboot",
    "protection": "protection",
    "scsiHardware": "scsihw",
    "tabletDevice": "tablet",
}
DISK_LIMITS = {
    "iopsRead": "iops_rd",
    "iopsReadBurstable": "iops_rd_max",
    "iopsWrite": "iops_wr",
    "iopsWriteBurstable": "iops_wr_max",
    "read": "mbps_rd",
    "readBurstable": "mbps_rd_max",
    "write": "mbps_wr",
    "writeBurstable": "mbps_wr_max",
}


def creation(vm: Props) -> Props:
    options: Props = {"vmid": vm["vmId"], "pool": vm["poolId"]}
    for key in vm:
        options |= options_for(key, vm)
    options |= {disk["interface"]: new_disk(disk) for disk in vm["disks"]}
    if cloud_init := vm["initialization"]:
        options |= cloud_init_drive(cloud_init)
    return {key: value for key, value in options.items() if value not in (None, "")}


def options_for(key: str, vm: Props) -> Props:
    """The options behind one property, disks apart. None stands for one that is unset."""
    value = vm[key]
    match key:
        case _ if key in PLAIN_OPTIONS:
            return {PLAIN_OPTIONS[key]: value}
        case "tags":
            return {"tags": ";".join(value)}
        case "bootOrders":
            return {"boot": "order=" + ";".join(value or _default_boot_order(vm))}
        case "agent":
            trim = value["trim"]
            settings = {"enabled": value["enabled"], "fstrim_cloned_disks": trim}
            return {"agent": joined(settings | {"type": value["type"]})}
        case "cdrom":
            return {value["interface"]: f"file={value['fileId'] or 'cdrom'},media=cdrom"}
        case "cpu":
            return _cpu(value)
        case "memory":
            return {
                "memory": value["dedicated"],
                "balloon": value["floating"],
                "hugepages": value["hugepages"] or None,
                "keephugepages": value["keepHugepages"] or None,
            }
        case "efiDisk" if value:
            volume = {"file": f"{value['datastoreId']}:1", "format": value["fileFormat"] or "raw"}
            keys = {"efitype": value["type"], "pre-enrolled-keys": value["preEnrolledKeys"]}
            return {"efidisk0": joined(volume | keys)}
        case "initialization" if value:
            return _cloud_init(value)
        case "networkDevices":
            return {f"net{n}": _nic(nic) if nic["enabled"] else None for n, nic in enumerate(value)}
        case "operatingSystem":
            return {"ostype": value["type"]}
        case "serialDevices":
            return {f"serial{n}": serial["device"] for n, serial in enumerate(value)}
        case _ if key in DEVICES and value:
            return {option: joined(settings) for option, settings in device_options(key, value)}
    return {}


def new_disk(disk: Props) -> str:
    if disk["fileId"]:
        raise PluginError("a disk with a fileId is made over SSH, which the sandbox does not have")
    volume = disk["pathInDatastore"] or (0 if disk["importFrom"] else disk["size"])
    source = {
        "file": f"{disk['datastoreId']}:{volume}",
        "import-from": disk["importFrom"],
        "format": disk["fileFormat"],
        "size": disk["size"] * GIB,
    }
    return joined(source | disk_settings(disk))


def disk_settings(disk: Props) -> Props:
    settings = {key: disk[key] for key in ("aio", "backup", "cache", "discard", "replicate")}
    settings |= {"serial": disk["serial"], "queues": disk["queues"] or None}
    if disk["interface"].startswith(("scsi", "virtio")):
        settings["iothread"] = disk["iothread"]
    if not disk["interface"].startswith("virtio"):
        settings["ssd"] = disk["ssd"]
    limits = disk["speed"] or {}
    return settings | {name: limits.get(key) or None for key, name in DISK_LIMITS.items()}


def cloud_init_drive(cloud_init: Props) -> Props:
    drive = {"file": f"{cloud_init['datastoreId']}:cloudinit", "format": cloud_init["fileFormat"]}
    return {cloud_init["interface"] or "ide2": joined(drive)}


def joined(properties: Props) -> str:
    return ",".join(f"{k}={form_value(v)}" for k, v in properties.items() if v not in (None, ""))


def _default_boot_order(vm: Props) -> list[str]:
    present = [disk["interface"] for disk in vm["disks"]]
    disks = [slot for slot in ("ide0", "sata0", "scsi0", "virtio0") if slot in present]
    return [vm["cdrom"]["interface"], *disks, "net0"]


def _cpu(cpu: Props) -> Props:
    flags = f",flags={';'.join(cpu['flags'])}" if cpu["flags"] else ""
    return {
        "cores": cpu["cores"],
        "sockets": cpu["sockets"],
        "numa": cpu["numa"],
        "cpu": cpu["type"] + flags,
        "affinity": cpu["affinity"] or None,
        "arch": cpu["architecture"] or None,
        "cpulimit": cpu["limit"] or None,
        "cpuunits": cpu["units"] or None,
        "vcpus": cpu["hotplugged"] or None,
    }


def _cloud_init(cloud_init: Props) -> Props:
    dns = cloud_init["dns"] or {}
    options: Props = {
        "nameserver": " ".join(dns.get("servers", [])) or None,
        "searchdomain": dns.get("domain") or None,
        "ciupgrade": None if cloud_init["upgrade"] in (None, True) else False,
    }
    for number, config in enumerate(cloud_init["ipConfigs"]):
        v4, v6 = config["ipv4"] or {}, config["ipv6"] or {}
        gateways = {"gw": v4.get("gateway"), "gw6": v6.get("gateway")}
        addresses = {"ip": v4.get("address"), "ip6": v6.get("address")}
        options[f"ipconfig{number}"] = joined(gateways | addresses)
    return options


def _nic(nic: Props) -> str:
    return joined(
        {
            "model": nic["model"],
            "bridge": nic["bridge"],
            "firewall": nic["firewall"],
            "link_down": nic["disconnected"] or None,
            "macaddr": nic["macAddress"],
            "mtu": nic["mtu"] or None,
            "queues": nic["queues"] or None,
            "rate": nic["rateLimit"] or None,
            "tag": nic["vlanId"] or None,
            "trunks": nic["trunks"],
        }
    )
