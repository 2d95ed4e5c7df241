"""The membership and quorum of one etcd cluster. Its data lives in a single real etcd."""

import secrets
from collections.abc import Iterable
from dataclasses import dataclass, field

from cluster.sandbox.hardware import BootDisk
from cluster.sandbox.kubernetes.cluster import Kubernetes
from cluster.sandbox.talos.node import Node


@dataclass
class Member:
    disk: BootDisk
    hostname: str
    address: str
    id: int = field(default_factory=lambda: secrets.randbits(63) | 1 << 63)
    node: Node | None = None
    """Set while the member runs."""


class Etcd:
    def __init__(self, kubernetes: Kubernetes) -> None:
        self.kubernetes = kubernetes
        self.members: list[Member] = []
        self.leader: Member | None = None
        self.term = 1
        self.accepts_members = False

    @property
    def live_nodes(self) -> list[Node]:
        return [member.node for member in self.members if member.node]

    @property
    def has_quorum(self) -> bool:
        return 2 * len(self.live_nodes) > len(self.members)

    def member_on(self, node: Node) -> Member | None:
        return next((member for member in self.members if member.node is node), None)

    def observe(self, control_planes: Iterable[Node]) -> None:
        """See which members run, and elect a leader if there is none."""
        runnable = [node for node in control_planes if can_run_etcd(node)]
        for member in self.members:
            holders = (n for n in runnable if n.disk is member.disk and n.disk.has_etcd_data)
            member.node = next(holders, None)
        if not self.has_quorum:
            self.leader = None
            return
        if self.leader is None or self.leader.node is None:
            self.leader = next(member for member in self.members if member.node)
            self.term += 1
        for member in self.members:
            if member.node:
                member.address = peer_address(member.node) or member.address

    def add(self, node: Node) -> bool:
        """Talos first drops a member of its own name. etcd refuses a peer address twice."""
        hostname, address = node.network.hostname, peer_address(node)
        others = [member for member in self.members if member.hostname != hostname]
        if address is None or any(member.address == address for member in others):
            return False
        if self.leader not in others:
            self.leader = None
        self.members = [*others, Member(node.disk, hostname, address, node=node)]
        node.disk.has_etcd_data = True
        return True


def peer_address(node: Node) -> str | None:
    return node.address_within("cluster.etcd.advertisedSubnets")


def can_run_etcd(node: Node) -> bool:
    return node.can_run_workloads and peer_address(node) is not None
