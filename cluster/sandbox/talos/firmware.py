"""Which image a VM boots."""

from dataclasses import dataclass

from cluster.sandbox.hardware import BootDisk, Image, Machine


class NoBoot(Exception):
    """The console shows this, and nothing answers."""


@dataclass(frozen=True)
class Boot:
    image: Image
    disk: BootDisk | None
    """None for an ISO."""
    is_verified: bool = False


def choose(machine: Machine) -> Boot:
    """The first medium in the boot order that the firmware accepts."""
    media = [(machine.disk.image if machine.disk else None, machine.disk), (machine.iso(), None)]
    refusals = []
    for image, disk in reversed(media) if machine.boots_iso_first else media:
        if image is None:
            continue
        if refusal := _refusal(machine, image):
            refusals.append(refusal)
        elif disk is None and any(drive.contents.image for drive in machine.drives):
            raise NoBoot("Talos is already installed to disk but booted from another media")
        else:
            return Boot(image, disk, _verifies(machine))
    raise NoBoot(next(iter(refusals), "no bootable device"))


def _verifies(machine: Machine) -> bool:
    return bool(machine.efi and machine.efi.supports_secure_boot and machine.efi.keys)


def _refusal(machine: Machine, image: Image) -> str | None:
    efi = machine.efi
    if efi is None:
        return "a SecureBoot image needs UEFI" if image.secure_boot else None
    if efi.supports_secure_boot and not efi.keys and image.secure_boot and image.is_iso:
        efi.keys = image.signer
    if _verifies(machine) and not (image.secure_boot and image.signer == efi.keys):
        return f"Access Denied: the image is not signed with the enrolled keys ({efi.keys})"
    return None
