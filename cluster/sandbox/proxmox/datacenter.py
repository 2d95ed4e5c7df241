"""Everything that the simulated cluster holds."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from cluster.sandbox.hardware import Guests, Image
from cluster.sandbox.layout import HostLayout, SiteLayout
from cluster.sandbox.pace import Pace
from cluster.sandbox.proxmox.access import AccessControl
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.privileges import MAJOR_VERSIONS
from cluster.sandbox.proxmox.storage import Storage, Volume, storage_of
from cluster.sandbox.proxmox.tasks import Tasks
from cluster.sandbox.proxmox.vm import Vm

VNET_ZONE = "zone1"
"""The SDN zone that holds the layout's VNets."""


@dataclass
class Host:
    layout: HostLayout
    storages: dict[str, Storage]
    is_on: bool = True
    started_at: float = field(default_factory=time.time)
    awaits_quorum: bool = False
    """After power-on, until it may start the VMs that start on boot."""

    @property
    def name(self) -> str:
        return self.layout.name

    def storage(self, name: str) -> Storage:
        if name not in self.storages:
            raise ProxmoxError(f"storage '{name}' does not exist")
        return self.storages[name]

    def volume(self, volid: str) -> Volume:
        return self.storage(storage_of(volid)).volume(volid)

    def free(self, volid: str) -> None:
        self.storage(storage_of(volid)).volumes.pop(volid, None)


class Datacenter:
    def __init__(
        self,
        layout: SiteLayout,
        guests: Guests,
        find_image: Callable[[str], Image | None],
        pace: Pace,
        version: str,
    ) -> None:
        self.version = version
        self.major_version = int(version.partition(".")[0])
        if self.major_version not in MAJOR_VERSIONS:
            raise ValueError(f"Proxmox VE {version} is not simulated; 8.4 and 9 are")
        self.layout = layout
        self.guests = guests
        self.find_image = find_image
        self.access = AccessControl(self.major_version)
        self.tasks = Tasks(pace)
        self.vms: dict[int, Vm] = {}
        self.pending_zones: dict[str, dict[str, str]] = {}
        shared = {storage.name: Storage(storage) for storage in layout.storages if storage.shared}
        self.hosts = {
            host.name: Host(host, {s.name: Storage(s) for s in layout.storages} | shared)
            for host in layout.hosts
        }

    @property
    def is_quorate(self) -> bool:
        return 2 * sum(host.is_on for host in self.hosts.values()) > len(self.hosts)

    def check_quorum(self) -> None:
        if not self.is_quorate:
            raise ProxmoxError("cluster not ready - no quorum?")

    def vms_on(self, host: Host) -> list[Vm]:
        return [vm for _, vm in sorted(self.vms.items()) if vm.host == host.name]

    def zone_of(self, bridge: str) -> str:
        return VNET_ZONE if bridge in self.layout.vnets else "localnetwork"
