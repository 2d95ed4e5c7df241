"""The sidecars that every CSI driver has: the provisioner, the attacher and the registrar.

The real controller manager binds the claims, and says what to attach where.
"""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable
from typing import ClassVar

from cluster.sandbox.kubernetes.addons.program import Program
from cluster.sandbox.kubernetes.api import Manifest
from cluster.sandbox.kubernetes.containers import Container
from cluster.sandbox.kubernetes.kinds import (
    ATTACHMENT,
    CLAIM,
    NODE,
    STORAGE_CLASS,
    VOLUME,
    is_leaving,
    name_of,
)
from cluster.sandbox.kubernetes.proxmox_client import ProxmoxError
from cluster.sandbox.kubernetes.view import View

Step = Callable[[Container, View, Manifest], Awaitable[None]]

_SELECTED_NODE = "volume.kubernetes.io/selected-node"


class CsiController(Program, ABC):
    driver: ClassVar[str]

    @abstractmethod
    async def create(
        self, container: Container, view: View, volume: Manifest, node: Manifest | None
    ) -> Manifest:
        """Make the storage for this PersistentVolume, and return what its spec still lacks."""

    @abstractmethod
    async def destroy(self, container: Container, view: View, volume: Manifest) -> None: ...

    async def attach(self, container: Container, volume: Manifest, node: Manifest) -> None:
        return None

    async def detach(self, container: Container, volume: Manifest, node_name: str) -> None:
        return None

    async def lead(self, container: Container, view: View) -> None:
        claims, volumes, attachments = view.all(CLAIM), view.all(VOLUME), view.all(ATTACHMENT)
        for claim in claims:
            annotations = claim["metadata"].get("annotations", {})
            ours = annotations.get("volume.kubernetes.io/storage-provisioner") == self.driver
            if ours and not view.named(VOLUME, _volume_name(claim)) and not is_leaving(claim):
                await self._attempt(self._provision, container, view, claim)
        for each in attachments:
            if each["spec"]["attacher"] != self.driver:
                continue
            if is_leaving(each) or not each["status"]["attached"]:
                await self._attempt(self._follow, container, view, each)
        in_use = {each["spec"]["source"].get("persistentVolumeName") for each in attachments}
        for volume in volumes:
            spec = volume["spec"]
            state = volume["status"].get("phase"), spec["persistentVolumeReclaimPolicy"]
            unwanted = state == ("Released", "Delete") and name_of(volume) not in in_use
            if unwanted and spec.get("csi", {}).get("driver") == self.driver:
                await self._attempt(self._reclaim, container, view, volume)

    async def _attempt(self, step: Step, container: Container, view: View, it: Manifest) -> None:
        here = container.placement.host.name
        view.all(STORAGE_CLASS)
        if view.may(step.__name__, it["metadata"]["uid"], (self, it)):
            try:
                with view.refusals_logged(here):
                    await step(container, view, it)
            except ProxmoxError as error:
                view.tell("csi-failed", here, f"{name_of(it)}: {error}")

    async def _provision(self, container: Container, view: View, claim: Manifest) -> None:
        wanted, metadata = claim["spec"], claim["metadata"]
        storage_class = view.named(STORAGE_CLASS, wanted["storageClassName"])
        node = view.named(NODE, metadata["annotations"].get(_SELECTED_NODE, ""))
        if not storage_class or (storage_class["volumeBindingMode"] != "Immediate" and not node):
            return
        spec = {
            "accessModes": wanted["accessModes"],
            "capacity": wanted["resources"]["requests"],
            "claimRef": {key: metadata[key] for key in ("name", "namespace", "uid")},
            "csi": {"driver": self.driver, "volumeAttributes": storage_class.get("parameters", {})},
            "persistentVolumeReclaimPolicy": storage_class["reclaimPolicy"],
            "storageClassName": name_of(storage_class),
            "volumeMode": wanted["volumeMode"],
        }
        provisioned = {"annotations": {"pv.kubernetes.io/provisioned-by": self.driver}}
        volume = VOLUME.new(_volume_name(claim), metadata=provisioned, spec=spec)
        made = await self.create(container, view, volume, node)
        spec |= made | {"csi": spec["csi"] | made["csi"]}
        await view.ensure(VOLUME, volume)

    async def _follow(self, container: Container, view: View, attachment: Manifest) -> None:
        spec = attachment["spec"]
        volume = view.named(VOLUME, spec["source"]["persistentVolumeName"])
        node = view.named(NODE, spec["nodeName"])
        if is_leaving(attachment):
            if volume:
                await self.detach(container, volume, spec["nodeName"])
            await view.patch(ATTACHMENT, attachment, {"metadata": {"finalizers": []}})
        elif volume and node:
            held = {"finalizers": [f"external-attacher/{self.driver.replace('.', '-')}"]}
            await view.patch(ATTACHMENT, attachment, {"metadata": held})
            await self.attach(container, volume, node)
            await view.patch(ATTACHMENT, attachment, {"status": {"attached": True}})

    async def _reclaim(self, container: Container, view: View, volume: Manifest) -> None:
        await self.destroy(container, view, volume)
        await view.delete(VOLUME, volume)


async def register_node(view: View, name: str) -> None:
    """Have the controller manager attach this node's volumes."""
    if node := view.named(NODE, name):
        managed = {"volumes.kubernetes.io/controller-managed-attach-detach": "true"}
        await view.patch(NODE, node, {"metadata": {"annotations": managed}})


def unattached_volume(view: View, pod: Manifest) -> str | None:
    """The first of a pod's CSI volumes that its node does not have yet."""
    for source in pod["spec"].get("volumes", []):
        if "persistentVolumeClaim" not in source:
            continue
        name = source["persistentVolumeClaim"]["claimName"]
        claim = view.named(CLAIM, name, pod["metadata"]["namespace"])
        volume = claim and view.named(VOLUME, claim["spec"].get("volumeName", ""))
        if not volume or (
            "csi" in volume["spec"]
            and pod["spec"]["nodeName"] not in holders(view, name_of(volume))
        ):
            return str(source["name"])
    return None


def holders(view: View, volume_name: str) -> list[str]:
    """The nodes that a volume is attached to."""
    return [
        each["spec"]["nodeName"]
        for each in view.all(ATTACHMENT)
        if each["spec"]["source"].get("persistentVolumeName") == volume_name
        and each["status"]["attached"]
    ]


def _volume_name(claim: Manifest) -> str:
    return f"pvc-{claim['metadata']['uid']}"
