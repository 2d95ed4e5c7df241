"""The edits to a built VM that the Proxmox provider would skip, or make at a cost."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from cluster.plan.model import NodePlan, OverlayPlan
from cluster.plan.observed import Guest, Observed
from cluster.spec.problems import Problem


def with_vm_options(node: NodePlan, sdn: OverlayPlan | None, observed: Observed) -> NodePlan:
    """Return the node with what has to be written to its VM, or reset in it."""
    if (known := observed.built.get(node.name)) is None:
        return node
    guest = observed.own_vm(node.name)
    options = dict(_options(node, guest, sdn)) if guest and not node.hold_vm else {}
    return replace(
        node,
        vm_options=options if options or known.has_vm_options else None,
        sticky_arguments=known.sticky_arguments,
    )


def _options(
    node: NodePlan, guest: Guest, sdn: OverlayPlan | None
) -> Iterator[tuple[str, str | None]]:
    if "rng0" in guest.upcoming and not node.member.settings.rng:
        yield "rng0", None
    # The provider would write all NICs anew, without whatever else was set on them by hand.
    if sdn and node.name in sdn.mtus.editable and (nic := guest.upcoming.get("net0")):
        wanted = f"mtu={sdn.mtus.wanted}"
        if wanted not in nic.split(","):
            yield "net0", ",".join([re.sub(r",mtu=\d+", "", nic), wanted])


def check_pools(nodes: Sequence[NodePlan]) -> Iterator[Problem]:
    """The provider takes no VM out of a pool."""
    for node in nodes:
        if "pool_id" in node.sticky_arguments and not node.member.settings.vm.get("pool_id"):
            yield Problem(
                "its VM stays in its pool, although `vm.pool_id` is gone.",
                f"Run on a host: pveum pool modify POOL --vms {node.record.vmid} --delete 1",
                key=node.name,
                warning=True,
            )
