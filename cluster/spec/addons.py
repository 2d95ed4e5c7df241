"""The `addons` block. Each add-on goes by its chart's name in versions.yaml."""

from typing import Literal

from pydantic import Field

from cluster.spec.fields import DnsName, HelmValues, Model, ProxmoxId

DEFAULT_STORAGE_CLASS = "proxmox"
CSI_DRIVERS = {"proxmox-csi": "csi.proxmox.sinextra.dev", "longhorn": "driver.longhorn.io"}


class Addon(Model):
    enabled: bool = Field(True, description="Whether to install it.")
    values: HelmValues = Field({}, description="Helm values, merged over ours.")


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


class Addons(Model):
    cilium: Addon = Field(Addon(), description="The CNI, which also replaces kube-proxy.")
    ccm: Addon = Field(
        Addon(), alias="proxmox-ccm", description="Gives nodes their region and zone."
    )
    csi: Csi = Field(Csi(), alias="proxmox-csi", description="Turns claims into Proxmox disks.")

    def by_chart(self) -> dict[str, Addon]:
        return {
            field.alias or name: getattr(self, name) for name, field in Addons.model_fields.items()
        }

    def enabled(self) -> list[str]:
        return [name for name, addon in self.by_chart().items() if addon.enabled]
