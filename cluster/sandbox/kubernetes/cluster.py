"""One Kubernetes cluster, which follows what Talos tells it."""

import asyncio
import contextlib
import dataclasses
from collections.abc import Callable, Mapping
from pathlib import Path

from cluster.sandbox.calls import CallLog
from cluster.sandbox.kubernetes import snapshots
from cluster.sandbox.kubernetes.control_plane import DATABASE, certify, run_control_plane
from cluster.sandbox.kubernetes.processes import ProcessExited
from cluster.sandbox.kubernetes.settings import ControlPlaneSettings, Machines, NodeSeen, Outside
from cluster.sandbox.kubernetes.simulation import Simulation
from cluster.sandbox.kubernetes.talos_client import TalosClient
from cluster.sandbox.kubernetes.tasks import Tasks
from cluster.sandbox.pace import CONTROL_PLANE_PULL_SECONDS, Pace

_RESTART_SECONDS = 2
_PAUSE_SECONDS = 10
_SNAPSHOT_SECONDS = 60


class Kubernetes:
    def __init__(
        self,
        folder: Path,
        tasks: Tasks,
        log: CallLog,
        pace: Pace,
        outside: Outside,
        changed: Callable[[], None],
    ) -> None:
        folder.mkdir(mode=0o700, parents=True)
        self._folder = folder
        self._tasks = tasks
        self._log = log
        self._pace = pace
        self._outside = outside
        self._changed = changed
        self._settings: ControlPlaneSettings | None = None
        self._machines = Machines({}, frozenset(), False, False, False)
        self._task: asyncio.Task[None] | None = None
        self._data_in_use = asyncio.Lock()
        self._simulation: Simulation | None = None
        self._talos: TalosClient | None = None
        self._etcd_url = ""
        self._paused: asyncio.TimerHandle | None = None
        self.port: int | None = None
        """The API server's, while it is ready."""

    @property
    def nodes_seen(self) -> Mapping[str, NodeSeen]:
        return self._talos.nodes_seen if self._talos and self.port else {}

    def update(self, settings: ControlPlaneSettings, machines: Machines) -> None:
        if self._paused:
            self._paused.cancel()
            self._paused = None
        restart = settings != self._settings
        if restart or not machines.api_names <= self._machines.api_names:
            try:
                certify(self._folder, settings, machines.api_names)
            except ValueError:
                self._log.event("control-plane-failed", None, reason="cluster.ca is unusable")
                self.stop()
                return
        self._follow(machines)
        if restart:
            self.stop()
            self._settings = settings
            self._task = self._tasks.start(self._keep_running(settings))

    def pause(self) -> None:
        """No member runs. Nothing reaches the processes, which wait a little for one's return."""
        self._follow(dataclasses.replace(self._machines, hosts={}, has_quorum=False))
        if self._paused is None:
            self._paused = asyncio.get_running_loop().call_later(_PAUSE_SECONDS, self.stop)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = self._settings = self.port = None

    def database_bytes(self) -> int:
        database = self._folder / DATABASE
        return database.stat().st_size if database.exists() else 0

    def revision(self) -> int:
        return self._simulation.revision if self._simulation else 0

    async def snapshot(self) -> bytes:
        if not await _happens(lambda: self.port, _SNAPSHOT_SECONDS):
            raise snapshots.SnapshotError("context deadline exceeded")
        return await snapshots.save(self._etcd_url)

    async def restore(self, snapshot: bytes | None, check_hash: bool) -> None:
        """Before the first `update`."""
        if snapshot is None:
            raise snapshots.SnapshotError("stat /var/lib/etcd.snapshot: no such file or directory")
        await snapshots.restore(snapshot, self._folder / DATABASE.parts[0], check_hash)

    async def sees_cordon(self, node_name: str, seconds: float) -> bool:
        return await _happens(
            lambda: (seen := self.nodes_seen.get(node_name)) and seen.is_cordoned, seconds
        )

    async def drain(self, node_name: str, seconds: float) -> list[str]:
        return await self._talos.drain(node_name, seconds) if self._talos else []

    def _follow(self, machines: Machines) -> None:
        self._machines = machines
        for follower in (self._simulation, self._talos):
            if follower:
                follower.update(machines)

    async def _keep_running(self, settings: ControlPlaneSettings) -> None:
        async with self._data_in_use:
            await self._pace.take(CONTROL_PLANE_PULL_SECONDS)
            while True:
                try:
                    await self._run(settings)
                except* ProcessExited as exited:
                    self._log.event("control-plane-failed", None, reason=str(exited.exceptions[0]))
                self._announce(None)
                await asyncio.sleep(_RESTART_SECONDS)

    async def _run(self, settings: ControlPlaneSettings) -> None:
        async with (
            run_control_plane(self._folder, settings, self._outside) as control_plane,
            asyncio.TaskGroup() as group,
        ):
            self._simulation = Simulation(
                control_plane.api, self._machines, self._log, self._pace, self._outside
            )
            self._talos = TalosClient(control_plane.api, self._machines, self._log, self._changed)
            self._etcd_url = control_plane.etcd_url
            group.create_task(self._simulation.run())
            group.create_task(self._talos.run())
            group.create_task(control_plane.processes.watch())
            self._announce(control_plane.port)

    def _announce(self, port: int | None) -> None:
        self.port = port
        self._changed()


async def _happens(condition: Callable[[], object], seconds: float) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while not condition():
                await asyncio.sleep(0.05)
    return bool(condition())
