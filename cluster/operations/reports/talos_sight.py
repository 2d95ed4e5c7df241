"""What `talos-health` asks Talos. Each talosctl costs a process, so workers share them."""

import contextlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

from cluster.clients.machine import Machine
from cluster.clients.talosctl import TalosctlError, configs_in, secure_boot_in
from cluster.operations.drain import NODES, readiness
from cluster.operations.live import LiveCluster, Node, at_once
from cluster.operations.running import Configured
from cluster.plan.model import api_url
from cluster.spec.problems import Failed

_GROUP = 15


@dataclass(frozen=True)
class TalosSight:
    configured: Configured | None = None
    trouble: str | None = None
    secure_boot: bool | None = None
    """None unless the config asks for it and the node said."""
    api_trouble: str | None = None
    """Of a control plane's own API server."""


def wants_secure_boot(node: Node) -> bool:
    return node.record.secure_boot


def look_at_talos(cluster: LiveCluster) -> dict[str, TalosSight]:
    nodes = list(cluster.nodes.values())
    # One dead node would hold up its whole group.
    ready = _ready_nodes(cluster) if len(nodes) > _GROUP else []
    relay = next((node for node in ready if node.is_control_plane), None)
    shared = [node for node in ready if relay and not node.is_control_plane]
    groups = [shared[start : start + _GROUP] for start in range(0, len(shared), _GROUP)]
    groups += ([node] for node in nodes if node not in shared)

    def look(group: list[Node]) -> dict[str, TalosSight]:
        if relay and len(group) > 1:
            with contextlib.suppress(TalosctlError):
                return _through(cluster.talos(relay), {n.addresses[0]: n for n in group})
        return dict(at_once(lambda node: (node.name, _alone(cluster, node)), group))

    return {name: sight for found in at_once(look, groups) for name, sight in found.items()}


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
    if secured := [address for address, node in nodes.items() if wants_secure_boot(node)]:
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
