"""The add-ons that make volumes."""

from typing import Annotated, Literal

from pydantic import Field

from cluster.spec.addons.base import PROXMOX_CHARTS, Addon
from cluster.spec.fields import DnsName, Model, ProxmoxId, matching

DEFAULT_STORAGE_CLASS = "proxmox"

_WritablePath = Annotated[
    str,
    matching(
        r"/var(/\w[\w.-]*){2,}",
        "a folder that Talos lets Longhorn write to",
        "one in /var/lib or /var/mnt",
        "/var/mnt/longhorn",
    ),
]


class StorageClass(Model):
    storage: ProxmoxId = Field(description="The Proxmox storage that holds the volumes.")
    default: bool = Field(False, description="Whether claims that name no class get this one.")
    fstype: Literal["ext4", "xfs"] = Field("ext4", description="The volumes' file system.")
    reclaim_policy: Literal["Delete", "Retain"] = Field(
        "Delete", description="What happens to a volume when its claim is deleted."
    )
    volume_binding_mode: Literal["WaitForFirstConsumer", "Immediate"] = Field(
        "WaitForFirstConsumer", description="When a volume is made. Immediate needs shared storage."
    )
    cache: Literal["none", "directsync", "writethrough", "writeback"] | None = Field(
        None, description="The host's cache mode for the volumes."
    )
    ssd: bool = Field(False, description="Present the volumes as SSDs, with discard.")


class Csi(Addon):
    charts = ("proxmox-csi-plugin",)
    upstream = PROXMOX_CHARTS

    storage_classes: dict[DnsName, StorageClass] = Field(
        {}, description="StorageClasses by name, beside `proxmox` on `proxmox.storage`."
    )

    def all_classes(self, main_storage: str) -> dict[str, StorageClass]:
        """Every class by name, with exactly one default."""
        classes = {DEFAULT_STORAGE_CLASS: StorageClass(storage=main_storage)} | self.storage_classes
        if not any(storage_class.default for storage_class in classes.values()):
            ours = classes[DEFAULT_STORAGE_CLASS]
            classes[DEFAULT_STORAGE_CLASS] = ours.model_copy(update={"default": True})
        return dict(sorted(classes.items()))


class Longhorn(Addon):
    charts = ("longhorn",)
    upstream = "https://charts.longhorn.io"

    data_path: _WritablePath = Field(
        "/var/lib/longhorn", description="Where each node keeps its replicas."
    )
    replicas: int | None = Field(
        None, ge=1, le=20, description="Copies of a new volume; by default 3, or one a node."
    )
    default_class: bool = Field(
        False, description="Whether claims that name no class get Longhorn's."
    )
