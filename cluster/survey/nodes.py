"""What the nodes run."""

from concurrent.futures import Executor

from cluster.clients.talosctl import TalosctlError, talos_node
from cluster.plan.images import Schematic
from cluster.plan.observed import Bootstrap, LiveNode, Software, StackNode
from cluster.render.machine_config import MachineConfig
from cluster.spec.members import Role
from cluster.spec.problems import Problem, Refused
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
    about_etcd = state.stack.bootstrap in (Bootstrap.NOT_TRIED, Bootstrap.UNCERTAIN)
    answers = pool.map(lambda node: _ask(node, talosconfig, about_etcd), installed)
    return {node.record.name: live for node, live in zip(installed, answers, strict=True) if live}


def _ask(known: StackNode, talosconfig: str, about_etcd: bool) -> LiveNode | None:
    record = known.record
    try:
        with talos_node(str(record.address.ip), talosconfig) as node:
            software = Software(
                node.version(),
                node.schematic_id() or Schematic(()).id,
                MachineConfig(node.machine_config()).kubernetes_versions,
            )
            may_run_etcd = about_etcd and record.role is Role.CONTROL_PLANE
            return LiveNode(software, may_run_etcd and node.service("etcd").state == "Running")
    except TalosctlError:
        return None
