"""A node's gRPC server: who is calling, and which nodes the call is for."""

import contextlib
import functools
import socket
from collections.abc import AsyncIterator
from typing import Any, Protocol

from google.protobuf.message import Message
from grpclib import GRPCError, Status
from grpclib.const import Cardinality, Handler
from grpclib.encoding.proto import ProtoCodec
from grpclib.server import Server, Stream

from cluster.sandbox.proxy import LOOPBACK
from cluster.sandbox.talos import api_pb2 as api
from cluster.sandbox.talos.apply import mode_name
from cluster.sandbox.talos.cluster import Cluster
from cluster.sandbox.talos.node import Node
from cluster.sandbox.talos.rpcs import RPCS, Call, Rpc
from cluster.sandbox.talos.tls import server_context

TALOS_PORT = 50000


class Directory(Protocol):
    def node_at(self, address: str) -> Node | None: ...

    def cluster_of(self, node: Node) -> Cluster | None: ...


class Apid:
    def __init__(self, node: Node, directory: Directory) -> None:
        self._node = node
        self._directory = directory
        self._in_maintenance = node.config is None
        self._context = server_context(node)

    @contextlib.asynccontextmanager
    async def serve(self) -> AsyncIterator[int]:
        # Left to choose, grpclib loads a google.rpc.Status that clashes with Pulumi's own copy.
        server = Server([self], codec=ProtoCodec())
        listener = socket.create_server((LOOPBACK, 0))
        await server.start(sock=listener, ssl=self._context)
        try:
            yield listener.getsockname()[1]
        finally:
            server.close()

    def __mapping__(self) -> dict[str, Handler]:
        return {
            rpc.path: Handler(
                functools.partial(self._handle, rpc),
                Cardinality.UNARY_STREAM if rpc.streams else Cardinality.UNARY_UNARY,
                rpc.request,
                _response_type(rpc),
            )
            for rpc in RPCS
        }

    async def _handle(self, rpc: Rpc, stream: Stream[Message, Message]) -> None:
        request = await stream.recv_message()
        assert request is not None
        assert stream.metadata is not None
        if not self._node.running or self._in_maintenance != (self._node.config is None):
            raise GRPCError(Status.UNAVAILABLE, "the connection is draining")
        roles = self._roles(stream)
        many = [str(target) for target in stream.metadata.getall("nodes", [])]
        one = [str(target) for target in stream.metadata.getall("node", [])]
        if self._in_maintenance:
            many = one = []
        elif not self._node.is_control_plane:
            targets = many or one
            if len(targets) > 1 or not all(map(self._is_local, targets)):
                raise GRPCError(Status.PERMISSION_DENIED, "no request forwarding")
            many = one = []
        if many and rpc.is_cosi:
            reason = f"one-2-many proxying is not supported for method {rpc.path}"
            raise GRPCError(Status.INVALID_ARGUMENT, reason)
        if many:
            replies = [r for each in many for r in await self._tagged(rpc, each, roles, request)]
        else:
            replies = await self._run(rpc, one[0] if one else LOOPBACK, roles, request)
        if not (rpc.streams or rpc.is_cosi):
            replies = [api.Replies(replies=[reply.SerializeToString() for reply in replies])]
        for reply in replies:
            await stream.send_message(_response_type(rpc).FromString(reply.SerializeToString()))

    async def _tagged(
        self, rpc: Rpc, target: str, roles: frozenset[str], request: Message
    ) -> list[Message]:
        """One node's share of a fan-out, in which a failure is a reply like any other."""
        origin = api.Origin(hostname=target)
        try:
            answers = await self._run(rpc, target, roles, request)
        except GRPCError as error:
            origin.error = f"rpc error: code = {_code(error.status)} desc = {error.message}"
            origin.status.code, origin.status.message = error.status.value, error.message or ""
            answers = [api.Empty()]
        replies = [api.Reply.FromString(answer.SerializeToString()) for answer in answers]
        for reply in replies:
            reply.origin.CopyFrom(origin)
        return list(replies)

    async def _run(
        self, rpc: Rpc, target: str, roles: frozenset[str], request: Message
    ) -> list[Message]:
        node = self._node if self._is_local(target) else self._directory.node_at(target)
        status = Status.UNKNOWN
        try:
            reached = self._reach(node, target)
            call = Call(reached, self._directory.cluster_of(reached), roles)
            replies = await rpc.run(call, request)
            status = Status.OK
            return replies
        except GRPCError as error:
            status = error.status
            raise
        finally:
            self._node.site.log.call(
                "talos",
                rpc.name,
                rpc.path,
                _loggable(request),
                node.name if node else None,
                status=_code(status),
            )

    def _reach(self, node: Node | None, target: str) -> Node:
        dialing = f"Error while dialing: dial tcp {target}:{TALOS_PORT}: connect:"
        if node is None:
            failure = f"{dialing} no route to host"
        elif node is self._node:
            return node
        elif node.config and not node.authority:
            failure = f"{dialing} connection refused"
        elif self._directory.cluster_of(node) is not self._directory.cluster_of(self._node):
            failure = (
                "authentication handshake failed: tls: failed to verify certificate: "
                "x509: certificate signed by unknown authority"
            )
        else:
            return node
        raise GRPCError(Status.UNAVAILABLE, f'connection error: desc = "transport: {failure}"')

    def _is_local(self, target: str) -> bool:
        network = self._node.network
        return target in (LOOPBACK, "localhost", network.hostname, *network.addresses)

    def _roles(self, stream: Stream[Message, Message]) -> frozenset[str]:
        if self._in_maintenance:
            return frozenset({"os:reader"})
        certificate: dict[str, Any] = stream.peer.cert() or {}
        fields = (field for part in certificate.get("subject", ()) for field in part)
        return frozenset(value for key, value in fields if key == "organizationName")


def _response_type(rpc: Rpc) -> type[Message]:
    if rpc.is_cosi:
        return api.ResourceResponse
    return api.Reply if rpc.streams else api.Replies


def _code(status: Status) -> str:
    return "OK" if status is Status.OK else status.name.title().replace("_", "")


def _loggable(request: Message) -> dict[str, object]:
    if isinstance(request, api.ApplyRequest):
        return {"mode": mode_name(request.mode), "dry_run": request.dry_run}
    return {field.name: value for field, value in request.ListFields()}
