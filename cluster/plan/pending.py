"""What has been asked for, and waits for a restart."""

from collections.abc import Iterator, Sequence

from cluster.plan.model import NodePlan
from cluster.plan.observed import Guest, Observed
from cluster.spec.members import Member
from cluster.spec.problems import Problem


def outdated_options(member: Member, guest: Guest) -> list[str]:
    """The options that a running VM takes only by a power cycle, this run's edits included."""
    if guest.status != "running" or not guest.options:
        return []
    wanted = {"cores": str(member.settings.cores), "memory": str(member.settings.memory_mib)}
    differing = {key for key, value in wanted.items() if guest.options.get(key) != value}
    return sorted(differing | (set(guest.pending) - wanted.keys()))


def pending_restarts(nodes: Sequence[NodePlan], observed: Observed) -> Iterator[Problem]:
    for node in nodes:
        guest, live = observed.own_vm(node.name), observed.nodes.get(node.name)
        waiting = outdated_options(node.member, guest) if guest and not node.hold_vm else []
        if node.is_moving and live:
            waiting.append(f"the address {node.record.address.ip}")
        elif live and live.staged:
            waiting.append("a staged config")
        if waiting:
            yield Problem(
                f"pending until it restarts: {', '.join(waiting)}.",
                "Run `just restart` when it suits you, after this run.",
                key=node.name,
                warning=True,
            )
