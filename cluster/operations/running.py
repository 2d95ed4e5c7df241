"""What the nodes run at this moment."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cluster.clients.talosctl import TalosctlError
from cluster.operations.live import LiveCluster, Node, at_once
from cluster.plan.images import Schematic
from cluster.render.machine_config import MachineConfig
from cluster.spec.versions import Version


@dataclass(frozen=True)
class Configured:
    """What a single question tells about a node."""

    address: str
    config: str = field(repr=False)
    staged: bool

    @property
    def kubernetes(self) -> frozenset[Version]:
        return MachineConfig(self.config).kubernetes_versions


@dataclass(frozen=True)
class System(Configured):
    talos: Version
    schematic_id: str


def read_config(cluster: LiveCluster, node: Node) -> Configured:
    machine = cluster.talos(node)
    active, staged = machine.configs()
    return Configured(machine.address, active, staged is not None)


def read_system(cluster: LiveCluster, node: Node) -> System:
    configured = read_config(cluster, node)
    machine = cluster.dial_talos(configured.address)
    schematic_id = machine.schematic_id() or Schematic(()).id
    return System(**vars(configured), talos=machine.version(), schematic_id=schematic_id)


def read_systems(cluster: LiveCluster, nodes: Iterable[Node]) -> dict[str, System]:
    """Those that do not answer are left out."""

    def ask(node: Node) -> tuple[str, System | None]:
        try:
            return node.name, read_system(cluster, node)
        except TalosctlError:
            return node.name, None

    return {name: system for name, system in at_once(ask, nodes) if system}


def kubernetes_versions(systems: dict[str, System]) -> list[Version]:
    """The oldest first."""
    return sorted({version for system in systems.values() for version in system.kubernetes})
