"""What Talos itself reads from Kubernetes and writes to it."""

import asyncio
import contextlib
from collections.abc import Callable

import aiohttp

from cluster.sandbox.calls import CallLog
from cluster.sandbox.kubernetes import static_pods
from cluster.sandbox.kubernetes.api import Api, ApiError, Manifest, Mirror
from cluster.sandbox.kubernetes.pod_status import is_ready
from cluster.sandbox.kubernetes.settings import Machines, NodeSeen

_RETRY_SECONDS = 1
_POLL_SECONDS = 0.1


class TalosClient:
    def __init__(
        self, api: Api, machines: Machines, log: CallLog, seen_changed: Callable[[], None]
    ) -> None:
        self._api = api
        self._machines = machines
        self._log = log
        self._seen_changed = seen_changed
        self._wake = asyncio.Event()
        self._nodes = Mirror(api, "/api/v1/nodes", self._read_nodes)
        self._pods = Mirror(api, "/api/v1/pods", self._wake.set)
        self._told: set[str] = set()
        self.nodes_seen: dict[str, NodeSeen] = {}

    def update(self, machines: Machines) -> None:
        self._machines = machines
        self._wake.set()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            for mirror in (self._nodes, self._pods):
                group.create_task(mirror.follow())
                await mirror.loaded.wait()
            while True:
                self._wake.clear()
                await self._mirror_static_pods()
                await asyncio.sleep(0.02)
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await self._wake.wait()

    async def drain(self, node_name: str, seconds: float) -> list[str]:
        """Evict a node's pods as Talos does, and return those that were still there in the end."""
        left = {pod["metadata"]["uid"]: pod for pod in self._pods_on(node_name) if _drains(pod)}
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                while left:
                    for pod in left.values():
                        await self._evict(pod)
                    await asyncio.sleep(_POLL_SECONDS)
                    present = {pod["metadata"]["uid"] for pod in self._pods.all()}
                    left = {uid: pod for uid, pod in left.items() if uid in present}
        return ["{namespace}/{name}".format_map(pod["metadata"]) for pod in left.values()]

    async def _evict(self, pod: Manifest) -> None:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction"}
        eviction_of_pod = eviction | {"metadata": {"name": pod["metadata"]["name"]}}
        with contextlib.suppress(ApiError, aiohttp.ClientError, RuntimeError):
            await self._api.request("POST", f"{static_pods.path_of(pod)}/eviction", eviction_of_pod)

    def _pods_on(self, node_name: str) -> list[Manifest]:
        return [pod for pod in self._pods.all() if pod["spec"].get("nodeName") == node_name]

    def _read_nodes(self) -> None:
        self._wake.set()
        seen = {node["metadata"]["name"]: _seen(node) for node in self._nodes.all()}
        if seen != self.nodes_seen:
            self.nodes_seen = seen
            self._seen_changed()

    async def _mirror_static_pods(self) -> None:
        for host in self._machines.hosts.values():
            if node := self._nodes.named(host.name):
                try:
                    await static_pods.mirror(self._api, host, node, self._pods_on(host.name))
                except ApiError as error:
                    if not error.is_race:
                        self._tell_refusal(host.vm_name, str(error))
                except aiohttp.ClientError:
                    pass

    def _tell_refusal(self, vm_name: str, reason: str) -> None:
        if reason not in self._told:
            self._told.add(reason)
            self._log.event("kubernetes-refused", vm_name, reason=reason)


def _seen(node: Manifest) -> NodeSeen:
    info = node["status"].get("nodeInfo", {})
    cordoned = bool(node["spec"].get("unschedulable"))
    return NodeSeen(
        info.get("bootID", ""), info.get("kubeletVersion", ""), is_ready(node), cordoned
    )


def _drains(pod: Manifest) -> bool:
    """Pods without a controller stay too."""
    owners = pod["metadata"].get("ownerReferences", [])
    return any(o.get("controller") and o["kind"] not in ("DaemonSet", "Node") for o in owners)
