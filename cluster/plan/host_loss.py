"""What the loss of each host would cost: etcd and Proxmox both need a majority."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

from cluster.plan.model import NodePlan
from cluster.plan.observed import Host, Site
from cluster.spec.load import Spec
from cluster.spec.problems import Problem


@dataclass(frozen=True)
class Quorum:
    left: int
    total: int

    @property
    def kept(self) -> bool:
        return 2 * self.left > self.total

    def __str__(self) -> str:
        return f"{'keeps' if self.kept else 'LOSES'} quorum ({self.left}/{self.total})"


@dataclass(frozen=True)
class HostLoss:
    host: str
    online: bool
    nodes: tuple[str, ...]
    etcd: Quorum
    proxmox: Quorum


def host_losses(
    placement: Mapping[str, str],
    control_planes: Collection[str],
    site: Site,
    down: Collection[str] = (),
) -> list[HostLoss]:
    """`placement` gives each node's host. Offline hosts and nodes that are `down` count as lost."""
    online = {name: host.votes for name, host in site.hosts.items() if host.online}
    all_votes = sum(host.votes for host in site.hosts.values()) + site.tie_breaker_votes
    members = [placement[name] for name in control_planes if name not in down]
    losses = []
    for name, host in sorted(site.hosts.items()):
        votes = sum(count for other, count in online.items() if other != name)
        lost = {name} | (site.hosts.keys() - online.keys())
        losses.append(
            HostLoss(
                name,
                host.online,
                tuple(node for node, where in placement.items() if where == name),
                Quorum(sum(where not in lost for where in members), len(control_planes)),
                Quorum(votes and votes + site.tie_breaker_votes, all_votes),
            )
        )
    return losses


def planned_losses(spec: Spec, nodes: Sequence[NodePlan], site: Site | None) -> list[HostLoss]:
    """Without a site, the hosts that the config names are taken for all that there are."""
    placement = {node.name: node.host for node in nodes}
    named = {*spec.config.proxmox.nodes, *filter(None, placement.values())}
    control_planes = [node.name for node in nodes if node.is_control_plane]
    if not all(placement[name] for name in control_planes):
        return []
    return host_losses(placement, control_planes, site or Site(dict.fromkeys(named, Host(True))))


def check_spread(spec: Spec, nodes: Sequence[NodePlan], site: Site | None) -> Iterator[Problem]:
    control_planes = [node for node in nodes if node.is_control_plane]
    total = len(control_planes)
    for host in sorted({node.host for node in control_planes if node.host}):
        here = [node for node in control_planes if node.host == host]
        stacked = len(here) > 1 and any(not (n.built or n.member.settings.host) for n in here)
        # Two control planes have a warning of their own.
        if not Quorum(total - len(here), total).kept and (len(here), total) != (1, 2):
            outcome = "etcd loses quorum when that host goes down"
        elif stacked:
            outcome = "`spread` found no other host with room"
        else:
            continue
        yield spec.config_source.problem(
            ("controlplane",),
            f"{host} holds {len(here)} of {total} control planes; {outcome}.",
            "Use three control planes on three hosts where you can, and keep a `just backup`.",
            warning=True,
        )
    if site:
        yield from _high_availability(spec, control_planes, site)


def _high_availability(spec: Spec, control_planes: list[NodePlan], site: Site) -> Iterator[Problem]:
    ha = site.ha

    def reach(node: NodePlan) -> frozenset[str]:
        if node.record.vmid not in ha.managed:
            return frozenset({node.host})
        return ha.confined.get(node.record.vmid, frozenset(site.hosts))

    may_meet = {
        node.name: node.record.vmid
        for pair in itertools.combinations(control_planes, 2)
        if reach(pair[0]) & reach(pair[1])
        and not any({each.record.vmid for each in pair} <= rule for rule in ha.apart)
        for node in pair
        if node.record.vmid in ha.managed
    }
    if may_meet:
        resources = ",".join(f"vm:{node.record.vmid}" for node in control_planes)
        yield spec.config_source.problem(
            ("controlplane",),
            f"Proxmox HA manages {', '.join(sorted(may_meet))} with nothing to keep the control "
            "planes apart, so a failover may put two on one host.",
            "Take them out of HA, or give each a restricted group (PVE 8), or run (PVE 9):\n"
            f"ha-manager rules add resource-affinity {spec.config.name}-etcd "
            f"--affinity negative --resources {resources}",
            warning=True,
        )
