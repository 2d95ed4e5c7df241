"""Turns the drives that a request asks for into volumes, and lets them go again."""

import contextlib
import dataclasses
import itertools
import re
from collections.abc import Mapping

from cluster.sandbox.proxmox import options
from cluster.sandbox.proxmox.datacenter import Host
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import GIB, KIB, MIB, print_properties, print_size
from cluster.sandbox.proxmox.storage import Volume, classify, storage_of
from cluster.sandbox.proxmox.vm import Vm

_FIXED_BYTES = {"efidisk0": 528 * KIB, "tpmstate0": 4 * MIB}
_CLOUD_INIT_BYTES = 4 * MIB


def new_disk_bytes(file: str) -> int | None:
    """The size that `storage:GiB` asks for, or None if that is not its form."""
    asked = re.fullmatch(r"[^/:\s]+:(\d+(\.\d+)?)", file)
    return int(float(asked[1]) * GIB) if asked else None


def has_volume(drive: dict[str, str]) -> bool:
    return drive["file"] not in ("none", "cdrom")


def is_owner(vm: Vm, volid: str) -> bool:
    return ":" in volid and classify(volid)[1] == vm.vmid


def provide(host: Host, vm: Vm, values: Mapping[str, str]) -> dict[str, str]:
    """The values as they are stored, each drive with its volume. All of them or none."""
    stored = dict(values)
    made: list[Volume] = []
    try:
        for key in sorted(filter(options.is_drive, values)):
            drive = options.parse_drive(values[key])
            if not has_volume(drive):
                drive.pop("size", None)
            elif volume := _allocate(host, vm, key, drive):
                made.append(volume)
                drive = _describe_new(drive, volume)
            else:
                drive["size"] = print_size(host.volume(drive["file"]).size_bytes)
            stored[key] = print_properties(drive, "file")
    except ProxmoxError:
        for volume in made:
            # Freeing needs the storage's lock too. Without it, the volume stays as an orphan.
            with contextlib.suppress(ProxmoxError):
                host.storage(storage_of(volume.volid)).remove(volume.volid)
        raise
    return stored


def storages_to_allocate_on(values: Mapping[str, str]) -> set[str]:
    files = (options.parse_drive(values[key])["file"] for key in filter(options.is_drive, values))
    return {
        storage_of(file)
        for file in files
        if new_disk_bytes(file) is not None or file.endswith(":cloudinit")
    }


def detach(host: Host, vm: Vm, value: str) -> None:
    """A VM's own disk stays listed as unused. Another owner's is just let go."""
    drive = options.parse_drive(value)
    if options.is_cloud_init(drive):
        host.free(drive["file"])
    elif is_owner(vm, drive["file"]) and drive["file"] not in vm.config.values():
        slots = (f"unused{number}" for number in itertools.count())
        vm.config[next(slot for slot in slots if slot not in vm.config)] = drive["file"]


def referenced(vm: Vm) -> set[str]:
    """The volumes in a VM's configuration, unused and pending ones included."""
    drives = [
        options.parse_drive(value)
        for key, value in [*vm.config.items(), *vm.pending.items()]
        if value and (options.is_drive(key) or options.kind(key) == "unused")
    ]
    return {drive["file"] for drive in drives if has_volume(drive)}


def _allocate(host: Host, vm: Vm, key: str, drive: dict[str, str]) -> Volume | None:
    storage = host.storage(storage_of(drive["file"]))
    if drive["file"].endswith(":cloudinit"):
        for other, attached in vm.drives.items():
            if other != key and options.is_cloud_init(attached):
                raise ProxmoxError(f"{key} - cloud-init drive is already attached at '{other}'")
        disk_format = drive.get("format", "qcow2" if storage.holds_qcow2 else "raw")
        name = storage.file_name(f"vm-{vm.vmid}-cloudinit", disk_format)
        return storage.allocate(vm.vmid, _CLOUD_INIT_BYTES, disk_format, name)
    size_bytes = new_disk_bytes(drive["file"])
    if size_bytes is None:
        return None
    disk_format = drive.get("format", "raw")
    if "import-from" not in drive:
        volume = storage.allocate(vm.vmid, _FIXED_BYTES.get(key, size_bytes), disk_format)
        if drive.get("efitype") == "4m" and drive.get("pre-enrolled-keys") == "1":
            volume.efi.keys = "microsoft"
        return volume
    try:
        source = host.volume(drive["import-from"])
    except ProxmoxError as error:
        raise ProxmoxError(f"cannot import from '{drive['import-from']}' - {error}") from None
    # An import takes the size of its source, and falls back to a format that the storage has.
    volume = storage.allocate(
        vm.vmid, source.size_bytes, disk_format if storage.is_file_based else "raw"
    )
    volume.contents = dataclasses.replace(source.contents, image=source.image)
    return volume


def _describe_new(asked: dict[str, str], volume: Volume) -> dict[str, str]:
    drive = {key: value for key, value in asked.items() if key not in ("format", "import-from")}
    drive["file"] = volume.volid
    if options.is_cloud_init(drive):
        return drive | {"media": "cdrom"}
    return drive | {"size": print_size(volume.size_bytes)}
