"""Where the simulated Proxmox ends and the simulated guests begin."""

from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface
from typing import Protocol


@dataclass(frozen=True)
class Image:
    """What the Image Factory put into a download."""

    schematic: str
    version: str
    platform: str
    extensions: tuple[str, ...]


@dataclass
class BootDisk:
    """A volume's contents, which outlive power cycles."""

    image: Image | None = None
    machine_config: str | None = None
    has_etcd_data: bool = False


@dataclass(frozen=True)
class Nic:
    mac: str
    bridge: str
    vlan: int | None
    cloud_init_address: IPv4Interface | None
    cloud_init_gateway: IPv4Address | None


@dataclass(frozen=True)
class Machine:
    """A VM as its guest sees it, from power-on to power-off."""

    vmid: int
    name: str
    uuid: str
    cores: int
    memory_mib: int
    nics: tuple[Nic, ...]
    disk: BootDisk | None


class Guests(Protocol):
    """What runs inside the VMs. Calls come on the site's event loop, and return at once."""

    def power_on(self, machine: Machine) -> None: ...

    def power_off(self, vmid: int) -> None: ...

    def agent_addresses(self, vmid: int) -> dict[str, list[IPv4Interface]] | None:
        """Addresses by MAC, or None while no guest agent runs."""
