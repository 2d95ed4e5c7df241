"""Storages and the volumes on them."""

import itertools
import re
import time
from dataclasses import dataclass, field

from cluster.sandbox.hardware import BootDisk
from cluster.sandbox.layout import StorageLayout
from cluster.sandbox.proxmox.access import Caller
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import KIB, MIB, TIB

CAPACITY_BYTES = 4 * TIB
CONTENT_FOLDERS = {"import": "import", "iso": "template/iso", "vztmpl": "template/cache"}

_FILE_BASED = ("dir", "nfs", "cifs", "cephfs")
_EXTENT_BYTES = {"lvm": 4 * MIB, "lvmthin": 4 * MIB, "rbd": MIB}


@dataclass
class Volume:
    volid: str
    format: str
    size_bytes: int
    """As a guest would see it."""
    file_bytes: int | None = None
    """Set for a download, which is smaller than the disk inside it."""
    contents: BootDisk = field(default_factory=BootDisk)
    created: int = field(default_factory=lambda: int(time.time()))


def storage_of(volid: str) -> str:
    return volid.partition(":")[0]


def classify(volid: str) -> tuple[str, int | None]:
    """A volume's content type and the VMID that owns it, both of which its name gives."""
    name = volid.partition(":")[2]
    if owner := re.fullmatch(r"(?:\d+/)?vm-(\d+)-[^/\s]+", name):
        return "images", int(owner[1])
    content, _, file_name = name.partition("/")
    if content not in CONTENT_FOLDERS or not file_name:
        raise ProxmoxError(f"unable to parse volume name '{name}'")
    return content, None


def check_volume_access(caller: Caller, volid: str, vmid: int | None = None) -> None:
    if volid.startswith("/"):
        raise ProxmoxError("Only root can pass arbitrary filesystem paths.")
    path, (_, owner) = f"/storage/{storage_of(volid)}", classify(volid)
    if caller.has(path, "Datastore.Allocate"):
        return
    if owner is None:
        caller.need(path, "Datastore.AllocateSpace", "Datastore.Audit")
    elif owner != vmid:
        caller.need(path, "Datastore.Audit")
        caller.need(f"/vms/{owner}", "VM.Config.Disk")


class Storage:
    """One place where volumes live: every host has its own, unless the storage is shared."""

    def __init__(self, layout: StorageLayout) -> None:
        self.layout = layout
        self.name = layout.name
        self.is_file_based = layout.type in _FILE_BASED
        self.volumes: dict[str, Volume] = {}

    @property
    def used_bytes(self) -> int:
        return sum(volume.file_bytes or volume.size_bytes for volume in self.volumes.values())

    def volume(self, volid: str) -> Volume:
        if volid not in self.volumes:
            raise ProxmoxError(f"volume '{volid}' does not exist")
        return self.volumes[volid]

    def path(self, volid: str) -> str:
        name = volid.partition(":")[2]
        if not self.is_file_based:
            return f"/dev/{self.name}/{name}"
        root = "/var/lib/vz" if self.name == "local" else f"/mnt/pve/{self.name}"
        content, _, file_name = name.partition("/")
        if content in CONTENT_FOLDERS:
            return f"{root}/{CONTENT_FOLDERS[content]}/{file_name}"
        return f"{root}/images/{name}"

    def allocate(self, vmid: int, size_bytes: int, disk_format: str, name: str = "") -> Volume:
        if disk_format != "raw" and not self.is_file_based:
            raise ProxmoxError(f"unsupported format '{disk_format}'")
        name = name or self._free_name(vmid, disk_format)
        if not name.startswith(f"vm-{vmid}-"):
            raise ProxmoxError(f"illegal name '{name}' - should be 'vm-{vmid}-*'")
        if self.is_file_based and not name.endswith(f".{disk_format}"):
            raise ProxmoxError(f"illegal name '{name}' - wrong extension for format")
        volid = f"{self.name}:{vmid}/{name}" if self.is_file_based else f"{self.name}:{name}"
        if volid in self.volumes:
            raise ProxmoxError(f"disk image '{self.path(volid)}' already exists")
        self.volumes[volid] = Volume(volid, disk_format, self.rounded(size_bytes))
        return self.volumes[volid]

    def file_name(self, stem: str, disk_format: str) -> str:
        return f"{stem}.{disk_format}" if self.is_file_based else stem

    def rounded(self, size_bytes: int) -> int:
        extent = _EXTENT_BYTES.get(self.layout.type, KIB)
        return -(-size_bytes // extent) * extent

    def _free_name(self, vmid: int, disk_format: str) -> str:
        taken = {re.split("[:/]", volid)[-1].partition(".")[0] for volid in self.volumes}
        stems = (f"vm-{vmid}-disk-{number}" for number in itertools.count())
        return self.file_name(next(stem for stem in stems if stem not in taken), disk_format)
