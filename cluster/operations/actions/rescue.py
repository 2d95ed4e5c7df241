"""Saving etcd before a control plane is deleted or wiped."""

from collections.abc import Sequence
from dataclasses import replace

from cluster.clients.talosctl import TalosctlError
from cluster.observe.etcd import Etcd
from cluster.operations.actions.snapshots import FOLDER, snapshot_before
from cluster.operations.live import LiveCluster, Node, at_once
from cluster.operations.procedure import Action, Stage, note
from cluster.spec.problems import Failed

FORCE_FLAG = "--force"


def etcd_state(cluster: LiveCluster, node: Node) -> str | None:
    """Return the state of the node's etcd service, or None if the node does not answer."""
    try:
        return cluster.talos(node).service("etcd").state
    except TalosctlError:
        return None


def rescue(
    cluster: LiveCluster, recipe: str, etcd: Etcd, alive: Sequence[Node], forced: bool
) -> Stage:
    """Return the stage that saves etcd from a healthy member, or else from any that runs.

    `alive` are the nodes that may answer. Unless `forced`, a failed snapshot stops the run."""
    if not etcd.healthy:
        planes = [node for node in alive if node.is_control_plane]
        states = at_once(lambda node: (node.name, etcd_state(cluster, node)), planes)
        etcd = replace(etcd, healthy=frozenset(n for n, state in states if state == "Running"))
    if not etcd.healthy:
        return note("No etcd member answers, so no snapshot of it can be saved first.")

    def save() -> None:
        try:
            snapshot_before(cluster, etcd, recipe)
        except Failed as failure:
            if not forced:
                raise Failed(
                    f"{failure}\nNo node was touched. {FORCE_FLAG} goes on without a snapshot."
                ) from None
            cluster.say(f"Going on without a copy of etcd as it is now. {failure}")

    return Action(save, [f"First, a snapshot of etcd as it is now is saved and kept in {FOLDER}."])
