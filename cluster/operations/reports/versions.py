"""What each node runs, beside what is pinned."""

from collections.abc import Sequence
from dataclasses import dataclass

from cluster.clients.kubernetes_objects import NODES, kubelet_version
from cluster.observe.nodes import Ask
from cluster.operations.live import LiveCluster, Node
from cluster.operations.recipes.upgrade import Target
from cluster.spec.problems import Failed


@dataclass(frozen=True)
class Comparison:
    running: str | None
    pinned: str | None

    @property
    def differs(self) -> bool:
        return bool(self.running and self.pinned and self.running != self.pinned)

    def shown(self, length: int | None = None) -> str:
        running = (self.running or "?")[:length]
        if self.pinned in (None, self.running):
            return running
        return f"{running} -> {str(self.pinned)[:length]}"


@dataclass(frozen=True)
class NodeVersions:
    name: str
    answers: bool
    talos: Comparison
    schematic: Comparison
    kubernetes: Comparison

    @property
    def differs(self) -> bool:
        return self.talos.differs or self.schematic.differs or self.kubernetes.differs


def compare_versions(cluster: LiveCluster, nodes: Sequence[Node]) -> list[NodeVersions]:
    pins, seen = cluster.spec.versions, cluster.observe(Ask.SOFTWARE, nodes)
    systems = {name: live.software for name, live in seen.nodes.items()}
    try:
        manifests = cluster.kubernetes.get(NODES)["items"]
    except Failed:
        manifests = []
    # A config may name a kubelet that never started.
    kubelets = {each["metadata"]["name"]: kubelet_version(each) for each in manifests}
    rows = []
    for node in nodes:
        system = systems.get(node.name)
        wanted = Target.of(cluster.spec, node.member).schematic_id if node.member else None
        found = {*system.kubernetes, kubelets.get(node.name)} if system else set()
        kubernetes = "+".join(map(str, sorted(filter(None, found))))
        rows.append(
            NodeVersions(
                node.name,
                system is not None,
                Comparison(str(system.talos) if system else None, str(pins.talos)),
                Comparison(system.schematic_id if system else None, wanted),
                Comparison(kubernetes or None, str(pins.kubernetes)),
            )
        )
    return rows
