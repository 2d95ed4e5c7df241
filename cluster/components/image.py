"""Talos images, from an Image Factory onto Proxmox storage."""

import hashlib
from collections.abc import Sequence

import pulumi
import pulumi_proxmoxve as proxmoxve
import pulumiverse_talos as talos

from cluster.components.dynamic.first_boot import ImageBuild, SiteSchematic
from cluster.plan.images import BootImage, Schematic
from cluster.spec.talos import PUBLIC_FACTORY
from cluster.state.names import Component

_DOWNLOAD_SECONDS = 1800


class Images(pulumi.ComponentResource):
    def __init__(
        self,
        name: str,
        images: Sequence[BootImage],
        opts: pulumi.ResourceOptions | None = None,
        trusted_roots: str = "",
    ) -> None:
        super().__init__(Component.IMAGES, name, None, opts)
        # A factory serves no image of a schematic that was never posted to it.
        schematics = {
            (factory, schematic): self._post(name, factory, schematic, trusted_roots)
            for factory, schematic in dict.fromkeys((i.flavor.factory, i.schematic) for i in images)
        }
        self.files: dict[BootImage, pulumi.Resource] = {}
        builds: dict[str, pulumi.Resource] = {}
        for image in images:
            self.files[image] = posted = schematics[image.flavor.factory, image.schematic]
            if not image.given:
                if image.url not in builds:
                    builds[image.url] = self._build(name, image.url, trusted_roots, posted)
                self.files[image] = self._download(name, image, builds[image.url])
        self.register_outputs({})

    def _post(self, name: str, factory: str, schematic: Schematic, roots: str) -> pulumi.Resource:
        # The id is in the name because an edited Schematic would keep its old one.
        name, opts = f"{name}-schematic-{schematic.id[:12]}", pulumi.ResourceOptions(parent=self)
        if factory == PUBLIC_FACTORY:
            return talos.imagefactory.Schematic(name, schematic=schematic.text, opts=opts)
        host = factory.removeprefix("https://")
        return SiteSchematic(f"{name}-{host}", factory, schematic, roots, opts)

    def _build(self, name: str, url: str, roots: str, posted: pulumi.Resource) -> pulumi.Resource:
        opts = pulumi.ResourceOptions(parent=self, depends_on=[posted])
        digest = hashlib.sha256(url.encode()).hexdigest()[:12]
        return ImageBuild(f"{name}-build-{digest}", url, roots, opts)

    def _download(self, name: str, image: BootImage, built: pulumi.Resource) -> pulumi.Resource:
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
            opts=pulumi.ResourceOptions(parent=self, depends_on=[built]),
        )
