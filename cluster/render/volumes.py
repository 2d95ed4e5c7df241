"""Where Talos installs itself, its data volumes, and their encryption."""

from collections.abc import Iterator

from cluster.plan.model import NodePlan
from cluster.render.documents import Document, document

INSTALL_DISK = "/dev/sda"

# LUN 0 on a virtio SCSI controller, which is scsi0. The numbers before it vary between boots.
_BOOT_DISK_BUS_PATH = "*/virtio*/host*:0:0:0"
_KEYS: dict[str, Document] = {
    "tpm": {"tpm": {"checkSecurebootStatusOnEnroll": True}},
    "node-id": {"nodeID": {}},
}


def install_target(node: NodePlan) -> Document:
    """Linux names disks in the order in which they answer. Talos prefers a selector to `disk`."""
    selector = {"diskSelector": {"busPath": _BOOT_DISK_BUS_PATH}} if node.record.data_disks else {}
    return {"disk": INSTALL_DISK, **selector}


def volume_documents(node: NodePlan) -> Iterator[Document]:
    key = _KEYS.get(node.record.encryption or "")
    encrypted = {"encryption": {"provider": "luks2", "keys": [{"slot": 0, **key}]}} if key else {}
    for name in ("STATE", "EPHEMERAL") if encrypted else ():
        yield document("VolumeConfig", name=name, **encrypted)
    for name in node.record.data_disks or ():
        provisioning = {
            "diskSelector": {"match": f'disk.serial == "{name}" && !system_disk'},
            "minSize": "512MiB",
            "grow": True,
        }
        yield document("UserVolumeConfig", name=name, provisioning=provisioning, **encrypted)
