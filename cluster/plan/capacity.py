"""Whether the hosts' memory and storages can keep what is promised."""

from collections import defaultdict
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


def storage_key(site: Site | None, node: NodePlan) -> Hashable:
    """The same for nodes whose disks share one pool, and so its space and its lock."""
    host = site.hosts.get(node.host) if site else None
    storage = host.storages.get(node.record.storage) if host else None
    return node.record.storage, None if storage and storage.shared else node.host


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
    pools = defaultdict[Hashable, list[NodePlan]](list)
    for node in nodes:
        pools[storage_key(site, node)].append(node)
    for sharing in pools.values():
        last = sharing[-1]
        storage = site.hosts[last.host].storages.get(last.record.storage)
        if storage is None or storage.promised_gib is None:
            continue
        more_gib = sum(_growth_gib(node, observed) for node in sharing)
        promised_gib = storage.promised_gib + more_gib
        if promised_gib > storage.size_gib and (storage.thin or more_gib):
            where = "" if storage.shared else f" on {last.host}"
            yield spec.config_source.problem(
                last.member.where("disk"),
                f"the disks in `{last.record.storage}`{where} add up to {promised_gib:.0f} GiB, "
                f"and it holds {storage.size_gib:.0f}.",
                "Watch its usage: a thin pool that fills up stops every VM on it."
                if storage.thin
                else "Make room there, or lower `disk`.",
                warning=storage.thin,
            )


def _growth_gib(node: NodePlan, observed: Observed) -> int:
    wanted = node.member.settings.disk_gib
    return wanted - (observed.built[node.name].disk_gib or wanted) if node.built else wanted
