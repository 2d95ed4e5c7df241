"""Which versions the nodes get: the running ones, since only an upgrade may move them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from cluster.plan.images import Flavor, Schematic, installed_schematic
from cluster.plan.observed import Observed, StackNode
from cluster.plan.records import NodeRecord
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
    remembered = [node.applied for node in observed.stack.nodes.values() if node.applied]
    last_known = min((each.talos for each in remembered), default=spec.versions.talos)
    kubernetes = frozenset(version for each in live or remembered for version in each.kubernetes)
    return Running(
        min((talos for talos, _ in systems.values()), default=last_known),
        kubernetes or frozenset({spec.versions.kubernetes}),
        systems,
    )


def _system(node: StackNode, observed: Observed) -> tuple[Version, str]:
    live = observed.nodes.get(node.record.name)
    if software := live.software if live else node.applied:
        return software.talos, software.schematic_id
    return first_system(node.record)


def first_system(record: NodeRecord) -> tuple[Version, str]:
    schematic = Schematic(record.image_extensions, record.image_kernel_args)
    return Version.parse(record.image_talos), schematic.id


def check_pins(spec: Spec, running: Running) -> Iterator[Problem]:
    pins, source = spec.versions, spec.versions_source
    newest = max((talos for talos, _ in running.systems.values()), default=pins.talos)
    if pins.talos.series < newest.series:
        yield talos_downgrade(spec, newest)
    else:
        yield from _talos_upgrades(spec, running)
    versions = " and ".join(map(str, sorted(running.kubernetes)))
    if running.kubernetes_is_mixed:
        yield source.problem(
            ("kubernetes",),
            f"nodes run {versions}, so edits to their machine configs wait.",
            f"Pin {max(running.kubernetes)}, and finish the upgrade with `just talos-upgrade-k8s`.",
            warning=True,
        )
    elif pins.kubernetes not in running.kubernetes:
        yield source.problem(
            ("kubernetes",),
            f"nodes run {versions} and keep it, whatever the pin.",
            f"Pin {versions}."
            if pins.kubernetes < max(running.kubernetes)
            else "Run `just talos-upgrade-k8s`.",
            warning=True,
        )


def talos_downgrade(spec: Spec, newest: Version) -> Problem:
    message = f"nodes run {newest}, and Talos cannot go back a minor to {spec.versions.talos}."
    return spec.versions_source.problem(("talos",), message, f"Pin {newest}.")


def _talos_upgrades(spec: Spec, running: Running) -> Iterator[Problem]:
    def is_behind(member: Member) -> bool:
        wanted_id = installed_schematic(spec.image_for(member))
        talos, schematic_id = running.systems.get(member.name, (running.talos, wanted_id))
        return talos != spec.versions.talos or wanted_id not in (None, schematic_id)

    if behind := sorted(member.name for member in filter(is_behind, spec.members)):
        yield spec.versions_source.problem(
            ("talos",),
            f"{', '.join(behind)} keep the Talos version and extensions that they run, "
            "whatever the pin.",
            "Run `just talos-upgrade`.",
            warning=True,
        )


def wanted_schematic(spec: Spec, member: Member) -> Schematic:
    return Schematic.of(spec.image_for(member))


def wanted_installer(spec: Spec, member: Member, built: NodeRecord | None = None) -> str:
    """What an upgrade to the pinned version installs. It keeps the platform and the signing."""
    flavor = Flavor.of(spec.config.talos)
    if built:
        flavor = replace(built.flavor, factory=flavor.factory)
    schematic_id = wanted_schematic(spec, member).id
    return flavor.installer(spec.image_for(member), schematic_id, spec.versions.talos)
