"""Every option of a VM: its type, and the privilege that it needs."""

import ipaddress
import random
from dataclasses import dataclass

from cluster.sandbox.proxmox.options import DRIVE_PROPERTIES, NIC_MODELS, parse_drive, parse_nic
from cluster.sandbox.proxmox.parameters import (
    Type,
    boolean,
    integer,
    matching,
    one_of,
    parse_properties,
    print_properties,
    split_list,
    switch,
    text,
    validate_properties,
)

_LABEL = r"[a-zA-Z0-9]([a-zA-Z0-9-]*[a-zA-Z0-9])?"


_NIC: dict[str, Type] = {
    "model": one_of(NIC_MODELS),
    "macaddr": matching(
        r"(?i)[0-9a-f][02468ace](:[0-9a-f]{2}){5}",
        "invalid format - value does not look like a valid unicast MAC address",
    ),
    "bridge": matching(r"[-_.\w]+"),
    "firewall": switch,
    "link_down": switch,
    "mtu": integer(1, 65520),
    "queues": integer(0, 64),
    "rate": text,
    "tag": integer(1, 4094),
    "trunks": text,
}


_AGENT: dict[str, Type] = {
    **dict.fromkeys(["enabled", "freeze-fs-on-backup", "fstrim_cloned_disks"], switch),
    "type": one_of("virtio isa"),
}


_RNG: dict[str, Type] = {
    "source": one_of("/dev/urandom /dev/random /dev/hwrng"),
    "max_bytes": integer(),
    "period": integer(),
}


_VGA: dict[str, Type] = {
    "type": matching(r"cirrus|none|qxl[2-4]?|serial[0-3]|std|virtio(-gl)?|vmware"),
    "clipboard": one_of("vnc"),
    "memory": integer(4, 512),
}


# How many of each numbered option a VM can have.
_SLOTS = {
    "audio": 1,
    "efidisk": 1,
    "hostpci": 16,
    "ide": 4,
    "ipconfig": 32,
    "net": 32,
    "numa": 8,
    "rng": 1,
    "sata": 6,
    "scsi": 31,
    "serial": 4,
    "tpmstate": 1,
    "unused": 256,
    "usb": 14,
    "virtio": 16,
    "virtiofs": 10,
}


@dataclass(frozen=True)
class Option:
    type: Type
    any_of: tuple[str, ...] | None
    """The privileges that allow setting it. None if only a root login may."""
    is_number: bool = False


def _drive(bus: str) -> Type:
    def check(value: str) -> str:
        drive = validate_properties(parse_drive(value), DRIVE_PROPERTIES[bus])
        if "file" not in drive:
            raise ValueError("invalid format - format error\nfile: property is missing")
        if "import-from" in drive and not drive["file"].endswith(":0"):
            raise ValueError(
                "'import-from' requires special syntax - use <storage ID>:0,import-from=<source>"
            )
        return print_properties(drive, "file")

    return check


def _nic(value: str) -> str:
    nic = validate_properties(parse_nic(value), _NIC)
    if "model" not in nic:
        raise ValueError("invalid format - format error\nmodel: property is missing")
    mac = nic.pop("macaddr", None) or "BC:24:11:" + random.randbytes(3).hex(":")
    return print_properties(nic | {"model": f"{nic['model']}={mac.upper()}"}, "model")


def _address(value: str) -> str:
    try:
        ipaddress.IPv4Address(value)
    except ValueError:
        raise ValueError("invalid format - value does not look like a valid IPv4 address") from None
    return value


def _address_with_prefix(value: str) -> str:
    if value != "dhcp":
        address, _, prefix = value.partition("/")
        if not (prefix.isdigit() and 7 < int(prefix) <= 32):
            raise ValueError("invalid format - value does not look like a valid CIDR network")
        _address(address)
    return value


def _ipv6(value: str) -> str:
    try:
        ipaddress.IPv6Address(value)
    except ValueError:
        raise ValueError("invalid format - value does not look like a valid IPv6 address") from None
    return value


def _ipv6_with_prefix(value: str) -> str:
    if value not in ("auto", "dhcp"):
        address, _, prefix = value.partition("/")
        if not (prefix.isdigit() and 7 < int(prefix) <= 128):
            raise ValueError("invalid format - value does not look like a valid IPv6 CIDR network")
        _ipv6(address)
    return value


def _ipconfig(value: str) -> str:
    types: dict[str, Type] = {"ip": _address_with_prefix, "gw": _address}
    types |= {"ip6": _ipv6_with_prefix, "gw6": _ipv6}
    config = validate_properties(parse_properties(value), types)
    for gateway, address in (("gw", "ip"), ("gw6", "ip6")):
        if gateway in config and address not in config:
            missing = f"missing property - '{gateway}' requires '{address}'"
            raise ValueError(f"invalid format - format error\n{gateway}: {missing}")
    return value


def _memory(value: str) -> str:
    validate_properties(parse_properties(value or "0", "current"), {"current": integer(16)})
    return value


def _properties(default_key: str = "") -> Type:
    """A property string of which only the syntax is checked."""

    def check(value: str) -> str:
        parse_properties(value, default_key)
        return value

    return check


def _typed(default_key: str, types: dict[str, Type]) -> Type:
    def check(value: str) -> str:
        validate_properties(parse_properties(value, default_key), types)
        return value

    return check


def _tags(value: str) -> str:
    tag = matching(r"[a-z0-9_][a-z0-9_+.-]*", "invalid format - invalid characters in tag")
    return ";".join(sorted({tag(name) for name in split_list(value.lower())}))


def _table() -> dict[str, Option]:
    options: dict[str, Option] = {}

    def add(any_of: str | None, numbers: dict[str, Type], strings: dict[str, Type]) -> None:
        privileges = None if any_of is None else tuple(f"VM.{name}" for name in any_of.split())
        for name, check in (numbers | strings).items():
            stem = name.removesuffix("#")
            keys = [name] if stem == name else [f"{stem}{n}" for n in range(_SLOTS[stem])]
            options.update(dict.fromkeys(keys, Option(check, privileges, name in numbers)))

    def free_form(names: str) -> dict[str, Type]:
        return dict.fromkeys(names.split(), text)

    def flags(names: str) -> dict[str, Type]:
        return dict.fromkeys(names.split(), boolean)

    counts = dict.fromkeys(["cores", "smp", "sockets", "vcpus"], integer(1))
    counts["cpuunits"] = integer(1, 262144)
    add("Config.CPU", counts | flags("numa"), free_form("cpu cpulimit numa#"))
    add("Config.Memory", {"balloon": integer(), "shares": integer(0, 50000)}, {"memory": _memory})
    add(
        "Config.HWType",
        flags("acpi kvm tablet"),
        free_form("audio# hotplug watchdog")
        | {
            "rng#": _typed("source", _RNG),
            "vga": _typed("type", _VGA),
            "machine": matching(r"((type=)?(pc|q35|virt)[-\w.+]*(,.+)?)?"),
            "smbios1": _properties(),
            "scsihw": one_of("lsi lsi53c810 virtio-scsi-pci virtio-scsi-single megasas pvscsi"),
        },
    )
    add(
        "Config.Options",
        flags("autostart localtime onboot protection reboot tdf template"),
        free_form("keyboard migrate_downtime migrate_speed startdate")
        | {
            "agent": _typed("enabled", _AGENT),
            "startup": _typed("order", dict.fromkeys(["order", "up", "down"], integer())),
            "bios": one_of("seabios ovmf"),
            "description": str.rstrip,
            "name": matching(
                rf"({_LABEL}\.)*{_LABEL}",
                "invalid format - value does not look like a valid DNS name",
            ),
            "ostype": one_of(
                "other wxp w2k w2k3 w2k8 wvista win7 win8 win10 win11 l24 l26 solaris"
            ),
            "tags": _tags,
        },
    )
    add("PowerMgmt", flags("freeze"), {})
    disk_related = {"boot": _properties("legacy"), "unused#": matching(r"[^\s,:=]+:[^\s,=]+")}
    add("Config.Disk", {}, disk_related | free_form("bootdisk virtiofs# vmstatestorage"))
    add("Config.Network", {}, {"net#": _nic})
    add(
        "Config.Cloudinit Config.Network",
        flags("ciupgrade"),
        free_form("cicustom cipassword citype ciuser nameserver searchdomain sshkeys")
        | {"ipconfig#": _ipconfig},
    )
    # What these need depends on their values.
    drives = {f"{bus}#": _drive(bus) for bus in DRIVE_PROPERTIES}
    add("", {}, drives | dict.fromkeys(["hostpci#", "serial#", "usb#"], _properties("host")))
    add(
        None,
        flags("keephugepages"),
        free_form("affinity amd-sev arch args hookscript hugepages ivshmem lock vmgenid"),
    )
    return options


OPTIONS = _table()
OPTION_TYPES = {key: option.type for key, option in OPTIONS.items()}
