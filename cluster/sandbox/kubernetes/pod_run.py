"""One pod's life on one boot of its node."""

import dataclasses
import time

from cluster.sandbox.kubernetes import programs
from cluster.sandbox.kubernetes.addons import nvidia
from cluster.sandbox.kubernetes.addons.csi_driver import unattached_volume
from cluster.sandbox.kubernetes.addons.program import Program
from cluster.sandbox.kubernetes.api import Api, Manifest
from cluster.sandbox.kubernetes.containers import (
    Container,
    Crash,
    MissingVolume,
    Placement,
    inherited_variables,
    mounted_files,
    read_volumes,
)
from cluster.sandbox.kubernetes.pod_status import CRASHED, CREATING, PULL_FAILED, Obstacle
from cluster.sandbox.kubernetes.settings import Host, Outside
from cluster.sandbox.kubernetes.view import Backoff, View


class PodRun:
    """Programs read their files when they start, and a pod that has started stays up."""

    def __init__(self, host: Host, pull_seconds: float) -> None:
        self.node_name = host.name
        self.boot_id = host.boot_id
        self.obstacle: Obstacle | None = Obstacle(CREATING, "")
        self.crashes = 0
        self.program: Program | None = None
        self.reported: object = None
        self._container: Container | None = None
        self._pulled_at = time.monotonic() + pull_seconds
        self._backoff = Backoff()

    def container(self, placement: Placement) -> Container:
        """That of `program`."""
        assert self._container
        return dataclasses.replace(self._container, placement=placement)

    @property
    def is_ready(self) -> bool:
        return self.obstacle is None and (self.program is None or self.program.is_ready)

    async def advance(self, pod: Manifest, place: Placement, view: View, outside: Outside) -> None:
        if not self.obstacle or time.monotonic() < self._pulled_at:
            return
        if volume := unattached_volume(view, pod):
            self.obstacle = Obstacle(CREATING, f"unattached volumes=[{volume}]")
        elif self._backoff.allows(place):
            self.obstacle = await self._start(pod, place, view.api, outside)
            if not self.obstacle:
                names = {key: pod["metadata"][key] for key in ("namespace", "name")}
                view.event("pod-started", self.node_name, pod="{namespace}/{name}".format(**names))

    async def _start(
        self, pod: Manifest, place: Placement, api: Api, outside: Outside
    ) -> Obstacle | None:
        spec = pod["spec"]
        if not (spec.get("hostNetwork") or place.has_pod_network):
            return Obstacle(CREATING, "network is not ready: cni plugin not initialized")
        try:
            volumes = await read_volumes(api, pod)
        except MissingVolume as missing:
            return Obstacle(CREATING, str(missing))
        if spec.get("runtimeClassName") == nvidia.RUNTIME and not nvidia.has_runtime(place.host):
            return Obstacle(CREATING, f'no runtime for "{nvidia.RUNTIME}" is configured')
        started = []
        for each in spec.get("initContainers", []) + spec["containers"]:
            if reason := place.host.pull(each["image"]):
                cause = f'failed to resolve reference "{each["image"]}": {reason}'
                return Obstacle(PULL_FAILED, cause, each["name"])
            files, inherited = (
                mounted_files(each, volumes),
                await inherited_variables(api, pod, each),
            )
            container = Container(each, pod, files, inherited, place, api, outside)
            try:
                programs.check_capabilities(container)
                if each in spec["containers"] and (program := await programs.start(container)):
                    started.append((program, container))
            except Crash as crash:
                self.crashes += 1
                never_started = isinstance(crash, programs.StartError)
                return Obstacle(CRASHED, str(crash), each["name"], never_started)
        if started:
            self.program, self._container = started[0]
        return None
