"""The calls about etcd."""

from grpclib import GRPCError, Status

from cluster.sandbox.kubernetes.snapshots import SnapshotError
from cluster.sandbox.talos import api_pb2 as api
from cluster.sandbox.talos.etcd import NO_LEADER, VERSION, Etcd, EtcdError, Member
from cluster.sandbox.talos.rpcs.call import WAIT_SECONDS, Call, Replies

_CHUNK_BYTES = 1 << 16


async def bootstrap(call: Call, request: api.BootstrapRequest) -> Replies:
    node = call.node
    node.journal.print("bootstrap request received")
    if not node.runtime_up:
        raise GRPCError(Status.FAILED_PRECONDITION, "bootstrap is not available yet")
    cluster = call.control_plane("bootstrap")
    if not node.time_synced:
        await node.site.pace.take(WAIT_SECONDS)
        raise GRPCError(Status.FAILED_PRECONDITION, "time is not in sync yet")
    if node.disk.etcd_member:
        raise GRPCError(Status.ALREADY_EXISTS, "etcd data directory is not empty")
    # Talos loads the service anew, whatever its state. It answers before etcd starts, so also
    # when it never will.
    node.services.unload("etcd")
    node.deadlines.cancel("pull", "join")
    node.etcd_ended, node.bootstrap_request = None, request
    await cluster.obey_bootstrap(node)
    node.site.changed()
    yield api.Empty()


async def upload(call: Call, request: api.Data) -> Replies:
    if not call.node.runtime_up:
        raise GRPCError(Status.FAILED_PRECONDITION, "etcd service is not ready for recovery yet")
    call.control_plane("etcd recover")
    call.node.uploaded_snapshot = request.content
    yield api.Empty()


async def snapshot(call: Call, _: api.Empty) -> Replies:
    """A member gives one even without quorum."""
    etcd, _member = await _local(call, "etcd snapshot")
    try:
        content = await etcd.kubernetes.snapshot()
    except SnapshotError as error:
        raise GRPCError(Status.UNKNOWN, f"failed reading etcd snapshot: {error}") from None
    for start in range(0, len(content), _CHUNK_BYTES):
        yield api.Data(content=content[start : start + _CHUNK_BYTES])


async def members(call: Call, _: api.EtcdMembersRequest) -> Replies:
    etcd, _member = await _local(call, "member list", needs_leader=True)
    reply = api.EtcdMembersReply()
    for member in sorted(etcd.members, key=lambda each: each.id):
        host = f"[{member.address}]" if ":" in member.address else member.address
        reply.hostnames.append(member.hostname)
        reply.members.add(
            id=member.id,
            hostname=member.hostname,
            peer_urls=[f"https://{host}:2380"],
            client_urls=[f"https://{host}:2379"],
        )
    yield reply


async def status(call: Call, _: api.Empty) -> Replies:
    etcd, member = await _local(call, "etcd status")
    size, index = etcd.kubernetes.database_bytes(), etcd.kubernetes.revision() + etcd.term
    described = api.EtcdStatusReply.Member(
        member_id=member.id,
        protocol_version=VERSION,
        storage_version=f"{VERSION.rpartition('.')[0]}.0",
        db_size=size,
        db_size_in_use=size,
        leader=etcd.leader.id if etcd.leader else 0,
        raft_index=index,
        raft_applied_index=index,
        raft_term=etcd.term,
        errors=[] if etcd.leader else [NO_LEADER],
    )
    yield api.EtcdStatusReply(member=described)


async def alarms(call: Call, _: api.Empty) -> Replies:
    await _local(call, "etcd alarm list", needs_leader=True)
    yield api.Empty()


async def forfeit(call: Call, _: api.Empty) -> Replies:
    etcd, member = await _local(call, "etcd forfeit leadership", needs_leader=True)
    try:
        leader = etcd.forfeit(member)
    except EtcdError as error:
        raise GRPCError(Status.UNKNOWN, f"failed to forfeit leadership: {error}") from None
    yield api.TextReply(text=leader)


async def leave(call: Call, _: api.Empty) -> Replies:
    call.control_plane("etcd leave").leave_etcd(call.node)
    yield api.Empty()


async def remove(call: Call, request: api.EtcdRemoveRequest) -> Replies:
    cluster = call.control_plane("etcd remove member")
    etcd = cluster.etcd_on(call.node) or cluster.working_etcd
    failure = f"failed to remove member {request.member_id}"
    if not (etcd and etcd.has_quorum):
        raise GRPCError(Status.UNKNOWN, f"{failure}: {NO_LEADER}")
    member = next((each for each in etcd.members if each.id == request.member_id), None)
    if member is None:
        raise GRPCError(Status.NOT_FOUND, f"{failure}: etcdserver: member not found")
    try:
        etcd.remove(member, call.node)
    except EtcdError as error:
        raise GRPCError(Status.UNKNOWN, f"{failure}: {error}") from None
    call.node.site.changed()
    yield api.Empty()


async def _local(call: Call, what: str, needs_leader: bool = False) -> tuple[Etcd, Member]:
    etcd = call.control_plane(what).etcd_on(call.node)
    member = etcd and etcd.member_on(call.node)
    if not (etcd and member):
        await call.node.site.pace.take(WAIT_SECONDS)
        raise GRPCError(Status.DEADLINE_EXCEEDED, "context deadline exceeded")
    if needs_leader and not etcd.has_quorum:
        raise GRPCError(Status.UNKNOWN, NO_LEADER)
    return etcd, member
