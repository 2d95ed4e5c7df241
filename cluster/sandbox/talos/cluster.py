"""What the nodes that share their CAs do together."""

import asyncio
import contextlib
from collections.abc import Callable
from urllib.parse import urlsplit

from cluster.sandbox.kubernetes.cluster import Kubernetes
from cluster.sandbox.kubernetes.settings import Machines
from cluster.sandbox.pki import KeyPair
from cluster.sandbox.talos import kubernetes_settings, services
from cluster.sandbox.talos.etcd import Etcd, can_run_etcd, peer_address
from cluster.sandbox.talos.node import Node

_FIRST_JOIN_SECONDS = 15


class Cluster:
    def __init__(self, new_kubernetes: Callable[[], Kubernetes]) -> None:
        self._new_kubernetes = new_kubernetes
        self._nodes: list[Node] = []
        self.etcds: list[Etcd] = []
        """More than one after a bootstrap too many."""

    @property
    def control_planes(self) -> list[Node]:
        return [node for node in self._nodes if node.is_control_plane]

    def etcd_on(self, node: Node) -> Etcd | None:
        return next((etcd for etcd in self.etcds if etcd.member_on(node)), None)

    def bootstrap(self, node: Node) -> None:
        site = node.site
        etcd = Etcd(self._new_kubernetes())
        etcd.add(node)
        site.log.event("second-etcd" if self.etcds else "bootstrap", node.name)
        self.etcds.append(etcd)

        def admit_others() -> None:
            etcd.accepts_members = True
            site.changed()

        asyncio.get_running_loop().call_later(site.pace.seconds(_FIRST_JOIN_SECONDS), admit_others)
        site.changed()

    def converge(self, nodes: list[Node]) -> None:
        """Follow a change. `nodes` are this cluster's running nodes."""
        self._nodes = nodes
        for node in sorted(nodes, key=lambda each: not each.is_control_plane):
            node.authority = node.authority or self._authority_for(node)
        for etcd in self.etcds:
            etcd.observe(self.control_planes)
        working = next((etcd for etcd in self.etcds if etcd.has_quorum), None)
        if working and working.accepts_members:
            for node in self.control_planes:
                if can_run_etcd(node) and not node.disk.has_etcd_data and working.add(node):
                    node.site.log.event("etcd-join", node.name)
                    working.observe(self.control_planes)
        for node in self.control_planes:
            node.services.set("etcd", self._etcd_condition(node))
        for etcd in self.etcds:
            self._run_kubernetes(etcd, gets_workers=etcd is working)

    def kubernetes_port(self, node: Node) -> int | None:
        """Where this node's API server answers, if it does."""
        etcd = self.etcd_on(node)
        return etcd.kubernetes.port if etcd and etcd.has_quorum else None

    def vip_holder(self, address: str) -> Node | None:
        """The VIP is elected through etcd, so nobody holds it without quorum."""
        candidates = (node for etcd in self.etcds if etcd.has_quorum for node in etcd.live_nodes)
        return next((node for node in candidates if address in node.network.vips), None)

    def behind_name(self, name: str, port: int) -> Node | None:
        """The endpoint's DNS name stands for a load balancer before the control planes."""
        endpoints = (urlsplit(node.config.endpoint) for node in self._nodes if node.config)
        if not any((url.hostname, url.port or 443) == (name, port) for url in endpoints):
            return None
        return next((node for node in self.control_planes if self.kubernetes_port(node)), None)

    def _authority_for(self, node: Node) -> KeyPair | None:
        assert node.config
        if node.is_control_plane:
            with contextlib.suppress(ValueError):
                pem = node.config.pem
                return KeyPair.from_pem(pem("machine.ca.crt"), pem("machine.ca.key"))
            return None
        token = node.config.get("machine.token")
        for trustd in self.control_planes:
            if trustd.time_synced and trustd.config and trustd.config.get("machine.token") == token:
                return trustd.authority
        return None

    def _etcd_condition(self, node: Node) -> services.Condition:
        if blocker := node.blocker():
            return services.waiting_for(blocker)
        if peer_address(node) is None:
            return services.waiting_for("etcd spec")
        if not node.disk.has_etcd_data:
            return services.PREPARING
        etcd = self.etcd_on(node)
        if etcd and etcd.has_quorum:
            return services.HEALTHY
        return services.unhealthy("context deadline exceeded")

    def _run_kubernetes(self, etcd: Etcd, gets_workers: bool) -> None:
        config = etcd.live_nodes[0].config if etcd.live_nodes else None
        if config is None:
            etcd.kubernetes.stop()
            return
        unattached = [node for node in self._nodes if gets_workers and not self.etcd_on(node)]
        token = config.get("cluster.token")
        hosts = [
            kubernetes_settings.host(node)
            for node in etcd.live_nodes + unattached
            if node.config and node.config.get("cluster.token") == token
        ]
        etcd.kubernetes.update(
            kubernetes_settings.control_plane(config),
            Machines(
                hosts={host.name: host for host in hosts if host},
                api_names=kubernetes_settings.api_names(self.control_planes),
                has_quorum=etcd.has_quorum,
                flannel=config.get("cluster.network.cni.name", "flannel") == "flannel",
                kube_proxy=not config.get("cluster.proxy.disabled"),
            ),
        )
