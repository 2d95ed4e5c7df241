"""What the nodes run."""

import contextlib
from concurrent.futures import Executor

from cluster.clients.talosctl import TalosctlError, TalosNode, talos_node
from cluster.plan.images import Schematic
from cluster.plan.observed import LiveNode, Software
from cluster.plan.records import NodeRecord
from cluster.render.machine_config import MachineConfig
from cluster.spec.members import Role
from cluster.spec.problems import Problem, Refused
from cluster.survey.conditions import has_secure_boot
from cluster.survey.state import State


def ask_nodes(state: State, pool: Executor) -> dict[str, LiveNode]:
    """Ask every installed node at once. Those that do not answer are left out."""
    installed = [node for node in state.stack.nodes.values() if node.installed]
    if not installed:
        return {}
    if state.authorities is None:
        raise Refused(
            Problem(
                "the nodes cannot be asked what they run without the stack's secrets.",
                "Run `just up`, or export PULUMI_CONFIG_PASSPHRASE: "
                "a passphrase typed at Pulumi's prompt does not reach this program.",
            )
        )
    talosconfig = state.authorities.talosconfig()
    answers = pool.map(lambda node: _find(node.record, talosconfig), installed)
    return {node.record.name: live for node, live in zip(installed, answers, strict=True) if live}


def _find(record: NodeRecord, talosconfig: str) -> LiveNode | None:
    for address in record.known_addresses:
        with contextlib.suppress(TalosctlError), talos_node(address, talosconfig) as node:
            if live := ask_node(node, record):
                return live
    return None


def ask_node(node: TalosNode, record: NodeRecord) -> LiveNode | None:
    active, staged = node.configs()
    config = MachineConfig(active)
    # An address that it has left may belong to another node by now.
    if config.hostname != record.name:
        return None
    schematic_id = node.schematic_id() or Schematic(()).id
    services = node.services()
    vital = ("etcd", "kubelet") if record.role is Role.CONTROL_PLANE else ("kubelet",)
    ailing = (name for name in vital if name not in services or not services[name].healthy)
    return LiveNode(
        Software(node.version(), schematic_id, config.kubernetes_versions),
        runs_etcd="etcd" in services and services["etcd"].state == "Running",
        address=node.address,
        staged=staged is not None,
        sick=next(ailing, None),
        lacks_secure_boot=record.secure_boot and not has_secure_boot(node),
    )
