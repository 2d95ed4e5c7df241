"""Whether the hosts' memory and storages can keep what is promised."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from cluster.plan.model import NodePlan
from cluster.plan.observed import Host, Observed, Site
from cluster.spec.config import Config
from cluster.spec.load import Spec
from cluster.spec.problems import Problem

_LEAST_RESERVE_MIB, _MOST_RESERVE_MIB = 2048, 8192


def reserve_mib(config: Config, host: Host) -> int:
    if (chosen := config.proxmox.reserved_mib) is not None:
        return chosen
    return min(max(host.memory_mib // 10, _LEAST_RESERVE_MIB), _MOST_RESERVE_MIB)


def unpromised_mib(spec: Spec, observed: Observed, name: str) -> int:
    """What a host has left once every guest uses all that it was given, ours even if stopped."""
    assert observed.site
    host = observed.site.hosts[name]
    ours = {
        observed.built[member.name].record.vmid: member.settings.memory_mib
        for member in spec.members
        if observed.own_vm(member.name)
    }
    promised = sum(
        ours.get(vmid, guest.memory_mib if guest.status == "running" else 0)
        for vmid, guest in observed.site.guests.items()
        if guest.host == name
    )
    return host.memory_mib - reserve_mib(spec.config, host) - promised


def storage_key(site: Site | None, host: str, name: str) -> Hashable:
    """The same for disks that share one pool, and so its space and its lock."""
    storage = site.hosts[host].storages.get(name) if site and host in site.hosts else None
    return name, None if storage and storage.shared else host


def check_capacity(spec: Spec, nodes: Sequence[NodePlan], observed: Observed) -> Iterator[Problem]:
    if site := observed.site:
        placed = [n for n in nodes if n.host in site.hosts and site.hosts[n.host].online]
        yield from _memory(spec, placed, observed, site)
        yield from _space(spec, placed, observed, site)


def _memory(spec: Spec, nodes: list[NodePlan], observed: Observed, site: Site) -> Iterator[Problem]:
    for name in sorted({node.host for node in nodes}):
        host, here = site.hosts[name], [node for node in nodes if node.host == name]
        new_mib = sum(node.member.settings.memory_mib for node in here if not node.built)
        short_mib = new_mib - unpromised_mib(spec, observed, name)
        if host.memory_mib and short_mib > 0:
            yield spec.config_source.problem(
                here[-1].member.where("memory"),
                f"{name} is overcommitted by {short_mib / 1024:.1f} GiB: it has "
                f"{host.memory_mib / 1024:.0f} GiB, and keeps "
                f"{reserve_mib(spec.config, host) / 1024:.1f} for itself.",
                "Lower `memory` or move a VM: a host that runs out kills its largest VM.",
                warning=True,
            )


def _space(spec: Spec, nodes: list[NodePlan], observed: Observed, site: Site) -> Iterator[Problem]:
    more_gib, last_user = Counter[Hashable](), dict[Hashable, tuple[NodePlan, str, str]]()
    for node in nodes:
        for name, key, growth_gib in _growth(node, observed):
            pool = storage_key(site, node.host, name)
            more_gib[pool] += growth_gib
            last_user[pool] = (node, name, key)
    for pool, (node, name, key) in last_user.items():
        storage = site.hosts[node.host].storages.get(name)
        if storage is None or storage.promised_gib is None:
            continue
        promised_gib = storage.promised_gib + more_gib[pool]
        if promised_gib > storage.size_gib and (storage.thin or more_gib[pool]):
            where = "" if storage.shared else f" on {node.host}"
            yield spec.config_source.problem(
                node.member.where(key),
                f"the disks in `{name}`{where} add up to {promised_gib:.0f} GiB, "
                f"and it holds {storage.size_gib:.0f}.",
                "Watch its usage: a thin pool that fills up stops every VM on it."
                if storage.thin
                else "Make room there, or ask for less.",
                warning=storage.thin,
            )


def _growth(node: NodePlan, observed: Observed) -> Iterator[tuple[str, str, int]]:
    """For each of its disks: the storage, the config's key, and what this run adds in GiB."""
    settings, built = node.member.settings, observed.built.get(node.name)
    has_gib = (built.disk_gib or settings.disk_gib) if built else 0
    yield node.record.storage, "disk", settings.disk_gib - has_gib
    for name, disk in (node.record.data_disks or {}).items():
        has_gib = built.data_disks_gib.get(name, 0) if built else 0
        if wanted := settings.data_disks.get(name):
            yield disk.storage, "data_disks", wanted.size_gib - has_gib
