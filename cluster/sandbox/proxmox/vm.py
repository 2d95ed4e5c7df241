"""A VM's configuration and run state."""

import hashlib
from dataclasses import dataclass, field

from cluster.sandbox.proxmox import options
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import parse_properties, parse_size, split_list, switch


@dataclass
class Vm:
    vmid: int
    host: str
    config: dict[str, str] = field(default_factory=dict)
    """What the VM runs with, or would start with."""
    pending: dict[str, str | None] = field(default_factory=dict)
    """What waits for the next start. None deletes the option."""
    started_at: float | None = None
    held_devices: list[str] = field(default_factory=list)
    """The host's PCI devices that it got at its last start."""

    @property
    def is_running(self) -> bool:
        return self.started_at is not None

    @property
    def name(self) -> str:
        return self.config.get("name", f"VM {self.vmid}")

    @property
    def upcoming(self) -> dict[str, str]:
        return {k: v for k, v in {**self.config, **self.pending}.items() if v is not None}

    @property
    def digest(self) -> str:
        written = repr((sorted(self.config.items()), sorted(self.pending.items())))
        return hashlib.sha1(written.encode()).hexdigest()

    @property
    def cores(self) -> int:
        return int(self.config.get("cores", 1)) * int(self.config.get("sockets", 1))

    @property
    def memory_mib(self) -> int:
        return memory_mib(self.config)

    @property
    def has_agent(self) -> bool:
        agent = parse_properties(self.config.get("agent", ""), "enabled")
        return switch(agent.get("enabled", "0")) == "1"

    @property
    def drives(self) -> dict[str, dict[str, str]]:
        return {
            key: options.parse_drive(value)
            for key, value in sorted(self.config.items())
            if options.is_drive(key)
        }

    @property
    def disks(self) -> dict[str, dict[str, str]]:
        return {
            key: drive
            for key, drive in self.drives.items()
            if options.kind(key) in options.BUSES and not options.is_cdrom(drive)
        }

    @property
    def scsi_controller(self) -> str:
        return self.config.get("scsihw", "lsi")

    @property
    def is_q35(self) -> bool:
        return "q35" in self.config.get("machine", "")

    @property
    def pci_devices(self) -> dict[str, dict[str, str]]:
        return {
            key: parse_properties(value, "host")
            for key, value in sorted(self.config.items())
            if options.kind(key) == "hostpci"
        }

    @property
    def nics(self) -> dict[int, dict[str, str]]:
        return {
            slot: options.parse_nic(self.config[f"net{slot}"])
            for slot in range(32)
            if f"net{slot}" in self.config
        }

    @property
    def bootable(self) -> list[dict[str, str]]:
        """The disks and CD drives in the boot order."""
        drives = self.drives
        listed = (drives[key] for key in boot_order(self.config) if key in drives)
        return [drive for drive in listed if not options.is_cloud_init(drive)]

    @property
    def boot_drive(self) -> dict[str, str] | None:
        """The first hard disk in the boot order."""
        return next((drive for drive in self.bootable if not options.is_cdrom(drive)), None)

    @property
    def boot_disk_bytes(self) -> int:
        return parse_size((self.boot_drive or {}).get("size", "0"))

    def check_unlocked(self) -> None:
        if lock := self.config.get("lock"):
            raise ProxmoxError(f"VM is locked ({lock})")

    def check_unprotected(self, refusal: str) -> None:
        if self.config.get("protection") == "1":
            raise ProxmoxError(f"{refusal} - protection mode enabled")

    def check_digest(self, digest: str | None) -> None:
        if digest and digest != self.digest:
            raise ProxmoxError("checksum mismatch (file change by other user?)")


def memory_mib(config: dict[str, str]) -> int:
    return int(parse_properties(config.get("memory", "512"), "current")["current"])


def boot_order(config: dict[str, str]) -> list[str]:
    return split_list(parse_properties(config.get("boot", ""), "legacy").get("order", ""))
