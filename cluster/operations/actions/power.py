"""Starting, stopping and restarting a node's VM. Each call finds it anew, since it may move."""

from collections.abc import Collection, Iterator

from cluster.clients.waiting import NotYet
from cluster.observe import proxmox_details
from cluster.operations import guard
from cluster.operations.live import LiveCluster, Node
from cluster.plan.observed import Guest
from cluster.spec.problems import Failed, Problem

# A guest that is known to hang gets this long before its power is cut.
_GRACE_SECONDS = 60
_TASK_SLACK_SECONDS = 60


def own_vm(cluster: LiveCluster, node: Node) -> Guest:
    vm = cluster.vms().get(node.name)
    if vm is None:
        problem = next(guard.obstacles(cluster, [node]), None)
        raise Failed(str(problem or f"Proxmox does not list VM {node.record.vmid} as {node.name}."))
    return vm


def vm_path(cluster: LiveCluster, node: Node) -> tuple[str | int, ...]:
    """Return the VM's path in the API, or raise Failed if Proxmox does not list it as the node."""
    return "nodes", own_vm(cluster, node).host, "qemu", node.record.vmid


def obstacles(cluster: LiveCluster, nodes: Collection[Node]) -> Iterator[Problem]:
    """Yield what would keep Proxmox from stopping these VMs, or from starting them again."""
    if not nodes:
        return
    if not proxmox_details.has_quorum(cluster.proxmox):
        message = "Proxmox has no quorum, so a VM that stops could not start again."
        yield Problem(message, "Start more of its hosts.")
    yield from guard.obstacles(cluster, nodes)
    vms = cluster.vms()
    for node in nodes:
        if (vm := vms.get(node.name)) and vm.lock:
            yield Problem(
                f"the VM of {node.name} is locked ({vm.lock}).",
                f"Wait for that task. If it has died, run: qm unlock {node.record.vmid}",
            )


def is_running(cluster: LiveCluster, node: Node) -> bool:
    # The cluster-wide list lags by up to ten seconds; the host itself does not.
    status = cluster.proxmox.get(*vm_path(cluster, node), "status", "current")
    return bool(status["status"] == "running")


def start(cluster: LiveCluster, node: Node) -> None:
    try:
        if not is_running(cluster, node):
            upid = cluster.proxmox.post(*vm_path(cluster, node), "status", "start")
            _finish(cluster, node, upid, "start")
    except Failed:
        # HA, or a reboot that we asked for earlier, may have been quicker.
        if not is_running(cluster, node):
            raise
    _await_power(cluster, node, True)


def shut_down(cluster: LiveCluster, node: Node, force: bool = False) -> None:
    """Shut the guest down. With `force`, cut the power if it does not react within a minute."""
    if is_running(cluster, node):
        timeout = _GRACE_SECONDS if force else cluster.timeouts.boot
        _finish(cluster, node, guard.vm_of(cluster, node).shut_down(timeout, force), "shut down")
    _await_power(cluster, node, False)


def power_cycle(cluster: LiveCluster, node: Node) -> None:
    """Have Proxmox stop and start the VM. It does both, so the VM starts even if we die between."""
    _finish(cluster, node, guard.vm_of(cluster, node).power_cycle(cluster.timeouts.boot), "reboot")


def starts_with_host(cluster: LiveCluster, node: Node) -> bool:
    return bool(int(cluster.proxmox.get(*vm_path(cluster, node), "config").get("onboot", 0)))


def set_starts_with_host(cluster: LiveCluster, node: Node, wanted: bool) -> None:
    cluster.proxmox.put(*vm_path(cluster, node), "config", onboot=int(wanted))


def _finish(cluster: LiveCluster, node: Node, upid: str, verb: str) -> None:
    seconds = cluster.timeouts.boot + _TASK_SLACK_SECONDS
    cluster.proxmox.finish(upid, f"the VM of {node.name} to {verb}", seconds)


def _await_power(cluster: LiveCluster, node: Node, wanted: bool) -> None:
    """Wait until the VM is on or off, as wanted. Under HA, the task only files a request."""

    def check() -> None:
        if is_running(cluster, node) != wanted:
            raise NotYet("it has not; if HA manages it, see `ha-manager status`")

    awaited = f"the VM of {node.name} to {'start' if wanted else 'stop'}"
    cluster.wait(awaited, check, cluster.timeouts.boot + _TASK_SLACK_SECONDS)
