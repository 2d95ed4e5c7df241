"""Which versions the nodes get: the running ones, since only an upgrade may move them."""

from collections.abc import Iterator
from dataclasses import dataclass

from cluster.plan.images import Schematic, installer_image
from cluster.plan.observed import Observed, StackNode
from cluster.spec.load import Spec
from cluster.spec.members import Member
from cluster.spec.problems import Problem
from cluster.spec.versions import Version


@dataclass(frozen=True)
class Running:
    talos: Version
    """For new nodes: the oldest in the cluster."""
    kubernetes: frozenset[Version]
    systems: dict[str, tuple[Version, str]]
    """The Talos version and schematic id of each built node."""

    @property
    def kubernetes_is_mixed(self) -> bool:
        return len(self.kubernetes) > 1


def running_software(spec: Spec, observed: Observed) -> Running:
    built = observed.built
    systems = {name: _system(node, observed) for name, node in built.items()}
    live = [node.software for node in observed.nodes.values()]
    remembered = [node.applied for node in built.values() if node.applied]
    kubernetes = frozenset(version for each in live or remembered for version in each.kubernetes)
    return Running(
        min((talos for talos, _ in systems.values()), default=spec.versions.talos),
        kubernetes or frozenset({spec.versions.kubernetes}),
        systems,
    )


def _system(node: StackNode, observed: Observed) -> tuple[Version, str]:
    live = observed.nodes.get(node.record.name)
    if software := live.software if live else node.applied:
        return software.talos, software.schematic_id
    return Version.parse(node.record.image_talos), Schematic(node.record.image_extensions).id


def check_pins(spec: Spec, running: Running) -> Iterator[Problem]:
    pins, source = spec.versions, spec.versions_source
    newest = max((talos for talos, _ in running.systems.values()), default=pins.talos)
    if pins.talos.series < newest.series:
        yield source.problem(
            ("talos",),
            f"nodes run {newest}, and Talos cannot go back a minor to {pins.talos}.",
            f"Pin {newest}.",
        )
    else:
        yield from _talos_upgrades(spec, running)
    versions = " and ".join(map(str, sorted(running.kubernetes)))
    if running.kubernetes_is_mixed:
        yield source.problem(
            ("kubernetes",),
            f"nodes run {versions}, so edits to their machine configs wait.",
            f"Finish the upgrade: talosctl upgrade-k8s --to {max(running.kubernetes)}",
            warning=True,
        )
    elif pins.kubernetes not in running.kubernetes:
        yield source.problem(
            ("kubernetes",),
            f"nodes run {versions} and keep it, whatever the pin.",
            f"Pin {versions}."
            if pins.kubernetes < max(running.kubernetes)
            else f"Upgrade, one minor at a time: talosctl upgrade-k8s --to {pins.kubernetes}",
            warning=True,
        )


def _talos_upgrades(spec: Spec, running: Running) -> Iterator[Problem]:
    behind: dict[str, list[Member]] = {}
    for member in spec.members:
        wanted = (spec.versions.talos, Schematic(spec.extensions_for(member)).id)
        if running.systems.get(member.name, wanted) != wanted:
            behind.setdefault(installer_image(wanted[1], wanted[0]), []).append(member)
    for installer, members in behind.items():
        yield spec.versions_source.problem(
            ("talos",),
            f"{', '.join(sorted(member.name for member in members))} keep the Talos version "
            "and extensions that they run, whatever the pin.",
            f"Upgrade one node at a time: talosctl upgrade --nodes ADDRESS --image {installer}",
            warning=True,
        )
