"""Image Factory schematics, and the names that follow from them."""

import hashlib
from dataclasses import dataclass

from cluster.spec.versions import Version

FACTORY = "factory.talos.dev"
PLATFORM = "nocloud"


@dataclass(frozen=True)
class Schematic:
    extensions: tuple[str, ...]

    @property
    def text(self) -> str:
        """Byte for byte as the factory encodes it, since the id is the hash of that."""
        if not self.extensions:
            return "customization: {}\n"
        heading = "customization:\n    systemExtensions:\n        officialExtensions:\n"
        return heading + "".join(f"            - {name}\n" for name in self.extensions)

    @property
    def id(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


def installer_image(schematic_id: str, talos: Version) -> str:
    return f"{FACTORY}/{PLATFORM}-installer/{schematic_id}:{talos}"


@dataclass(frozen=True)
class BootImage:
    """One copy of a disk image on Proxmox storage."""

    cluster: str
    schematic: Schematic
    talos: Version
    storage: str
    host: str
    """The host that downloads it."""

    @property
    def url(self) -> str:
        return f"https://{FACTORY}/image/{self.schematic.id}/{self.talos}/{PLATFORM}-amd64.qcow2"

    @property
    def file_name(self) -> str:
        return f"talos-{self.cluster}-{self.schematic.id[:12]}-{self.talos}.qcow2"

    @property
    def volume(self) -> str:
        return f"{self.storage}:import/{self.file_name}"
