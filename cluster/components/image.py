"""Talos images, from an Image Factory onto Proxmox storage."""

from collections.abc import Sequence

import pulumi
import pulumi_proxmoxve as proxmoxve
import pulumiverse_talos as talos

from cluster.components.dynamic.first_boot import SiteSchematic
from cluster.plan.images import BootImage, Schematic
from cluster.spec.talos import PUBLIC_FACTORY

_DOWNLOAD_SECONDS = 1800


class Images(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        images: Sequence[BootImage],
        opts: pulumi.ResourceOptions | None = None,
        trusted_roots: str = "",
    ) -> None:
        super().__init__("talos-proxmox:index:Images", name, None, opts)
        # A factory serves no image of a schematic that was never posted to it.
        schematics = {
            (factory, schematic): self._post(name, factory, schematic, trusted_roots)
            for factory, schematic in dict.fromkeys((i.flavor.factory, i.schematic) for i in images)
        }
        self.files: dict[BootImage, pulumi.Resource] = {}
        for image in images:
            posted = schematics[image.flavor.factory, image.schematic]
            self.files[image] = posted if image.given else self._download(name, image, posted)
        self.register_outputs({})

    def _post(self, name: str, factory: str, schematic: Schematic, roots: str) -> pulumi.Resource:
        # The id is in the name because an edited Schematic would keep its old one.
        name, opts = f"{name}-schematic-{schematic.id[:12]}", pulumi.ResourceOptions(parent=self)
        if factory == PUBLIC_FACTORY:
            return talos.imagefactory.Schematic(name, schematic=schematic.text, opts=opts)
        host = factory.removeprefix("https://")
        return SiteSchematic(f"{name}-{host}", factory, schematic, roots, opts)

    def _download(self, name: str, image: BootImage, posted: pulumi.Resource) -> pulumi.Resource:
        return proxmoxve.download.File(
            f"{name}-{image.host}-{image.storage}-{image.file_name}",
            content_type=image.content,
            node_name=image.host,
            datastore_id=image.storage,
            file_name=image.file_name,
            url=image.url,
            overwrite=False,
            # A refresh while the host is down forgets the file, which is then still there.
            overwrite_unmanaged=True,
            upload_timeout=_DOWNLOAD_SECONDS,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[posted]),
        )
