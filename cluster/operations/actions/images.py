"""The images that a recipe takes out of the state, because Pulumi could not delete them."""

from collections.abc import Collection, Iterable

from cluster.clients.proxmox import Proxmox
from cluster.plan.observed import Site, Stack
from cluster.spec.problems import Problem

Image = tuple[str, str]
"""The host and the volume of an image."""


def stranded_images(seen: Site, stack: Stack, leaving: Collection[str]) -> set[Image]:
    """Return the images that no remaining node needs, and whose host is off."""
    assert stack.record
    staying = (node.record for name, node in stack.nodes.items() if name not in leaving)
    needed = {(node.image_host, node.image(stack.record.name).volume) for node in staying}
    return {image for image in stack.images - needed if not seen.is_online(image[0])}


def missing_images(proxmox: Proxmox, seen: Site, stack: Stack) -> set[Image]:
    """Return the images that only the state has, as after a host was installed anew."""
    missing = set()
    for host, volume in stack.images:
        storage, _, path = volume.partition(":")
        if host in seen.hosts and storage in seen.hosts[host].storages:
            # A list with the storage's backups in it may take too long.
            content = path.partition("/")[0]
            listed = proxmox.get("nodes", host, "storage", storage, "content", content=content)
            if all(each["volid"] != volume for each in listed):
                missing.add((host, volume))
    return missing


def image_clean_up(images: Iterable[Image]) -> list[Problem]:
    return [
        Problem(f"An image stays on {host}.", f"Run there: pvesm free {volume}", warning=True)
        for host, volume in sorted(images)
    ]
