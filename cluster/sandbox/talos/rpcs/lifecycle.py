"""The calls that take a node down. Each answers at once, and the sequence follows."""

from grpclib import GRPCError, Status

from cluster.sandbox.hardware import Image
from cluster.sandbox.talos import api_pb2 as api
from cluster.sandbox.talos import sequences
from cluster.sandbox.talos.etcd import EtcdError
from cluster.sandbox.talos.installer import InstallError, pull_installer
from cluster.sandbox.talos.node import Node
from cluster.sandbox.talos.rpcs.call import Call, Replies


async def reboot(call: Call, request: api.RebootRequest) -> Replies:
    yield api.TextReply(text=sequences.reboot(call.node, kexec=not request.mode))


async def shutdown(call: Call, request: api.ShutdownRequest) -> Replies:
    yield api.TextReply(text=sequences.shutdown(call.node, request.force))


async def rollback(call: Call, _: api.Empty) -> Replies:
    node = call.node
    if node.disk.previous_image is None:
        raise GRPCError(Status.UNKNOWN, "cannot revert: there is no previous installation")
    node.tell("rollback", failed=node.image.version)
    node.disk.revert()
    sequences.reboot(node)
    yield api.Empty()


async def upgrade(call: Call, request: api.UpgradeRequest) -> Replies:
    node = call.node
    image = _installer(node, request.image)
    if node.is_control_plane and not (request.force or request.preserve):
        etcd = call.control_plane("upgrade").working_etcd
        if etcd is None:
            reason = "failed to acquire upgrade mutex: context deadline exceeded"
            raise GRPCError(Status.UNKNOWN, reason)
        try:
            etcd.check_for_upgrade()
        except EtcdError as error:
            raise GRPCError(Status.UNKNOWN, f"error validating etcd for upgrade: {error}") from None
    actor_id = sequences.upgrade(node, image, request)
    yield api.UpgradeReply(ack="Upgrade request received", actor_id=actor_id)


async def write_upgrade(call: Call, request: api.InstallRequest) -> Replies:
    """The way of talosctl 1.13, with no etcd check. The client drains, and asks for the reboot."""
    node, reference = call.node, request.source.image
    image, progress = _installer(node, reference), api.InstallResponse.Progress
    try:
        await sequences.write_upgrade(node, image, reference)
    except InstallError as error:
        yield api.InstallResponse(progress=progress(message=str(error)))
        yield api.InstallResponse(progress=progress(exit_code=1))
    else:
        yield api.InstallResponse(progress=progress(exit_code=0))


async def reset(call: Call, request: api.ResetRequest) -> Replies:
    node = call.node
    for label in (each.label for each in request.partitions):
        if label not in ("META", *node.volumes):
            raise GRPCError(Status.UNKNOWN, f'failed to get volume status with label "{label}"')
    user_disks = {disk.path for disk in node.disks if disk.contents is not node.disk}
    for path in set(request.user_disks) - user_disks:
        raise GRPCError(Status.UNKNOWN, f"reset user disk failed: {path} is no user disk")
    yield api.TextReply(text=sequences.reset(node, request))


def _installer(node: Node, reference: str) -> Image:
    if not node.installed:
        raise GRPCError(Status.FAILED_PRECONDITION, "Talos is not installed")
    try:
        return pull_installer(node, reference)
    except InstallError as error:
        reason = f'error validating installer image "{reference}": {error}'
        raise GRPCError(Status.UNKNOWN, reason) from None
