"""Image Factory schematics, and the names that follow from them."""

import hashlib
import re
from dataclasses import dataclass

from cluster.spec.talos import PUBLIC_FACTORY, Talos
from cluster.spec.versions import Image, Version


@dataclass(frozen=True)
class Schematic:
    extensions: tuple[str, ...]
    kernel_args: tuple[str, ...] = ()

    @classmethod
    def of(cls, image: Image) -> "Schematic":
        return cls(image.extensions, image.kernel_args)

    @property
    def text(self) -> str:
        """Byte for byte as the factory encodes it, since the id is the hash of that."""
        lines = []
        if self.kernel_args:
            lines += ["extraKernelArgs:", *(f"    - {each}" for each in self.kernel_args)]
        if self.extensions:
            lines += ["systemExtensions:", "    officialExtensions:"]
            lines += (f"        - {name}" for name in self.extensions)
        return "\n    ".join(["customization:" if lines else "customization: {}", *lines]) + "\n"

    @property
    def id(self) -> str:
        return hashlib.sha256(self.text.encode()).hexdigest()


@dataclass(frozen=True)
class Flavor:
    """Which of a factory's builds of a schematic."""

    factory: str = PUBLIC_FACTORY
    platform: str = "nocloud"
    secure_boot: bool = False
    is_iso: bool = False

    @classmethod
    def of(cls, talos: Talos) -> "Flavor":
        return cls(talos.factory, talos.platform, talos.secure_boot, talos.boots_from_iso)

    @property
    def signed(self) -> str:
        return "-secureboot" if self.secure_boot else ""

    def installer(self, image: Image, schematic_id: str, talos: Version) -> str:
        host = self.factory.removeprefix("https://")
        from_factory = f"{host}/{self.platform}-installer{self.signed}/{schematic_id}"
        return f"{image.installer or from_factory}:{talos}"


def installed_schematic(image: Image) -> str | None:
    """The id that a node reports after an upgrade. Unknown if no factory built the installer."""
    if image.installer is None:
        return Schematic.of(image).id
    named = re.search(r"/([0-9a-f]{64})$", image.installer)
    return named[1] if named else None


@dataclass(frozen=True)
class BootImage:
    """One copy of a disk image or an ISO on Proxmox storage."""

    cluster: str
    schematic: Schematic
    talos: Version
    storage: str
    host: str
    """The host that downloads it."""
    flavor: Flavor = Flavor()
    given: str | None = None
    """The volume, where the user has put it there."""

    @property
    def content(self) -> str:
        return "iso" if self.flavor.is_iso else "import"

    @property
    def url(self) -> str:
        flavor = self.flavor
        file = f"{flavor.platform}-amd64{flavor.signed}.{self._extension}"
        return f"{flavor.factory}/image/{self.schematic.id}/{self.talos}/{file}"

    @property
    def file_name(self) -> str:
        flavor = self.flavor
        kind = f"{'-metal' if flavor.platform == 'metal' else ''}{flavor.signed}"
        # Two factories sign with different keys, so their files must not pass for each other.
        if flavor.factory != PUBLIC_FACTORY:
            kind += f"-{hashlib.sha256(flavor.factory.encode()).hexdigest()[:6]}"
        return f"talos-{self.cluster}-{self.schematic.id[:12]}-{self.talos}{kind}.{self._extension}"

    @property
    def volume(self) -> str:
        return self.given or f"{self.storage}:{self.content}/{self.file_name}"

    @property
    def _extension(self) -> str:
        return "iso" if self.flavor.is_iso else "qcow2"
