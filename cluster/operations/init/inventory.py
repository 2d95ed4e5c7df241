"""What Proxmox has to offer a new cluster."""

import contextlib
import itertools
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Interface, IPv4Network
from typing import Any

from cluster.clients import probe
from cluster.clients.proxmox import Proxmox, ProxmoxError
from cluster.observe.proxmox import list_site
from cluster.plan.model import TALOS_PORT
from cluster.plan.observed import Site, Storage
from cluster.spec.rules import CSI_DEFAULT_OWNER

_PROBES_AT_ONCE = 32
_MOST_PROBES = 512


@dataclass(frozen=True)
class Link:
    """A bridge or a VNet, with the network that the hosts themselves have on it."""

    is_vnet: bool
    network: IPv4Network | None
    gateway: IPv4Address | None


@dataclass(frozen=True)
class Inventory:
    proxmox: Proxmox
    site: Site

    @classmethod
    def read(cls, proxmox: Proxmox) -> "Inventory":
        return cls(proxmox, list_site(proxmox))

    @property
    def online(self) -> list[str]:
        return sorted(name for name, host in self.site.hosts.items() if host.online)

    def storages(self, hosts: Sequence[str], content: str) -> dict[str, Storage]:
        """Return the storages that all these hosts have, and that hold this content type."""
        first, *others = (self.site.hosts[name].storages for name in hosts)
        return {
            name: storage
            for name, storage in sorted(first.items())
            if content in storage.content and all(name in other for other in others)
        }

    def links(self, hosts: Sequence[str]) -> dict[str, Link]:
        """Return the bridges and VNets that all these hosts have."""
        first, *others = (self._interfaces(host) for host in hosts)
        return {
            name: _link(entry)
            for name, entry in sorted(first.items())
            if all(name in other for other in others)
        }

    def name_servers(self, host: str) -> list[IPv4Address]:
        settings = self._optional("nodes", host, "dns") or {}
        found = (_ipv4(settings.get(key)) for key in ("dns1", "dns2", "dns3"))
        return [address for address in found if address and not address.is_loopback]

    def host_addresses(self) -> set[IPv4Address]:
        found = [entry.get("ip") for entry in self._optional("cluster", "status") or []]
        for host in self.online:
            found += (entry.get("address") for entry in self._interfaces(host).values())
        return set(filter(None, map(_ipv4, found)))

    def fewest_cores(self, hosts: Sequence[str]) -> int:
        listed = (each for each in self.proxmox.get("nodes") if each["node"] in hosts)
        return min(int(each.get("maxcpu", 2)) for each in listed)

    def free_vmids(self, first: int) -> Iterator[int]:
        known = {*self.site.guests, CSI_DEFAULT_OWNER}
        unlisted = (vmid for vmid in itertools.count(first) if vmid not in known)
        return filter(self.proxmox.vmid_is_free, unlisted)

    def allow_imports(self, storage: str) -> None:
        """Add `import` to the content types that the storage has now."""
        settings = self.proxmox.get("storage", storage)
        content = ",".join(sorted({*settings["content"].split(","), "import"}))
        self.proxmox.put("storage", storage, content=content, digest=settings.get("digest"))

    def _interfaces(self, host: str) -> dict[str, dict[str, Any]]:
        listed = self.proxmox.get("nodes", host, "network", type="any_bridge")
        return {entry["iface"]: entry for entry in listed}

    def _optional(self, *path: str) -> Any:
        with contextlib.suppress(ProxmoxError):
            return self.proxmox.get(*path)
        return None


def silent_addresses(
    network: IPv4Network, first: IPv4Address, taken: Collection[IPv4Address]
) -> Iterator[IPv4Address]:
    """Yield the addresses at which nothing answers, from `first` upwards."""
    numbers = range(int(first), int(network.broadcast_address))[:_MOST_PROBES]
    candidates = [address for address in map(IPv4Address, numbers) if address not in taken]
    for start in range(0, len(candidates), _PROBES_AT_ONCE):
        batch = candidates[start : start + _PROBES_AT_ONCE]
        with ThreadPoolExecutor(_PROBES_AT_ONCE) as pool:
            replies = list(pool.map(lambda each: probe.answers(str(each), TALOS_PORT), batch))
        yield from (address for address, answers in zip(batch, replies, strict=True) if not answers)


def _link(entry: dict[str, Any]) -> Link:
    network = None
    with contextlib.suppress(ValueError):
        network = IPv4Interface(entry.get("cidr")).network
    return Link(entry["type"] == "vnet", network, _ipv4(entry.get("gateway")))


def _ipv4(text: str | None) -> IPv4Address | None:
    with contextlib.suppress(ValueError):
        return IPv4Address(text)
    return None
