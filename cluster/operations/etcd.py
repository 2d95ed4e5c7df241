"""etcd's members, their health, and what quorum can bear."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace

from cluster.clients.machine import EtcdMember, EtcdStatus
from cluster.clients.talosctl import TalosctlError
from cluster.observe import conditions
from cluster.operations.live import LiveCluster, Node, at_once
from cluster.spec.problems import Failed


def quorum_of(voters: int) -> int:
    return voters // 2 + 1


@dataclass(frozen=True)
class Etcd:
    members: tuple[EtcdMember, ...] = ()
    """Empty when no control plane could list them, which takes a leader."""
    healthy: frozenset[str] = frozenset()
    """The nodes whose member votes, passes its health check and follows a leader."""
    leader: str | None = None
    troubles: dict[str, str] = field(default_factory=dict)
    """What is wrong with each other control plane, and each member that is no node of ours."""

    @property
    def voters(self) -> int:
        return sum(not member.learner for member in self.members)

    @property
    def has_quorum(self) -> bool:
        return self.survives(())

    def survives(self, down: Collection[str]) -> bool:
        """Whether quorum holds while these nodes are down, and still members."""
        return len(self.healthy.difference(down)) >= quorum_of(self.voters)

    def survives_removal(self, name: str) -> bool:
        """Whether there is quorum to remove this node's member, and quorum afterwards."""
        left = sum(not member.learner and member.name != name for member in self.members)
        return self.has_quorum and len(self.healthy - {name}) >= quorum_of(left)

    def with_healthy(self, names: Collection[str]) -> "Etcd":
        """As it will be once these nodes are back."""
        back = {member.name for member in self.members if member.name in names}
        troubles = {name: trouble for name, trouble in self.troubles.items() if name not in back}
        return replace(self, healthy=self.healthy | back, troubles=troubles)

    def member_named(self, name: str) -> EtcdMember | None:
        return next((member for member in self.members if member.name == name), None)

    def __str__(self) -> str:
        count = f"{len(self.healthy)} of {self.voters} etcd members are healthy"
        troubles = (f"{name} {trouble}" for name, trouble in sorted(self.troubles.items()))
        return "; ".join([count if self.members else "etcd's members cannot be listed", *troubles])


@dataclass(frozen=True)
class _Answer:
    node: Node
    status: EtcdStatus | None = None
    trouble: str = ""


def look_at_etcd(cluster: LiveCluster, skip: Collection[str] = ()) -> Etcd:
    """Ask every control plane at once. Those in `skip` are known to be down. Never raises."""
    answers = at_once(
        lambda node: _Answer(node, None, "is down") if node.name in skip else _ask(cluster, node),
        cluster.control_planes,
    )
    members = _members(cluster, answers)
    by_id = {member.id: member for member in members}
    names = {answer.status.member_id: answer.node.name for answer in answers if answer.status}
    healthy, troubles, leader = set(), {}, None
    for answer in answers:
        member = by_id.get(answer.status.member_id) if answer.status else None
        if answer.trouble:
            troubles[answer.node.name] = answer.trouble
        elif not members:
            troubles[answer.node.name] = "could not list etcd's members"
        elif member is None or member.learner:
            troubles[answer.node.name] = "is not a voting member of etcd"
        elif answer.status:
            healthy.add(answer.node.name)
            leader = names.get(answer.status.leader_id or "", leader)
    ours = {node.name for node in cluster.control_planes}
    for member in members:
        if member.name not in ours and member.id not in names:
            troubles[member.name or member.id] = "is an etcd member, but no node of this cluster"
    return Etcd(members, frozenset(healthy), leader, troubles)


def may_have_etcd_data(cluster: LiveCluster, node: Node) -> bool:
    """Return False only if the node says that it has none."""
    try:
        return conditions.has_etcd_data(cluster.talos(node))
    except Failed:
        return True


def _ask(cluster: LiveCluster, node: Node) -> _Answer:
    try:
        machine = cluster.talos(node)
        service = machine.service("etcd")
    except TalosctlError:
        return _Answer(node, None, "does not answer")
    try:
        status = machine.etcd_status()
    except TalosctlError:
        return _Answer(node, None, f"has an etcd that does not answer ({service.state})")
    if status.leader_id is None:
        return _Answer(node, status, "sees no etcd leader")
    if status.errors or not service.healthy:
        cause = status.errors or service.last_event
        return _Answer(node, status, f"has an unhealthy etcd ({cause})")
    return _Answer(node, status)


def _members(cluster: LiveCluster, answers: list[_Answer]) -> tuple[EtcdMember, ...]:
    for answer in sorted(answers, key=lambda answer: bool(answer.trouble)):
        if answer.status and answer.status.leader_id:
            try:
                return tuple(cluster.talos(answer.node).etcd_members())
            except TalosctlError:
                continue
    return ()
