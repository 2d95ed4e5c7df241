"""The kubelets' work on pods, and the programs that run in them."""

from cluster.sandbox.kubernetes.addons.program import CniAgent
from cluster.sandbox.kubernetes.api import Manifest
from cluster.sandbox.kubernetes.containers import Placement
from cluster.sandbox.kubernetes.kinds import NODE, POD, is_leaving, name_of
from cluster.sandbox.kubernetes.pod_run import PodRun
from cluster.sandbox.kubernetes.pod_status import (
    CRASHED,
    completed_status,
    is_finished,
    is_ready,
    pod_status,
    with_conditions,
)
from cluster.sandbox.kubernetes.settings import Host, Outside
from cluster.sandbox.kubernetes.view import View
from cluster.sandbox.pace import POD_PULL_SECONDS


class Pods:
    def __init__(self, view: View, outside: Outside) -> None:
        self._view = view
        self._outside = outside
        self._runs: dict[str, PodRun] = {}

    def forget_ended_runs(self) -> None:
        boots = {(host.name, host.boot_id) for host in self._view.machines.hosts.values()}
        pods = (pod for pod in self._view.all(POD) if not (is_leaving(pod) or is_finished(pod)))
        wanted = {pod["metadata"]["uid"] for pod in pods}
        self._runs = {
            uid: run
            for uid, run in self._runs.items()
            if uid in wanted and (run.node_name, run.boot_id) in boots
        }

    async def run(self) -> None:
        view = self._view
        for pod in view.all(POD):
            if node_name := pod["spec"].get("nodeName"):
                with view.refusals_logged(node_name):
                    await self._follow(pod, view.machines.hosts.get(node_name))
        led: set[type] = set()
        for run in self._runs.values():
            if run.program and (host := view.machines.hosts.get(run.node_name)):
                container = run.container(self.placement(host))
                with view.refusals_logged(host.name):
                    await run.program.work(container, view)
                # The oldest replica holds the lease.
                if type(run.program) not in led:
                    led.add(type(run.program))
                    with view.refusals_logged(host.name):
                        await run.program.lead(container, view)

    def placement(self, host: Host) -> Placement:
        machines = self._view.machines
        agents = [
            run.program
            for run in self._runs.values()
            if isinstance(run.program, CniAgent) and run.boot_id == host.boot_id
            if run.program.gives_network
        ]
        node = self._view.named(NODE, host.name)
        return Placement(
            host=host,
            labels=node["metadata"].get("labels", {}) if node else {},
            machines=machines,
            has_pod_network=bool(agents) or (machines.flannel and host.pulls_images),
            pods_reach_services=bool(agents) or machines.kube_proxy,
            host_reaches_services=machines.kube_proxy
            or any(agent.replaces_kube_proxy for agent in agents),
        )

    async def _follow(self, pod: Manifest, host: Host | None) -> None:
        metadata = pod["metadata"]
        is_static = "kubernetes.io/config.mirror" in metadata.get("annotations", {})
        if host is None:
            if is_ready(pod):
                await self._report(pod, {"conditions": with_conditions(pod, {"Ready": False})})
        elif is_leaving(pod):
            if metadata.get("deletionGracePeriodSeconds"):
                options = {"gracePeriodSeconds": 0, "preconditions": {"uid": metadata["uid"]}}
                await self._view.api.request("DELETE", POD.path_of(pod), options)
        elif not (is_static or is_finished(pod)):
            await self._advance(pod, host)

    async def _advance(self, pod: Manifest, host: Host) -> None:
        view, metadata = self._view, pod["metadata"]
        if metadata["uid"] not in self._runs:
            self._runs[metadata["uid"]] = PodRun(host, view.pace.seconds(POD_PULL_SECONDS))
        run = self._runs[metadata["uid"]]
        await run.advance(pod, self.placement(host), view, self._outside)
        if run.obstacle and run.obstacle.cause:
            view.tell("pod-blocked", host.name, f"{name_of(pod)}: {run.obstacle.cause}")
        is_job = any(owner["kind"] == "Job" for owner in metadata.get("ownerReferences", []))
        crashed = run.obstacle is not None and run.obstacle.reason == CRASHED
        report = run.obstacle, run.is_ready, run.crashes
        if is_job and (run.is_ready or (crashed and pod["spec"]["restartPolicy"] == "Never")):
            await self._report(pod, completed_status(pod, succeeded=run.is_ready))
        elif report != run.reported:
            await self._report(pod, pod_status(pod, host.address, *report))
            run.reported = report

    async def _report(self, pod: Manifest, status: Manifest) -> None:
        await self._view.patch(POD, pod, {"status": status})
