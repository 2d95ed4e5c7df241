"""One boot of one node."""

import asyncio
import uuid
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Protocol

from cluster.sandbox.calls import CallLog
from cluster.sandbox.hardware import BootDisk, Image, Machine
from cluster.sandbox.pace import Pace
from cluster.sandbox.pki import KeyPair
from cluster.sandbox.talos.config import MachineConfig
from cluster.sandbox.talos.network import network_of
from cluster.sandbox.talos.services import HEALTHY, UNCHECKED, Services, waiting_for
from cluster.sandbox.talos.talosctl import minor_of

_SERVICES_START_SECONDS = 12


class Surroundings(Protocol):
    log: CallLog
    pace: Pace

    def has_fault(self, name: str, node: "Node") -> bool: ...

    def changed(self) -> None: ...

    def reboot(self, node: "Node") -> None: ...


class Node:
    """Holds what a reboot loses. What it keeps is on `disk`."""

    def __init__(self, machine: Machine, disk: BootDisk, image: Image, site: Surroundings) -> None:
        self.machine = machine
        self.disk = disk
        self.image = image
        self.site = site
        self.minor = minor_of(image.version)
        self.boot_id = str(uuid.uuid4())
        self.booted_at = self.configured_at = datetime.now(UTC)
        self.running = True
        self.config: MachineConfig | None = None
        self.config_revision = 0
        self.network = network_of(machine, image.platform, None)
        self.services = Services()
        self.authority: KeyPair | None = None
        """What signed the API's certificate. A worker has none until it reaches trustd."""
        self.runtime_up = False
        self.time_synced = False
        self.applying = False
        self._rollback: asyncio.TimerHandle | None = None
        if disk.machine_config:
            self.activate(MachineConfig(disk.machine_config))

    @property
    def name(self) -> str:
        return self.machine.name

    @property
    def is_control_plane(self) -> bool:
        return self.config is not None and self.config.is_control_plane

    @property
    def can_run_workloads(self) -> bool:
        return self.runtime_up and self.time_synced

    @property
    def has_guest_agent(self) -> bool:
        return any(each.endswith("qemu-guest-agent") for each in self.image.extensions)

    def address_within(self, subnets_path: str) -> str | None:
        return self.network.address_within(self.config.get(subnets_path, []) if self.config else [])

    def activate(self, config: MachineConfig) -> None:
        """Run with this config, whatever the disk holds."""
        previous, self.config = self.config, config
        self.config_revision += 1
        self.configured_at = datetime.now(UTC)
        self.network = network_of(self.machine, self.image.platform, config)
        for reason in self.network.ignored:
            self.site.log.event("config-ignored", self.name, reason=reason)
        if previous is None:
            if delay := self.site.pace.seconds(_SERVICES_START_SECONDS):
                self._after(delay, self._start_runtime)
            self.runtime_up = not delay
        elif previous.get("machine.ca") != config.get("machine.ca"):
            self.authority = None

    def roll_back_after(self, seconds: float) -> None:
        if current := self.config:
            self._rollback = self._after(seconds, lambda: self.activate(current))

    def cancel_rollback(self) -> None:
        if self._rollback:
            self._rollback.cancel()

    def sync_time(self) -> None:
        if self.config and not self.time_synced:
            blocked = self.site.has_fault("no-ntp", self)
            self.time_synced = not (blocked and self.config.needs_time_sync)

    def report_services(self) -> None:
        """All but etcd, whose state depends on the other nodes."""
        for name in ("auditd", "containerd", "machined", "syslogd", "udevd"):
            self.services.set(name, HEALTHY)
        self.services.set("dashboard", UNCHECKED)
        if self.has_guest_agent:
            self.services.set("ext-qemu-guest-agent", UNCHECKED)
        serving = self.authority or not self.config
        self.services.set("apid", HEALTHY if serving else waiting_for("api certificates"))
        if not self.config:
            return
        self.services.set("cri", HEALTHY if self.runtime_up else waiting_for("network"))
        blocker = self.blocker()
        if self.is_control_plane:
            self.services.set("trustd", HEALTHY if self.time_synced else waiting_for("time sync"))
        self.services.set("kubelet", waiting_for(blocker) if blocker else HEALTHY)

    def blocker(self) -> str | None:
        """What etcd and the kubelet still wait for."""
        awaited = {'service "cri" to be "up"': self.runtime_up, "time sync": self.time_synced}
        return ", ".join(what for what, done in awaited.items() if not done) or None

    def _start_runtime(self) -> None:
        self.runtime_up = True

    def _after(self, seconds: float, change: Callable[[], None]) -> asyncio.TimerHandle:
        def fire() -> None:
            if self.running:
                change()
                self.site.changed()

        return asyncio.get_running_loop().call_later(seconds, fire)
