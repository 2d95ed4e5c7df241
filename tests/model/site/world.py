"""Everything that outlives a command, and the clock."""

import contextlib
from dataclasses import dataclass, field

from tests.model.site import talos
from tests.model.site.stack import BACKEND, NAME, Stack

HOSTS = ("pve1", "pve2", "pve3")

_LONGEST_NAP = 400


class Killed(BaseException):
    """The command got SIGKILL. Whatever it tries from then on raises this again."""


@dataclass(eq=False)
class Vm:
    vmid: int
    host: str
    config: dict
    pending: dict = field(default_factory=dict)
    running: bool = False
    node: talos.Node | None = None
    """The Talos on its boot disk. Other people's VMs have none."""
    is_foreign: bool = False

    @property
    def name(self):
        return self.config["name"]

    @property
    def uuid(self):
        return self.config["smbios1"].removeprefix("uuid=")


@dataclass
class World:
    now: float = 0
    serial: int = 0
    offline: set = field(default_factory=set)
    vms: dict = field(default_factory=dict)
    volumes: dict = field(default_factory=dict)
    """The size in GiB of each. The storage is shared, so a VM can migrate."""
    images: set = field(default_factory=set)
    schematics: dict = field(default_factory=dict)
    """The full id of each that the factory knows, by its first digits."""
    etcds: list = field(default_factory=list)
    snapshots: list = field(default_factory=list)
    stacks: dict = field(default_factory=lambda: {BACKEND: {NAME: Stack()}})
    """By backend and name."""
    nap: float = 0
    witness: object = None
    """Is told of every write and every harm. The running command sets it."""

    def number(self):
        self.serial += 1
        return self.serial

    @property
    def stack(self):
        return self.stacks[BACKEND][NAME]

    @property
    def nodes(self):
        return [vm.node for vm in self.vms.values() if vm.node]

    @contextlib.contextmanager
    def write(self, what):
        """Every change that a command makes goes through here, so that a kill can precede it."""
        self.witness.before_write(what)
        try:
            yield
        finally:
            self.nap = 0
            talos.reconcile(self)
        self.witness.after_write(what)

    def sleep(self, seconds):
        """Oversleep, and the more so the longer nothing happens, so that waits take few looks."""
        due = [at for node in self.nodes for at in node.deadlines() if at > self.now]
        self.nap = min(4 * self.nap or 40, _LONGEST_NAP)
        until = max(self.now + seconds, min([*due, self.now + self.nap]))
        if until in due:
            self.nap = 0
        self.now = until
        talos.reconcile(self)
        self.witness.has_slept()

    def wait(self, seconds):
        end = self.now + seconds
        while self.now < end:
            self.now = min(
                [end, *(at for n in self.nodes for at in n.deadlines() if at > self.now)]
            )
            talos.reconcile(self)

    def power_on(self, vm):
        vm.config |= vm.pending
        vm.pending, vm.running = {}, True
        if vm.node:
            vm.node.boot(self)

    def power_off(self, vm):
        vm.config |= vm.pending
        vm.pending, vm.running = {}, False
        if vm.node:
            vm.node.halt()

    def destroy(self, vm):
        """Proxmox frees the volumes in the VM's config that its id owns."""
        self.power_off(vm)
        for volume in own_volumes(vm):
            self.volumes.pop(volume, None)
        del self.vms[vm.vmid]


def own_volumes(vm):
    volumes = (str(value).split(",")[0] for value in vm.config.values())
    return [volume for volume in volumes if f":vm-{vm.vmid}-" in volume]
