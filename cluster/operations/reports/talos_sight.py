"""What `talos-health` asks Talos."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cluster.clients.kubernetes_objects import NODES, readiness
from cluster.clients.machine import Machine
from cluster.clients.talosctl import TalosctlError, configs_in, secure_boot_in
from cluster.observe.relaying import ask_in_groups
from cluster.operations.live import LiveCluster, Node
from cluster.operations.running import Configured
from cluster.plan.model import api_url
from cluster.spec.problems import Failed

_FEW_NODES = 15


@dataclass(frozen=True)
class TalosSight:
    configured: Configured | None = None
    trouble: str | None = None
    secure_boot: bool | None = None
    """None unless the config asks for it and the node said."""
    api_trouble: str | None = None
    """Of a control plane's own API server."""


def look_at_talos(cluster: LiveCluster) -> dict[str, TalosSight]:
    nodes = list(cluster.nodes.values())
    ready = _ready_nodes(cluster) if len(nodes) > _FEW_NODES else []
    relays = [node for node in ready if node.is_control_plane]
    # Each control plane's own API server is asked too.
    workers = [node for node in ready if relays and not node.is_control_plane]

    def together(group: Sequence[Node]) -> dict[str, TalosSight]:
        return _through(cluster.talos(relays[0]), {node.addresses[0]: node for node in group})

    return ask_in_groups(nodes, workers, together, lambda node: {node.name: _alone(cluster, node)})


def _ready_nodes(cluster: LiveCluster) -> Sequence[Node]:
    """But those that are between two addresses."""
    try:
        manifests = cluster.kubernetes.get(NODES)["items"]
    except Failed:
        return []
    ready = {each["metadata"]["name"] for each in manifests if readiness(each) == "True"}
    return [n for n in cluster.nodes.values() if n.name in ready and len(n.addresses) == 1]


def _alone(cluster: LiveCluster, node: Node) -> TalosSight:
    try:
        machine = cluster.talos(node)
        sight = _through(machine, {machine.address: node})[node.name]
    except TalosctlError as error:
        foreign = "certificate" in str(error)
        return TalosSight(trouble="lacks this cluster's config" if foreign else "does not answer")
    try:
        if node.is_control_plane:
            cluster.dial_kubernetes(api_url(machine.address)).check_ready()
    except Failed as failure:
        return replace(sight, api_trouble=str(failure))
    return sight


def _through(machine: Machine, nodes: dict[str, Node]) -> dict[str, TalosSight]:
    """`nodes` is by address."""
    configs, security = machine.resources_at(list(nodes), "machineconfig"), {}
    if secured := [address for address, node in nodes.items() if node.record.secure_boot]:
        with contextlib.suppress(TalosctlError):
            security = machine.resources_at(secured, "securitystate")
    sights = {}
    for address, node in nodes.items():
        active, staged = configs_in(configs[address])
        configured = Configured(address, active, staged is not None)
        sights[node.name] = TalosSight(
            configured, secure_boot=secure_boot_in(security.get(address, []))
        )
    return sights
