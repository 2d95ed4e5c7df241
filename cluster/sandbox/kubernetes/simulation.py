"""The kubelets and the add-ons' effects, as one loop over the Nodes and Pods."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Iterator

import aiohttp

from cluster.sandbox.calls import CallLog
from cluster.sandbox.kubernetes import node_objects
from cluster.sandbox.kubernetes.api import Api, ApiError, Manifest, Mirror
from cluster.sandbox.kubernetes.cloud_controller import CloudController, awaits_cloud_controller
from cluster.sandbox.kubernetes.containers import Placement
from cluster.sandbox.kubernetes.node_apply import with_configured_entries
from cluster.sandbox.kubernetes.pod_run import Backoff, PodRun
from cluster.sandbox.kubernetes.pod_status import is_ready, pod_status, with_conditions
from cluster.sandbox.kubernetes.programs import CiliumAgent, CiliumOperator
from cluster.sandbox.kubernetes.proxmox_client import ProxmoxError
from cluster.sandbox.kubernetes.settings import Host, Machines, Outside
from cluster.sandbox.pace import Pace

_NODES = "/api/v1/nodes"
_RETRY_SECONDS = 0.5
_PULL_SECONDS = 10


class Simulation:
    def __init__(
        self, api: Api, machines: Machines, log: CallLog, pace: Pace, outside: Outside
    ) -> None:
        self._api = api
        self._machines = machines
        self._log = log
        self._pace = pace
        self._outside = outside
        self._wake = asyncio.Event()
        self._nodes = Mirror(api, _NODES, self._wake.set)
        self._pods = Mirror(api, "/api/v1/pods", self._wake.set)
        self._runs: dict[str, PodRun] = {}
        self._registered: set[tuple[str, str]] = set()
        self._boots_with_cni: set[str] = set()
        self._has_cilium_crds = False
        self._backoffs: dict[tuple[str, str], Backoff] = defaultdict(Backoff)
        self._told: set[tuple[str, str, str]] = set()

    @property
    def revision(self) -> int:
        return max(self._nodes.revision, self._pods.revision)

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
                if self._machines.has_quorum:
                    await self._pass()
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_RETRY_SECONDS):
                        await self._wake.wait()
                # Lets a burst of events arrive, to be handled in one pass.
                await asyncio.sleep(0.02)

    async def _pass(self) -> None:
        self._forget_ended_runs()
        for host in self._machines.hosts.values():
            with self._refusals_logged(host.name):
                await self._report(host)
            with self._refusals_logged(host.name):
                await self._apply_config(host)
        for node in self._nodes.all():
            with self._refusals_logged(node["metadata"]["name"]):
                await self._follow_conditions(node)
        for pod in self._pods.all():
            if node_name := pod["spec"].get("nodeName"):
                with self._refusals_logged(node_name):
                    await self._run_pod(pod, self._machines.hosts.get(node_name))
        for node in filter(awaits_cloud_controller, self._nodes.all()):
            with self._refusals_logged(node["metadata"]["name"]):
                await self._initialize(node)

    async def _report(self, host: Host) -> None:
        node = self._nodes.named(host.name)
        identity = host.name, host.boot_id
        if node is None:
            # A kubelet registers once, so a deleted Node stays away until it restarts.
            if identity not in self._registered and self._may("register", host.name, host):
                await self._api.request("POST", _NODES, node_objects.registration(host), host.name)
                self._registered.add(identity)
            return
        self._registered.add(identity)
        # The CNI's config file stays on the node while its agent is replaced.
        if self._placement(host).has_pod_network:
            self._boots_with_cni.add(host.boot_id)
        has_cni = host.boot_id in self._boots_with_cni
        status = node_objects.reported_status(host, node["status"], has_cni)
        await self._write(node, node | {"status": status}, "/status", as_node=host.name)

    async def _apply_config(self, host: Host) -> None:
        """On a worker Talos has only the kubelet's rights."""
        if node := self._nodes.named(host.name):
            wanted = with_configured_entries(node, host)
            if wanted != node and self._may("apply", host.name, wanted):
                await self._write(
                    node, wanted, as_node=None if host.is_control_plane else host.name
                )

    async def _follow_conditions(self, node: Manifest) -> None:
        """The real node lifecycle controller would need heartbeats, and most of a minute."""
        if node["metadata"]["name"] not in self._machines.hosts:
            silent = node | {"status": node_objects.silent_status(node["status"])}
            node = await self._write(node, silent, "/status")
        await self._write(node, node_objects.with_condition_taints(node))

    async def _run_pod(self, pod: Manifest, host: Host | None) -> None:
        metadata = pod["metadata"]
        path = f"/api/v1/namespaces/{metadata['namespace']}/pods/{metadata['name']}"
        if host is None:
            if is_ready(pod):
                await self._write_status(
                    path, {"conditions": with_conditions(pod, {"Ready": False})}
                )
            return
        if "deletionTimestamp" in metadata:
            if metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                await self._api.request("DELETE", path, options)
            return
        if metadata["uid"] not in self._runs:
            self._runs[metadata["uid"]] = PodRun(host, self._pace.seconds(_PULL_SECONDS))
        run = self._runs[metadata["uid"]]
        await run.advance(pod, self._placement(host), self._api, self._outside)
        self._has_cilium_crds |= isinstance(run.program, CiliumOperator)
        if run.obstacle and run.obstacle.cause:
            self._tell("pod-blocked", host.name, f"{metadata['name']}: {run.obstacle.cause}")
        ready = self._is_ready(run)
        report = run.obstacle, ready, run.crashes
        if report != run.reported:
            status = pod_status(pod, host.address, run.obstacle, ready, run.crashes)
            await self._write_status(path, status)
            run.reported = report

    async def _initialize(self, node: Manifest) -> None:
        name = node["metadata"]["name"]
        for run in self._runs.values():
            controller, host = run.program, self._machines.hosts.get(run.node_name)
            if host and isinstance(controller, CloudController) and controller.initializes_nodes:
                place = self._placement(host)
                if self._may("initialize", name, (controller, place, node)):
                    try:
                        instance = await controller.instance_of(run.container(place), node)
                    except ProxmoxError as error:
                        self._tell("ccm-failed", name, str(error))
                    else:
                        await self._write(node, instance.initialize(node))
                # The other replicas wait for the leader's lease.
                return

    def _placement(self, host: Host) -> Placement:
        machines = self._machines
        agents = [
            run.program
            for run in self._runs.values()
            if isinstance(run.program, CiliumAgent)
            and run.boot_id == host.boot_id
            and self._is_ready(run)
        ]
        node = self._nodes.named(host.name)
        return Placement(
            host=host,
            labels=node["metadata"].get("labels", {}) if node else {},
            machines=machines,
            has_pod_network=bool(agents) or (machines.flannel and host.pulls_images),
            pods_reach_services=bool(agents) or machines.kube_proxy,
            host_reaches_services=machines.kube_proxy
            or any(agent.replaces_kube_proxy for agent in agents),
        )

    def _is_ready(self, run: PodRun) -> bool:
        """Cilium's agents wait for the CRDs that its operator creates."""
        waits = isinstance(run.program, CiliumAgent) and not self._has_cilium_crds
        return run.obstacle is None and not waits

    def _forget_ended_runs(self) -> None:
        boots = {(host.name, host.boot_id) for host in self._machines.hosts.values()}
        described = (pod["metadata"] for pod in self._pods.all())
        wanted = {each["uid"] for each in described if "deletionTimestamp" not in each}
        self._runs = {
            uid: run
            for uid, run in self._runs.items()
            if uid in wanted and (run.node_name, run.boot_id) in boots
        }

    async def _write(
        self, node: Manifest, wanted: Manifest, part: str = "", as_node: str | None = None
    ) -> Manifest:
        if wanted == node:
            return node
        path = f"{_NODES}/{node['metadata']['name']}{part}"
        written = await self._api.request("PUT", path, wanted, as_node)
        self._nodes.note(written)
        return written

    async def _write_status(self, pod_path: str, status: Manifest) -> None:
        self._pods.note(await self._api.request("PATCH", f"{pod_path}/status", {"status": status}))

    def _may(self, action: str, node_name: str, circumstances: object) -> bool:
        return self._backoffs[action, node_name].allows(circumstances)

    @contextlib.contextmanager
    def _refusals_logged(self, node_name: str) -> Iterator[None]:
        """A failed step holds up no other, and the next pass tries it again."""
        try:
            yield
        except ApiError as error:
            if not error.is_race:
                self._tell("kubernetes-refused", node_name, str(error))
        except aiohttp.ClientError:
            pass

    def _tell(self, event: str, node_name: str, reason: str) -> None:
        if (event, node_name, reason) not in self._told:
            self._told.add((event, node_name, reason))
            host = self._machines.hosts.get(node_name)
            self._log.event(event, host.vm_name if host else node_name, reason=reason)
