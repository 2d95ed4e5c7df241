"""One pod's life on one boot of its node."""

import dataclasses
import time

from cluster.sandbox.kubernetes import programs
from cluster.sandbox.kubernetes.api import Api, Manifest
from cluster.sandbox.kubernetes.containers import (
    Container,
    Crash,
    MissingVolume,
    Placement,
    mounted_files,
    read_volumes,
)
from cluster.sandbox.kubernetes.pod_status import CRASHED, CREATING, PULL_FAILED, Obstacle
from cluster.sandbox.kubernetes.settings import Host, Outside

_LONGEST_BACKOFF_SECONDS = 8


class Backoff:
    """Lets an attempt through at once when its circumstances have changed."""

    def __init__(self) -> None:
        self.attempts = 0
        self._circumstances: object = None
        self._due = 0.0

    def allows(self, circumstances: object) -> bool:
        if circumstances == self._circumstances and time.monotonic() < self._due:
            return False
        self._circumstances = circumstances
        self._due = time.monotonic() + min(
            0.5 * 2 ** min(self.attempts, 8), _LONGEST_BACKOFF_SECONDS
        )
        self.attempts += 1
        return True


class PodRun:
    """Programs read their files when they start, and a pod that has started stays up."""

    def __init__(self, host: Host, pull_seconds: float) -> None:
        self.node_name = host.name
        self.boot_id = host.boot_id
        self.obstacle: Obstacle | None = Obstacle(CREATING, "")
        self.crashes = 0
        self.program: programs.Program | None = None
        self.reported: object = None
        self._container: Container | None = None
        self._pulled_at = time.monotonic() + pull_seconds
        self._backoff = Backoff()

    def container(self, placement: Placement) -> Container:
        """That of `program`."""
        assert self._container
        return dataclasses.replace(self._container, placement=placement)

    async def advance(self, pod: Manifest, place: Placement, api: Api, outside: Outside) -> None:
        if self.obstacle and time.monotonic() >= self._pulled_at and self._backoff.allows(place):
            self.obstacle = await self._start(pod, place, api, outside)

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
        if not place.host.pulls_images:
            return Obstacle(PULL_FAILED, "failed to resolve reference: i/o timeout")
        started = []
        for each in spec.get("initContainers", []) + spec["containers"]:
            container = Container(each, pod, mounted_files(each, volumes), place, api, outside)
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
