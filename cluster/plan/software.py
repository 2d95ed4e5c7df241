"""Which versions the nodes get: the running ones, since only an upgrade may move them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from cluster.plan.images import Flavor, Schematic
from cluster.plan.observed import Observed, StackNode
from cluster.plan.records import NodeRecord
from cluster.spec.load import Spec
from cluster.spec.members import Member
from cluster.spec.versions import Version


@dataclass(frozen=True)
class Running:
    talos: Version
    """The oldest version in the cluster, which new nodes get."""
    kubernetes: frozenset[Version]
    systems: dict[str, tuple[Version, str]]
    """The Talos version and schematic id of each built node."""

    @property
    def kubernetes_is_mixed(self) -> bool:
        return len(self.kubernetes) > 1


def running_software(spec: Spec, observed: Observed) -> Running:
    built = observed.built
    systems = {name: _system(node, observed) for name, node in built.items()}
    live = [software for node in observed.nodes.values() if (software := node.software_if_asked)]
    remembered = [node.applied for node in observed.stack.nodes.values() if node.applied]
    last_known = min((each.talos for each in remembered), default=spec.versions.talos)
    kubernetes = frozenset(version for each in live or remembered for version in each.kubernetes)
    return Running(
        min((talos for talos, _ in systems.values()), default=last_known),
        kubernetes or frozenset({spec.versions.kubernetes}),
        systems,
    )


def with_kubelets(observed: Observed, kubelets: Mapping[str, Version | None]) -> Observed:
    """Add the versions that the kubelets report, since a config may name one that never started."""
    nodes = dict(observed.nodes)
    for name, live in observed.nodes.items():
        if kubelet := kubelets.get(name):
            software = replace(live.software, kubernetes=live.software.kubernetes | {kubelet})
            nodes[name] = replace(live, software_if_asked=software)
    return replace(observed, nodes=nodes)


def _system(node: StackNode, observed: Observed) -> tuple[Version, str]:
    live = observed.nodes.get(node.record.name)
    if software := (live and live.software_if_asked) or node.applied:
        return software.talos, software.schematic_id
    return first_system(node.record)


def first_system(record: NodeRecord) -> tuple[Version, str]:
    schematic = Schematic(record.image_extensions, record.image_kernel_args)
    return Version.parse(record.image_talos), schematic.id


def wanted_schematic(spec: Spec, member: Member) -> Schematic:
    return Schematic.of(spec.image_for(member))


def wanted_installer(spec: Spec, member: Member, built: NodeRecord | None = None) -> str:
    """Name the installer of the pinned version, for the node's own platform and signing."""
    flavor = Flavor.of(spec.config.talos)
    if built:
        flavor = replace(built.flavor, factory=flavor.factory)
    schematic_id = wanted_schematic(spec, member).id
    return flavor.installer(spec.image_for(member), schematic_id, spec.versions.talos)
