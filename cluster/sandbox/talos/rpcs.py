"""What each Talos RPC does on the node that it reaches."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from google.protobuf.message import Message
from grpclib import GRPCError, Status

from cluster.sandbox.talos import api_pb2 as api
from cluster.sandbox.talos.apply import apply_configuration, has_maintenance_server
from cluster.sandbox.talos.cluster import Cluster
from cluster.sandbox.talos.config import MachineConfig
from cluster.sandbox.talos.etcd import Etcd, Member, can_run_etcd
from cluster.sandbox.talos.kubeconfig import kubeconfig_archive
from cluster.sandbox.talos.node import Node
from cluster.sandbox.talos.resources import list_resources

ADMIN = frozenset({"os:admin"})
READERS = ADMIN | {"os:operator", "os:reader"}
_ETCD_READERS = READERS | {"os:etcd:backup"}
_ETCD_VERSION = "3.6.12"
_WAIT_SECONDS = 5


@dataclass(frozen=True)
class Call:
    node: Node
    cluster: Cluster | None
    roles: frozenset[str]


@dataclass(frozen=True)
class Rpc:
    path: str
    request: type[Message]
    answer: Callable[[Call, Any], Awaitable[list[Message]]]
    roles: frozenset[str] = READERS
    streams: bool = False
    in_maintenance_server: bool = False

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def is_cosi(self) -> bool:
        return self.path.startswith("/cosi.")

    async def run(self, call: Call, request: Message) -> list[Message]:
        if has_maintenance_server(call.node):
            if self.name == "Version":
                raise GRPCError(Status.UNIMPLEMENTED, "API is not implemented in maintenance mode")
            if not self.in_maintenance_server:
                raise GRPCError(Status.UNIMPLEMENTED, f"method {self.name} not implemented")
        elif not (call.roles & self.roles or (self.in_maintenance_server and not call.node.config)):
            raise GRPCError(Status.PERMISSION_DENIED, "not authorized")
        return await self.answer(call, request)


async def _version(call: Call, _: api.Empty) -> list[Message]:
    image = call.node.image
    mode = "metal" if image.platform == "metal" else "cloud"
    return [
        api.VersionReply(
            version=api.VersionReply.Build(tag=image.version, os="linux", arch="amd64"),
            platform=api.VersionReply.Platform(name=image.platform, mode=mode),
            features=api.VersionReply.Features(rbac=True),
        )
    ]


async def _apply(call: Call, request: api.ApplyRequest) -> list[Message]:
    return [await apply_configuration(call.node, request)]


async def _bootstrap(call: Call, request: api.BootstrapRequest) -> list[Message]:
    node = call.node
    if not node.runtime_up:
        raise GRPCError(Status.FAILED_PRECONDITION, "bootstrap is not available yet")
    _, cluster = _control_plane(call, "bootstrap")
    if not node.time_synced:
        await node.site.pace.take(_WAIT_SECONDS)
        raise GRPCError(Status.FAILED_PRECONDITION, "time is not in sync yet")
    if node.disk.has_etcd_data:
        raise GRPCError(Status.ALREADY_EXISTS, "etcd data directory is not empty")
    if request.recover_etcd:
        raise GRPCError(Status.UNIMPLEMENTED, "the sandbox does not simulate etcd recovery")
    # Talos answers before etcd starts, so also when it never will.
    if can_run_etcd(node):
        cluster.bootstrap(node)
    return [api.Empty()]


async def _kubeconfig(call: Call, _: api.Empty) -> list[Message]:
    config, _cluster = _control_plane(call, "kubeconfig")
    return [api.Data(content=kubeconfig_archive(config))]


async def _services(call: Call, _: api.Empty) -> list[Message]:
    return [api.ServicesReply(services=call.node.services.listing())]


async def _etcd_members(call: Call, _: api.EtcdMembersRequest) -> list[Message]:
    etcd, _member = await _local_etcd(call, "member list")
    if not etcd.has_quorum:
        raise GRPCError(Status.UNKNOWN, "etcdserver: no leader")
    reply = api.EtcdMembersReply()
    for member in sorted(etcd.members, key=lambda each: each.id):
        reply.hostnames.append(member.hostname)
        reply.members.add(
            id=member.id,
            hostname=member.hostname,
            peer_urls=[f"https://{member.address}:2380"],
            client_urls=[f"https://{member.address}:2379"],
        )
    return [reply]


async def _etcd_status(call: Call, _: api.Empty) -> list[Message]:
    etcd, member = await _local_etcd(call, "etcd status")
    size, index = etcd.kubernetes.database_bytes(), etcd.kubernetes.revision() + etcd.term
    status = api.EtcdStatusReply.Member(
        member_id=member.id,
        protocol_version=_ETCD_VERSION,
        storage_version=f"{_ETCD_VERSION.rpartition('.')[0]}.0",
        db_size=size,
        db_size_in_use=size,
        leader=etcd.leader.id if etcd.leader else 0,
        raft_index=index,
        raft_applied_index=index,
        raft_term=etcd.term,
        errors=[] if etcd.leader else ["etcdserver: no leader"],
    )
    return [api.EtcdStatusReply(member=status)]


async def _disks(_call: Call, _: api.Empty) -> list[Message]:
    disk = api.DisksReply.Disk(model="QEMU HARDDISK", device_name="/dev/sda", system_disk=True)
    return [api.DisksReply(disks=[disk])]


async def _list(call: Call, request: api.ListRequest) -> list[Message]:
    found = list_resources(call.node, request.namespace, request.type, bool(call.roles & ADMIN))
    return [api.ResourceResponse(resource=resource) for resource in found]


async def _get(call: Call, request: api.GetRequest) -> list[Message]:
    for found in list_resources(
        call.node, request.namespace, request.type, bool(call.roles & ADMIN)
    ):
        if found.metadata.id == request.id:
            return [api.ResourceResponse(resource=found)]
    pointer = f"{request.type}({request.namespace}/{request.id}@undefined)"
    raise GRPCError(Status.NOT_FOUND, f"resource {pointer} doesn't exist")


async def _not_simulated(_call: Call, _: api.Empty) -> list[Message]:
    raise GRPCError(Status.UNIMPLEMENTED, "the sandbox does not simulate this call")


def _control_plane(call: Call, what: str) -> tuple[MachineConfig, Cluster]:
    if not (call.node.config and call.cluster and call.node.is_control_plane):
        raise GRPCError(Status.UNIMPLEMENTED, f"{what} is only available on control plane nodes")
    return call.node.config, call.cluster


async def _local_etcd(call: Call, what: str) -> tuple[Etcd, Member]:
    _, cluster = _control_plane(call, what)
    etcd = cluster.etcd_on(call.node)
    if etcd and (member := etcd.member_on(call.node)):
        return etcd, member
    await call.node.site.pace.take(_WAIT_SECONDS)
    raise GRPCError(Status.DEADLINE_EXCEEDED, "context deadline exceeded")


_MACHINE, _STATE = "/machine.MachineService/", "/cosi.resource.State/"
# Listed so that an attempt shows in the log.
_NOT_SIMULATED = (
    "Dmesg EtcdForfeitLeadership EtcdLeaveCluster EtcdRemoveMemberByID EtcdSnapshot Events "
    "ImagePull Logs Read Reboot Reset Rollback ServiceRestart Shutdown Upgrade"
)

RPCS = (
    Rpc(f"{_MACHINE}Version", api.Empty, _version),
    Rpc(
        f"{_MACHINE}ApplyConfiguration", api.ApplyRequest, _apply, ADMIN, in_maintenance_server=True
    ),
    Rpc(f"{_MACHINE}Bootstrap", api.BootstrapRequest, _bootstrap, ADMIN),
    Rpc(f"{_MACHINE}Kubeconfig", api.Empty, _kubeconfig, ADMIN, streams=True),
    Rpc(f"{_MACHINE}ServiceList", api.Empty, _services),
    Rpc(f"{_MACHINE}EtcdMemberList", api.EtcdMembersRequest, _etcd_members, _ETCD_READERS),
    Rpc(f"{_MACHINE}EtcdStatus", api.Empty, _etcd_status, _ETCD_READERS),
    Rpc("/storage.StorageService/Disks", api.Empty, _disks, in_maintenance_server=True),
    Rpc(f"{_STATE}Get", api.GetRequest, _get, in_maintenance_server=True),
    Rpc(f"{_STATE}List", api.ListRequest, _list, streams=True, in_maintenance_server=True),
    Rpc(f"{_STATE}Watch", api.Empty, _not_simulated),
    *(Rpc(f"{_MACHINE}{name}", api.Empty, _not_simulated) for name in _NOT_SIMULATED.split()),
)
