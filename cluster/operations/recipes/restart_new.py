"""`restart` for a cluster whose first run has not got as far as Kubernetes.

A staged edit may be what that run lacks. There is no lock to take yet, nothing to drain, and no
health to wait for.
"""

from collections.abc import Sequence

from cluster.clients.talosctl import TalosctlError
from cluster.operations.actions import gates, power
from cluster.operations.live import LiveCluster, Node, at_once
from cluster.operations.recipes.restart import pending
from cluster.operations.running import read_config
from cluster.operations.selection import select_nodes


def nodes_to_restart(
    cluster: LiveCluster, words: Sequence[str], pools: Sequence[str]
) -> list[Node]:
    """Return the named nodes, or else those that answer and wait for a restart."""

    def waits(node: Node) -> bool:
        try:
            configured = read_config(cluster, node)
        except TalosctlError:
            return False
        options = power.pending_options(cluster, node, power.own_vm(cluster, node))
        return bool(pending(node, options, configured))

    nodes = list(cluster.nodes.values())
    return select_nodes(cluster, words, pools) or [
        node for node, waiting in zip(nodes, at_once(waits, nodes), strict=True) if waiting
    ]


def restart_plainly(cluster: LiveCluster, node: Node) -> None:
    cluster.say(f"{node.name}: restarting")
    try:
        boot = cluster.talos(node).boot_id()
    except TalosctlError:
        # It hangs or has no config yet, so `up` is the one to wait for it.
        power.shut_down(cluster, node, force=True)
        power.start(cluster, node)
    else:
        power.power_cycle(cluster, node)
        gates.await_new_boot(cluster, node, boot, cluster.timeouts.boot)
