"""Restarting a node by a power cycle, since a reboot from within keeps the old hardware."""

from collections.abc import Sequence

from cluster.operations.actions import gates, power
from cluster.operations.actions.annotations import RESTARTED_FROM, set_mark
from cluster.operations.live import LiveCluster, Node
from cluster.operations.roll_steps import Effect, Step
from cluster.plan.observed import LiveNode
from cluster.spec.problems import Failed


def pending(node: Node, options: Sequence[str], configured: LiveNode | None) -> list[str]:
    """Return what a restart would apply. `options` are the VM's pending ones."""
    address = str(node.record.address.ip)
    if not (configured and configured.staged):
        return list(options)
    return [*options, "a staged config" if configured.address == address else f"address {address}"]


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
    options = power.pending_options(cluster, node, power.own_vm(cluster, node))
    if waiting := pending(node, options, cluster.read(node)):
        raise Failed(f"{node.name} has restarted, and still waits for {', '.join(waiting)}.")
