"""The hosts, storages and networks that a site starts with."""

from dataclasses import dataclass


@dataclass(frozen=True)
class HostLayout:
    name: str
    cores: int = 32
    memory_mib: int = 128 * 1024


@dataclass(frozen=True)
class StorageLayout:
    name: str
    type: str
    """A Proxmox storage type: dir, nfs, lvmthin or rbd."""
    content: frozenset[str]
    shared: bool = False


@dataclass(frozen=True)
class SiteLayout:
    hosts: tuple[HostLayout, ...]
    storages: tuple[StorageLayout, ...]
    bridges: tuple[str, ...] = ("vmbr0",)
    vnets: tuple[str, ...] = ()
