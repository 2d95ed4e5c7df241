"""Talos disk images, from the Image Factory onto Proxmox storage."""

from collections.abc import Sequence

import pulumi
import pulumi_proxmoxve as proxmoxve
import pulumiverse_talos as talos

from cluster.plan.images import BootImage

_DOWNLOAD_SECONDS = 1800


class Images(pulumi.ComponentResource):
    def __init__(
        self, name: str, images: Sequence[BootImage], opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("talos-proxmox:index:Images", name, None, opts)
        # The factory serves no image of a schematic that was never posted to it. The id is in
        # the name because an edited Schematic would keep its old one.
        schematics = {
            schematic: talos.imagefactory.Schematic(
                f"{name}-schematic-{schematic.id[:12]}",
                schematic=schematic.text,
                opts=pulumi.ResourceOptions(parent=self),
            )
            for schematic in dict.fromkeys(image.schematic for image in images)
        }
        self.files = {
            image: proxmoxve.download.File(
                f"{name}-{image.host}-{image.storage}-{image.file_name}",
                content_type="import",
                node_name=image.host,
                datastore_id=image.storage,
                file_name=image.file_name,
                url=image.url,
                overwrite=False,
                # A refresh while the host is down forgets the file, which is then still there.
                overwrite_unmanaged=True,
                upload_timeout=_DOWNLOAD_SECONDS,
                opts=pulumi.ResourceOptions(parent=self, depends_on=[schematics[image.schematic]]),
            )
            for image in images
        }
        self.register_outputs({})
