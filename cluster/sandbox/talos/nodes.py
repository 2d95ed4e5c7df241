"""Every Talos node of the site: power, faults, and what answers at which address."""

import asyncio
import contextlib
import itertools
from collections import defaultdict
from collections.abc import Callable, Hashable
from ipaddress import IPv4Interface, ip_address
from pathlib import Path
from typing import ClassVar

from cluster.sandbox.calls import CallLog
from cluster.sandbox.hardware import Machine
from cluster.sandbox.kubernetes.cluster import Kubernetes
from cluster.sandbox.kubernetes.settings import KUBERNETES_PORT, Outside
from cluster.sandbox.kubernetes.tasks import Tasks
from cluster.sandbox.pace import Pace
from cluster.sandbox.talos.apid import TALOS_PORT, Apid
from cluster.sandbox.talos.cluster import Cluster
from cluster.sandbox.talos.node import Node
from cluster.sandbox.talos.relay import Relay
from cluster.sandbox.talos.tls import certificate_names

_BOOT_SECONDS = 20
# The call that ends a server, by a reboot or a first config, still gets its reply.
_DRAIN_SECONDS = 2


class Nodes:
    """Implements `hardware.Guests`. Every method is called on the site's event loop."""

    FAULTS: ClassVar[dict[str, str]] = {
        "no-boot": "The node hangs, and never answers",
        "no-ntp": "From its first config or next boot, the node's time never syncs",
        "no-registry": "The node's new pods stay in ImagePullBackOff",
        "heal": "Clears the node's faults",
    }

    def __init__(self, folder: Path, log: CallLog, pace: Pace, outside: Outside) -> None:
        self.log = log
        self.pace = pace
        self._outside = outside
        self._folders = (folder / f"kubernetes-{number}" for number in itertools.count(1))
        self._tasks = Tasks()
        self._closed = False
        self._powered: dict[int, Machine] = {}
        self._booting: dict[int, asyncio.TimerHandle] = {}
        self._running: dict[int, Node] = {}
        self._faults: dict[str, set[str]] = defaultdict(set)
        self._clusters: dict[Hashable, Cluster] = {}
        self._relays: dict[tuple[Node, int], tuple[Hashable, Relay]] = {}

    def power_on(self, machine: Machine) -> None:
        self._halt(machine.vmid)
        self._powered[machine.vmid] = machine
        self._start_boot(machine)

    def power_off(self, vmid: int) -> None:
        self._powered.pop(vmid, None)
        self._halt(vmid)

    def agent_addresses(self, vmid: int) -> dict[str, list[IPv4Interface]] | None:
        node = self._running.get(vmid)
        if node is None or not node.has_guest_agent:
            return None
        return {nic.mac: list(node.network.by_mac[nic.mac.lower()]) for nic in node.machine.nics}

    async def route(self, host: str, port: int) -> int | None:
        """A `proxy.Router` for the Talos and Kubernetes APIs."""
        if port == TALOS_PORT:
            if (target := self.node_at(host)) is None:
                return None
            return self._relay_port(target, port, lambda: Apid(target, self).serve())
        node = self._kubernetes_node(host, port)
        backend = node and self._kubernetes_port(node)
        if not (node and backend):
            return None
        return self._relay_port(node, KUBERNETES_PORT, lambda: contextlib.nullcontext(backend))

    def fault(self, name: str, node_name: str) -> None:
        """Set a fault on the VM of that name, which need not exist yet."""
        if name not in self.FAULTS:
            raise ValueError(f"unknown fault {name!r}: choose from {', '.join(self.FAULTS)}")
        if not node_name.strip():
            raise ValueError(f"the fault {name} needs the name of a VM")
        self.log.event("fault", node_name, fault=name)
        faults = self._faults[node_name]
        was_hung = "no-boot" in faults
        if name == "heal":
            faults.clear()
        else:
            faults.add(name)
        for machine in self._powered.values():
            if machine.name == node_name and was_hung != ("no-boot" in faults):
                self._halt(machine.vmid)
                self._start_boot(machine)
        self.changed()

    async def close(self) -> None:
        self._closed = True
        for vmid in list(self._powered):
            self.power_off(vmid)
        await self._tasks.close()

    def has_fault(self, name: str, node: Node) -> bool:
        return name in self._faults[node.name]

    def reboot(self, node: Node) -> None:
        self._halt(node.machine.vmid, _DRAIN_SECONDS)
        self._start_boot(node.machine)

    def node_at(self, address: str) -> Node | None:
        owners = (node for node in self._running.values() if address in node.network.addresses)
        holders = (cluster.vip_holder(address) for cluster in self._clusters.values())
        return next(owners, None) or next(filter(None, holders), None)

    def cluster_of(self, node: Node) -> Cluster | None:
        if node.config is None:
            return None
        authorities = node.config.get("machine.ca.crt"), node.config.get("cluster.ca.crt")
        if authorities not in self._clusters:
            self._clusters[authorities] = Cluster(self._new_kubernetes)
        return self._clusters[authorities]

    def changed(self) -> None:
        """Work out everything that follows from a change to any node."""
        if self._closed:
            return
        clusters = {node: self.cluster_of(node) for node in self._running.values()}
        for node in clusters:
            node.sync_time()
        for cluster in self._clusters.values():
            cluster.converge([node for node in clusters if clusters[node] is cluster])
        for node in clusters:
            node.report_services()
        for (node, port), (listener, relay) in list(self._relays.items()):
            if listener != self._listener(node, port):
                del self._relays[node, port]
                relay.cut(_DRAIN_SECONDS if port == TALOS_PORT else 0)

    def _start_boot(self, machine: Machine) -> None:
        disk = machine.disk
        if disk is None or disk.image is None or "no-boot" in self._faults[machine.name]:
            return
        image = disk.image

        def finish() -> None:
            del self._booting[machine.vmid]
            self.log.event("boot", machine.name, version=image.version)
            self._running[machine.vmid] = Node(machine, disk, image, self)
            self.changed()

        seconds = self.pace.seconds(_BOOT_SECONDS)
        self._booting[machine.vmid] = asyncio.get_running_loop().call_later(seconds, finish)

    def _halt(self, vmid: int, drain_seconds: float = 0) -> None:
        if boot := self._booting.pop(vmid, None):
            boot.cancel()
        if node := self._running.pop(vmid, None):
            node.running = False
            if open_port := self._relays.pop((node, TALOS_PORT), None):
                open_port[1].cut(drain_seconds)
            self.changed()

    def _new_kubernetes(self) -> Kubernetes:
        folder = next(self._folders)
        return Kubernetes(folder, self._tasks, self.log, self.pace, self._outside, self.changed)

    def _kubernetes_node(self, host: str, port: int) -> Node | None:
        try:
            ip_address(host)
        except ValueError:
            named = (cluster.behind_name(host, port) for cluster in self._clusters.values())
            return next(filter(None, named), None)
        return self.node_at(host) if port == KUBERNETES_PORT else None

    def _kubernetes_port(self, node: Node) -> int | None:
        cluster = self.cluster_of(node)
        return cluster.kubernetes_port(node) if cluster else None

    def _listener(self, node: Node, port: int) -> Hashable:
        """Identifies the server on a node's port: None without one, and new for a new one."""
        if port == KUBERNETES_PORT:
            return self._kubernetes_port(node)
        if node.config and not node.authority:
            return None
        return node.authority and node.authority.certificate, certificate_names(node)

    def _relay_port(
        self,
        node: Node,
        port: int,
        backend: Callable[[], contextlib.AbstractAsyncContextManager[int]],
    ) -> int | None:
        listener = self._listener(node, port)
        if listener is None:
            return None
        if (node, port) not in self._relays:
            self._relays[node, port] = listener, Relay(self._tasks, backend())
        return self._relays[node, port][1].port
