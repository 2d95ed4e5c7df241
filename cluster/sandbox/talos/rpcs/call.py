"""One call, on the node that it has reached."""

from collections.abc import AsyncIterator
from dataclasses import dataclass

from google.protobuf.message import Message
from grpclib import GRPCError, Status

from cluster.sandbox.talos.cluster import Cluster
from cluster.sandbox.talos.node import Node

Replies = AsyncIterator[Message]

ADMIN = frozenset({"os:admin"})
WAIT_SECONDS = 5


@dataclass(frozen=True)
class Call:
    node: Node
    roles: frozenset[str]

    def control_plane(self, what: str) -> Cluster:
        cluster = self.node.site.cluster_of(self.node)
        if not (cluster and self.node.is_control_plane):
            reason = f"{what} is only available on control plane nodes"
            raise GRPCError(Status.UNIMPLEMENTED, reason)
        return cluster
