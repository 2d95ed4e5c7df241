"""A VM's drives and NICs, in the form in which its options hold them."""

import re

from cluster.sandbox.proxmox.parameters import (
    Type,
    integer,
    matching,
    one_of,
    parse_properties,
    switch,
    text,
)

BUSES = ("ide", "sata", "scsi", "virtio")

NIC_MODELS = "e1000 e1000e rtl8139 virtio vmxnet3"
_THROTTLES = [
    f"{measure}{direction}{limit}"
    for measure in ("iops", "mbps")
    for direction in ("", "_rd", "_wr")
    for limit in ("", "_max")
]
_VOLUME: dict[str, Type] = {
    "file": text,
    "format": one_of("raw qcow2 vmdk"),
    "import-from": text,
    "size": matching(r"\d+(\.\d+)?[KMGT]?"),
}
_DISK: dict[str, Type] = {
    **_VOLUME,
    **dict.fromkeys(["backup", "replicate", "shared", "snapshot"], switch),
    **dict.fromkeys(_THROTTLES, text),
    "serial": matching(
        r"[-%a-zA-Z0-9_.!~*'()]{0,60}", "invalid format - invalid urlencoded string"
    ),
    "aio": one_of("native threads io_uring"),
    "cache": one_of("none writethrough writeback unsafe directsync"),
    "discard": one_of("ignore on"),
    "media": one_of("cdrom disk"),
}
_EMULATED_DISK = _DISK | {"ssd": switch, "wwn": text}
DRIVE_PROPERTIES: dict[str, dict[str, Type]] = {
    "ide": _EMULATED_DISK,
    "sata": _EMULATED_DISK,
    "scsi": _EMULATED_DISK | {"iothread": switch, "queues": integer(2), "ro": switch},
    "virtio": _DISK | {"iothread": switch, "ro": switch},
    "efidisk": _VOLUME | {"efitype": one_of("2m 4m"), "pre-enrolled-keys": switch},
    "tpmstate": _VOLUME | {"version": one_of("v1.2 v2.0")},
}


def kind(key: str) -> str:
    """`scsi` for `scsi3`."""
    return key.rstrip("0123456789")


def is_drive(key: str) -> bool:
    return kind(key) in DRIVE_PROPERTIES


def parse_drive(value: str) -> dict[str, str]:
    return parse_properties(value, "file")


def is_cloud_init(drive: dict[str, str]) -> bool:
    return re.search(r"(:|vm-\d+-)cloudinit(\.\w+)?$", drive["file"]) is not None


def is_cdrom(drive: dict[str, str]) -> bool:
    return drive.get("media") == "cdrom"


def parse_nic(value: str) -> dict[str, str]:
    nic = parse_properties(value, "model")
    for model in nic.keys() & NIC_MODELS.split():
        nic |= {"model": model, "macaddr": nic.pop(model)}
    return nic
