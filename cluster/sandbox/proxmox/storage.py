"""Storages and the volumes on them."""

import itertools
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from cluster.sandbox.hardware import BootDisk, EfiStore, Image
from cluster.sandbox.layout import StorageLayout
from cluster.sandbox.proxmox.access import Caller
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import GIB, KIB, MIB
from cluster.sandbox.proxmox.tasks import Task

DOWNLOAD_BYTES = 200 * MIB
CONTENT_FOLDERS = {"import": "import", "iso": "template/iso", "vztmpl": "template/cache"}

# Roughly that of a Talos disk image.
_IMAGE_DISK_BYTES = 4248 * MIB
FILE_BASED = ("dir", "nfs", "cifs", "cephfs")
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
    efi: EfiStore = field(default_factory=lambda: EfiStore(supports_secure_boot=False))
    find_image: Callable[[], Image | None] | None = None
    """Set for a download. The Image Factory may learn of its schematic only later."""

    @property
    def image(self) -> Image | None:
        return self.find_image() if self.find_image else self.contents.image

    @property
    def written_bytes(self) -> int:
        return self.file_bytes or (min(self.size_bytes, GIB) if self.contents.image else 0)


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

    def __init__(self, layout: StorageLayout, lock_grants: list[bool]) -> None:
        self.layout = layout
        self.name = layout.name
        self.is_file_based = layout.type in FILE_BASED
        self.is_thick = layout.type == "lvm" or (layout.type == "zfspool" and not layout.sparse)
        self.holds_qcow2 = self.is_file_based or layout.volume_chains
        self.capacity_bytes = layout.size_gib * GIB
        self.volumes: dict[str, Volume] = {}
        self.creates: list[Task] = []
        """The tasks that made a VM with a volume here."""
        self._lock_grants = lock_grants

    @property
    def used_bytes(self) -> int:
        return sum(map(self.taken_by, self.volumes.values()))

    @property
    def free_bytes(self) -> int:
        return max(0, self.capacity_bytes - self.used_bytes)

    def taken_by(self, volume: Volume) -> int:
        return volume.size_bytes if self.is_thick else volume.written_bytes

    def lock(self) -> None:
        if not self._lock_grants or self._lock_grants.pop(0):
            return
        if self.layout.shared:
            raise ProxmoxError(f"cfs-lock 'storage-{self.name}' error: got lock request timeout")
        file = f"/var/lock/pve-manager/pve-storage-{self.name}"
        raise ProxmoxError(f"can't lock file '{file}' - got timeout")

    def add_file(self, volid: str, find_image: Callable[[], Image | None]) -> None:
        extension = volid.rpartition(".")[2]
        size_bytes = DOWNLOAD_BYTES if extension == "iso" else _IMAGE_DISK_BYTES
        self.volumes[volid] = Volume(
            volid, extension, size_bytes, DOWNLOAD_BYTES, find_image=find_image
        )

    def remove(self, volid: str) -> None:
        self.lock()
        self.volumes.pop(volid, None)

    def grow(self, volume: Volume, size_bytes: int) -> None:
        if self.layout.type in ("lvm", "lvmthin"):
            self.lock()
        size_bytes = self.rounded(size_bytes)
        if self.is_thick and size_bytes - volume.size_bytes > self.free_bytes:
            path = self.path(volume.volid)
            raise ProxmoxError(f"error resizing volume '{path}': Insufficient free space")
        volume.size_bytes = size_bytes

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
        self.lock()
        if disk_format != "raw" and not self.holds_qcow2:
            raise ProxmoxError(f"unsupported format '{disk_format}'")
        name = name or self._free_name(vmid, disk_format)
        if not name.startswith(f"vm-{vmid}-"):
            raise ProxmoxError(f"illegal name '{name}' - should be 'vm-{vmid}-*'")
        if self.is_file_based and not name.endswith(f".{disk_format}"):
            raise ProxmoxError(f"illegal name '{name}' - wrong extension for format")
        volid = f"{self.name}:{vmid}/{name}" if self.is_file_based else f"{self.name}:{name}"
        if volid in self.volumes:
            raise ProxmoxError(f"disk image '{self.path(volid)}' already exists")
        if self.is_thick and size_bytes > self.free_bytes:
            short = f'Volume group "{self.name}" has insufficient free space'
            raise ProxmoxError(f"lvcreate '{self.name}/{name}' error: {short}")
        self.volumes[volid] = Volume(volid, disk_format, self.rounded(size_bytes))
        return self.volumes[volid]

    def file_name(self, stem: str, disk_format: str) -> str:
        return f"{stem}.{disk_format}" if self.is_file_based or disk_format != "raw" else stem

    def rounded(self, size_bytes: int) -> int:
        extent = _EXTENT_BYTES.get(self.layout.type, KIB)
        return -(-size_bytes // extent) * extent

    def _free_name(self, vmid: int, disk_format: str) -> str:
        taken = {re.split("[:/]", volid)[-1].partition(".")[0] for volid in self.volumes}
        stems = (f"vm-{vmid}-disk-{number}" for number in itertools.count())
        return self.file_name(next(stem for stem in stems if stem not in taken), disk_format)
