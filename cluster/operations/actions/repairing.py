"""What the recipes that delete nodes share."""

import contextlib
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field

from cluster.clients.proxmox import Proxmox
from cluster.clients.stack import PulumiStack
from cluster.operations.actions.sync_state import clear_dead_lock
from cluster.plan.observed import Site, Stack
from cluster.spec.problems import Failed, Problem, Refused
from cluster.state.stack_state import StackState

Image = tuple[str, str]
"""Its host and its volume."""


@dataclass
class Outline:
    """A plan, as the user sees it."""

    lines: list[str] = field(default_factory=list)
    warnings: list[object] = field(default_factory=list)
    leftovers: list[Problem] = field(default_factory=list)
    """Shown before and after: what the user must clean up."""

    def add(self, heading: str, steps: Iterable[str]) -> None:
        self.lines += [heading, *(f"  - {step}" for step in steps)]


def claim_state(stack: PulumiStack) -> None:
    """A running `pulumi up` must stop us now, and not once a VM is deleted."""
    try:
        clear_dead_lock(stack, StackState.of(stack, secrets=False))
    except Failed as failure:
        raise Refused(Problem(str(failure), "Wait for that run, then try again.")) from None


@contextlib.contextmanager
def resumable(command: str) -> Iterator[None]:
    way = f"Run `just {command}` again to go on from here."
    try:
        yield
    except Failed as failure:
        raise Failed(f"{failure}\n{way}") from None
    except KeyboardInterrupt:
        raise Failed(f"Interrupted. {way}") from None


def stranded_images(seen: Site, stack: Stack, leaving: Collection[str]) -> set[Image]:
    """Those that Pulumi would fail to delete: no other node needs them, and their host is off."""
    assert stack.record
    staying = (node.record for name, node in stack.nodes.items() if name not in leaving)
    needed = {(node.image_host, node.image(stack.record.name).volume) for node in staying}
    return {image for image in stack.images - needed if not seen.is_online(image[0])}


def missing_images(proxmox: Proxmox, seen: Site, stack: Stack) -> set[Image]:
    """Those that are in the state alone, as after a host was installed anew."""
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
