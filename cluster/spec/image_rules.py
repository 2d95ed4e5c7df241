"""Whether each node's image in versions.yaml suits the way that it boots."""

import re
from collections.abc import Iterator

from cluster.spec.config import Config
from cluster.spec.members import Member
from cluster.spec.parse import Parsed, closest
from cluster.spec.problems import Problem
from cluster.spec.source import Source
from cluster.spec.versions import Image, Versions

GUEST_AGENT = "siderolabs/qemu-guest-agent"

_FROM_A_FACTORY = re.compile(r"/(?:(\w+)-)?installer(-secureboot)?/([0-9a-z]{32,})$")


def check_images(
    members: tuple[Member, ...],
    config: Parsed[Config],
    versions: Parsed[Versions],
    config_source: Source,
    versions_source: Source,
) -> Iterator[Problem]:
    images = versions.model.images
    for member in members:
        name, path = member.settings.image, member.where("image")
        if not (config.trusts(path) and versions.trusts(("images", name))):
            continue
        if name not in images:
            meant = closest(name, images)
            remedy = f"Did you mean `{meant}`?" if meant else "Add it under `images` there."
            message = f"{versions_source.name} has no image `{name}`."
            yield config_source.problem(path, message, remedy)
        elif config.trusts(*(("talos", key) for key in ("platform", "boot", "secure_boot"))):
            yield from _suits(config.model, name, images[name], versions_source)


def _suits(config: Config, name: str, image: Image, source: Source) -> Iterator[Problem]:
    if GUEST_AGENT not in image.extensions:
        cannot = "report their first address" if config.asks_agent else "be shut down cleanly"
        yield source.problem(
            ("images", name),
            f"has no guest agent, so its VMs cannot {cannot}.",
            f"Add `{GUEST_AGENT}` to its extensions.",
            warning=not config.asks_agent,
        )
    if image.file and (":iso/" in image.file) != config.talos.boots_from_iso:
        yield source.problem(
            ("images", name, "file"),
            f"is {'no' if config.talos.boots_from_iso else 'an'} ISO.",
            "Name an ISO with `talos.boot: iso` or SecureBoot, and an `import` file without.",
        )
    if fault := _installer_fault(config, image.installer or ""):
        remedy = "Copy it from the Image Factory's page, less its tag."
        yield source.problem(("images", name, "installer"), fault, remedy)


def _installer_fault(config: Config, installer: str) -> str | None:
    """With the wrong one, a node installs and then does not boot, or boots without its address."""
    talos = config.talos
    if (parts := _FROM_A_FACTORY.search(installer)) is None:
        return None
    if not re.fullmatch("[0-9a-f]{64}", parts[3]):
        return "does not end in a schematic id, which has 64 hexadecimal digits."
    if bool(parts[2]) != talos.secure_boot:
        return f"is {'' if parts[2] else 'not '}for SecureBoot, unlike `talos.secure_boot`."
    if (platform := parts[1] or "metal") != talos.platform:
        return f"is for the platform {platform}, but `talos.platform` is {talos.platform}."
    return None
