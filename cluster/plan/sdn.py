"""The managed SDN: what it is to be, and whether the site allows it."""

from collections.abc import Iterator, Sequence

from cluster.plan.model import NodePlan, OverlayPlan
from cluster.plan.observed import Observed, Site
from cluster.plan.overlay import Overlay, SiteSdn, find
from cluster.plan.overlay_mtu import check_mtus, plan_mtus, usual_mtu
from cluster.plan.placement import needed_storages
from cluster.plan.records import ClusterRecord, OverlayRecord
from cluster.plan.sdn_conflicts import check_conflicts
from cluster.spec.config import SDN
from cluster.spec.load import Spec
from cluster.spec.problems import Problem
from cluster.spec.sdn import Sdn


def overlay_record(spec: Spec, observed: Observed) -> OverlayRecord | None:
    sdn, cluster = spec.config.proxmox.network.cluster.sdn, spec.config.name
    if sdn is None:
        return None
    vrf_tag, tag = sdn.tags_for(cluster)
    return OverlayRecord(
        name=sdn.id_for(cluster),
        controller=sdn.controller,
        asn=sdn.asn,
        vrf_tag=vrf_tag,
        tag=tag,
        usual_mtu=usual_mtu(observed.site.sdn if observed.site else None),
    )


def plan_overlay(
    spec: Spec, record: ClusterRecord, nodes: Sequence[NodePlan], observed: Observed
) -> tuple[OverlayPlan | None, list[Problem]]:
    config, site = spec.config, observed.site
    sdn, built = config.proxmox.network.cluster.sdn, record.overlay
    if sdn is None or built is None:
        return None, []
    seen = (site.sdn if site else None) or SiteSdn()
    zone = find(seen.objects, "zone", built.name)
    standing = zone.settings if zone else {}
    mtus = plan_mtus(sdn.mtu, int(standing.get("mtu", built.usual_mtu)), observed)
    members = sdn.nodes or tuple(filter(None, standing.get("nodes", "").split(",")))
    hosts = members or (site.hosts if site else ())
    exits = sdn.exits_among(config.proxmox.nodes) or tuple(sorted(hosts))
    overlay = Overlay(
        **built.model_dump(exclude={"usual_mtu"}),
        cluster=record.name,
        id_tag=record.id_tag,
        cidr=config.network.cidr,
        exit_nodes=exits,
        primary_exit_node=sdn.primary_exit_node or next(iter(exits), ""),
        nodes=sdn.nodes,
        mtu=mtus.zone if sdn.mtu else None,
    )
    to_apply = overlay.needs_applying(seen.objects)
    new_hosts = {node.host for node in nodes if not node.built}
    awaited = tuple(sorted(new_hosts & seen.missing_bridges.keys()))
    problems = list(check_mtus(spec, mtus, seen))
    if site and site.sdn:
        resuming = bool(observed.stack.record and observed.stack.record.overlay)
        problems += check_conflicts(spec, overlay, site, resuming, to_apply)
        problems += _hosts(spec, sdn, overlay, members, site)
        problems += _outsiders(spec, members, nodes, site)
        problems += () if to_apply else _bridges(overlay, seen, nodes)
        problems += _unreachable(overlay, observed)
    return OverlayPlan(overlay, mtus, outdated=to_apply or bool(awaited), awaited=awaited), problems


def route_advice(overlay: Overlay) -> str:
    return (
        f"this machine needs a route into the overlay, to {overlay.cidr} through the exit node "
        f"{overlay.primary_exit_node}; see docs/networking.md"
    )


def _hosts(
    spec: Spec, sdn: Sdn, overlay: Overlay, members: Sequence[str], site: Site
) -> Iterator[Problem]:
    known = sorted(site.hosts)
    named = {
        "nodes": sdn.nodes,
        "exit_nodes": sdn.exit_nodes or (() if sdn.nodes else overlay.exit_nodes),
        "primary_exit_node": () if sdn.exit_nodes else (sdn.primary_exit_node,),
    }
    for key, hosts in named.items():
        for host in hosts:
            if host and host not in known:
                message, remedy = f"Proxmox has no host {host}.", f"It has {', '.join(known)}."
                yield spec.config_source.problem((*SDN, key), message, remedy)
            elif host and members and host not in members and getattr(sdn, key):
                message = f"{host} is outside the SDN zone, which has {', '.join(members)}."
                remedy = "List it with those under `sdn.nodes`, or do without it."
                yield spec.config_source.problem((*SDN, key), message, remedy)


def _outsiders(
    spec: Spec, members: Sequence[str], nodes: Sequence[NodePlan], site: Site
) -> Iterator[Problem]:
    """Check that the zone has every host that holds a node, or that `spread` may pick."""
    config = spec.config
    spread = [node.member for node in nodes if node.member.settings.host is None]
    eligible = {
        name
        for name, host in site.hosts.items()
        if host.online and not config.proxmox.nodes
        if any(needed_storages(spec, member) <= host.storages.keys() for member in spread)
    }
    compute = {*eligible, *config.proxmox.nodes, *(node.host for node in nodes)}
    if members and (outside := sorted((compute & site.hosts.keys()) - set(members))):
        yield spec.config_source.problem(
            (*SDN, "nodes"),
            f"{', '.join(outside)} may hold VMs, outside the SDN zone ({', '.join(members)}).",
            "List every such host here, or keep the VMs off it with `proxmox.nodes`.",
        )


def _bridges(overlay: Overlay, seen: SiteSdn, nodes: Sequence[NodePlan]) -> Iterator[Problem]:
    for host in sorted({node.host for node in nodes} & seen.missing_bridges.keys()):
        yield Problem(
            f"{host} lacks the bridge `{overlay.name}`: {seen.missing_bridges[host]}.",
            "No VM of this cluster may start there. See its `srvreload` task, mend the cause, "
            "and run on a host: pvesh set /cluster/sdn",
            warning=True,
        )


def _unreachable(overlay: Overlay, observed: Observed) -> Iterator[Problem]:
    vms = (observed.own_vm(name) for name, node in observed.built.items() if node.installed)
    if not observed.nodes and any(vm and vm.status == "running" for vm in vms):
        remedy = f"Note that {route_advice(overlay)}."
        yield Problem("no node answers, although VMs run.", remedy, warning=True)
