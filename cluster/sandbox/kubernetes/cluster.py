"""One Kubernetes cluster, which follows what Talos tells it."""

import asyncio
from collections.abc import Callable
from pathlib import Path

from cluster.sandbox.calls import CallLog
from cluster.sandbox.kubernetes.control_plane import DATABASE, certify, run_control_plane
from cluster.sandbox.kubernetes.processes import ProcessExited
from cluster.sandbox.kubernetes.settings import ControlPlaneSettings, Machines, Outside
from cluster.sandbox.kubernetes.simulation import Simulation
from cluster.sandbox.kubernetes.tasks import Tasks
from cluster.sandbox.pace import Pace

_IMAGE_PULL_SECONDS = 25
_RESTART_SECONDS = 2


class Kubernetes:
    def __init__(
        self,
        folder: Path,
        tasks: Tasks,
        log: CallLog,
        pace: Pace,
        outside: Outside,
        port_changed: Callable[[], None],
    ) -> None:
        folder.mkdir(mode=0o700, parents=True)
        self._folder = folder
        self._tasks = tasks
        self._log = log
        self._pace = pace
        self._outside = outside
        self._port_changed = port_changed
        self._settings: ControlPlaneSettings | None = None
        self._machines = Machines({}, frozenset(), False, False, False)
        self._task: asyncio.Task[None] | None = None
        self._data_in_use = asyncio.Lock()
        self._simulation: Simulation | None = None
        self.port: int | None = None
        """The API server's, while it is ready."""

    def update(self, settings: ControlPlaneSettings, machines: Machines) -> None:
        restart = settings != self._settings
        if restart or not machines.api_names <= self._machines.api_names:
            try:
                certify(self._folder, settings, machines.api_names)
            except ValueError:
                self._log.event("control-plane-failed", None, reason="cluster.ca is unusable")
                self.stop()
                return
        self._machines = machines
        if restart:
            self.stop()
            self._settings = settings
            self._task = self._tasks.start(self._keep_running(settings))
        elif self._simulation:
            self._simulation.update(machines)

    def stop(self) -> None:
        if self._task:
            self._task.cancel()
        self._task = self._settings = self.port = None

    def database_bytes(self) -> int:
        database = self._folder / DATABASE
        return database.stat().st_size if database.exists() else 0

    def revision(self) -> int:
        return self._simulation.revision if self._simulation else 0

    async def _keep_running(self, settings: ControlPlaneSettings) -> None:
        async with self._data_in_use:
            await self._pace.take(_IMAGE_PULL_SECONDS)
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
            group.create_task(self._simulation.run())
            group.create_task(control_plane.processes.watch())
            self._announce(control_plane.port)

    def _announce(self, port: int | None) -> None:
        self.port = port
        self._port_changed()
