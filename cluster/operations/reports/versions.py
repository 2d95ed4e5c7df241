"""What each node runs, beside what is pinned."""

from collections.abc import Sequence
from dataclasses import dataclass

from cluster.clients.kubernetes_objects import NODES, kubelet_version
from cluster.observe.nodes import Ask
from cluster.operations.live import LiveCluster, Node
from cluster.plan.change import as_text
from cluster.plan.changes import changes
from cluster.plan.images import installed_schematic
from cluster.plan.software import with_kubelets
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
    spec, seen = cluster.spec, cluster.observe(Ask.SOFTWARE, nodes)
    try:
        manifests = cluster.kubernetes.get(NODES)["items"]
    except Failed:
        manifests = []
    kubelets = {each["metadata"]["name"]: kubelet_version(each) for each in manifests}
    found = {(each.node, each.key): each for each in changes(spec, with_kubelets(seen, kubelets))}

    def compare(node: Node, key: str, pinned: object, unpinned: object = None) -> Comparison:
        """Compare one of the node's versions. If nothing is pinned, it runs `unpinned`."""
        if node.name not in seen.nodes:
            return Comparison(None, as_text(pinned))
        if change := found.get((node.name, key)):
            return Comparison(change.running, change.wanted)
        return Comparison(as_text(pinned or unpinned), as_text(pinned))

    def row(node: Node) -> NodeVersions:
        live, member = seen.nodes.get(node.name), node.member
        schematic_id = member and installed_schematic(spec.image_for(member))
        return NodeVersions(
            node.name,
            live is not None,
            compare(node, "talos", member and spec.versions.talos, live and live.software.talos),
            compare(node, "image", schematic_id, live and live.software.schematic_id),
            compare(node, "kubernetes", spec.versions.kubernetes),
        )

    return list(map(row, nodes))
