"""Which image files the stack holds on Proxmox."""

from cluster.plan.images import BootImage
from cluster.plan.observed import Observed
from cluster.plan.records import NodeRecord


class Downloads:
    """A built node keeps the image that it began with, so that an upgrade downloads nothing."""

    def __init__(self, cluster: str, observed: Observed) -> None:
        self.cluster = cluster
        self.observed = observed
        self.declared: list[BootImage] = []

    def assign(self, record: NodeRecord) -> NodeRecord:
        """Point a new node at the one copy on shared storage, if there is one."""
        site = self.observed.site
        host = site.hosts.get(record.host) if site else None
        storage = host.storages.get(record.image_storage) if host else None
        if storage is None or not storage.shared or record.image_file:
            return record
        copies = [
            *sorted(self.observed.stack.images),
            *((image.host, image.volume) for image in self.declared),
        ]
        volume = record.image(self.cluster).volume
        holder = next((name for name, held in copies if held == volume), record.host)
        return record.model_copy(update={"image_host": holder})

    def keep(self, record: NodeRecord, needed: bool) -> None:
        """A given file is kept too, since its installer needs the schematic on the factory."""
        image = record.image(self.cluster)
        downloaded = (image.host, image.volume) in self.observed.stack.images
        if (needed or downloaded or image.given) and image not in self.declared:
            self.declared.append(image)
