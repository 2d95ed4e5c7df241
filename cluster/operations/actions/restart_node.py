"""Restarting a node by a power cycle, since a reboot from within keeps the old hardware."""

from collections.abc import Sequence

from cluster.observe.proxmox_details import read_options
from cluster.operations.actions import gates, power
from cluster.operations.actions.annotations import RESTARTED_FROM, set_mark
from cluster.operations.live import LiveCluster, Node
from cluster.operations.roll_steps import Effect, Step
from cluster.plan.changes import changes
from cluster.plan.observed import Guest, Observed, Site
from cluster.plan.pending import staged_for
from cluster.spec.problems import Failed


def waiting_for_restart(cluster: LiveCluster, node: Node, vm: Guest) -> list[str]:
    """Name what a restart would bring into force. Raise TalosctlError if the node is silent."""
    site = Site({}, {node.record.vmid: read_options(cluster.proxmox, node.record.vmid, vm)})
    seen = Observed(cluster.state.stack, site, {node.name: cluster.read(node)})
    return staged_for(changes(cluster.spec, seen), node.name)


def restart_step(
    cluster: LiveCluster, node: Node, waiting: Sequence[str], remember: bool = False
) -> Step:
    def act() -> None:
        boot = cluster.talos(node).boot_id()
        if remember:
            set_mark(cluster, node.name, RESTARTED_FROM, boot)
        power.power_cycle(cluster, node)
        gates.await_new_boot(cluster, node, boot, cluster.timeouts.boot)

    summary = f"restart for {', '.join(waiting)}" if waiting else "restart"
    return Step(
        node, summary, Effect.REBOOTS, act, lambda: _read_back(cluster, node), stops_vm=True
    )


def _read_back(cluster: LiveCluster, node: Node) -> None:
    if waiting := waiting_for_restart(cluster, node, power.own_vm(cluster, node)):
        raise Failed(f"{node.name} has restarted, and still waits for {', '.join(waiting)}.")
