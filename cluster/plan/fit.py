"""Whether Proxmox has what the new VMs need."""

from collections.abc import Iterator

from cluster.plan.model import NodePlan
from cluster.plan.observed import Host, Observed, Site
from cluster.plan.placement import UNPLACED, needed_storages
from cluster.plan.records import ClusterRecord
from cluster.spec.config import CLUSTER_LINK
from cluster.spec.load import Spec
from cluster.spec.problems import Problem
from cluster.spec.source import KeyPath


def check_fit(
    spec: Spec, record: ClusterRecord, nodes: tuple[NodePlan, ...], observed: Observed
) -> Iterator[Problem]:
    yield from _own_vmids(spec, record, nodes)
    if (site := observed.site) is None:
        return
    strangers = sorted(
        f"{guest.name} ({vmid})"
        for vmid, guest in site.guests.items()
        if record.name_tag in guest.tags and record.id_tag not in guest.tags
    )
    if strangers:
        yield spec.config_source.problem(
            ("name",),
            f"Proxmox has a cluster `{record.name}` that this stack did not build: "
            f"{', '.join(strangers)}.",
            "Select that cluster's stack, or restore its state with `pulumi stack import`. "
            "For a second cluster, use another name.",
        )
        return
    for node in nodes:
        if not node.built:
            yield from _vmid(spec, node, site)
            yield from _host(spec, node, site)


def _own_vmids(spec: Spec, record: ClusterRecord, nodes: tuple[NodePlan, ...]) -> Iterator[Problem]:
    holders = {record.csi_owner: "this cluster's CSI volumes"}
    for node in sorted(nodes, key=lambda node: not node.built):
        holder = holders.setdefault(node.record.vmid, node.name)
        if holder != node.name:
            yield spec.config_source.problem(
                node.member.where("vmid"),
                f"VMID {node.record.vmid}, for {node.name}, belongs to {holder}.",
                "Give the node another `vmid`.",
            )


def _vmid(spec: Spec, node: NodePlan, site: Site) -> Iterator[Problem]:
    # The plugin takes "already exists" for success, and would later delete that VM.
    vmid = node.record.vmid
    if vmid in site.guests:
        holder = f"`{site.guests[vmid].name}` on {site.guests[vmid].host}"
    elif vmid in site.hidden_vmids:
        holder = "a guest that the token cannot see"
    else:
        return
    yield spec.config_source.problem(
        node.member.where("vmid"),
        f"VMID {vmid}, for {node.name}, is held by {holder}, which is not ours.",
        "Give the node a free `vmid`.",
    )


def _host(spec: Spec, node: NodePlan, site: Site) -> Iterator[Problem]:
    name, path = node.record.host, node.member.where("host")
    host = site.hosts.get(name)
    if name == UNPLACED:
        storages = ", ".join(sorted(needed_storages(spec.config, node.member)))
        yield spec.config_source.problem(
            node.member.path,
            f"no online host has {node.member.settings.memory_mib} MiB free "
            f"and the storages {storages} for {node.name}.",
            "Check the storages and `proxmox.nodes`, lower `memory`, or pin a `host`.",
        )
    elif host is None:
        remedy = f"The hosts are {', '.join(sorted(site.hosts))}."
        yield spec.config_source.problem(path, f"Proxmox has no host {name}.", remedy)
    elif not host.online:
        message = f"{name} is offline, so {node.name} cannot be made."
        yield spec.config_source.problem(path, message, "Start the host, or pick another.")
    else:
        yield from _storages(spec, node, host)
        yield from _bridge(spec, node, host)


def _storages(spec: Spec, node: NodePlan, host: Host) -> Iterator[Problem]:
    record = node.record
    needs: list[tuple[str, str, KeyPath]] = [
        (record.storage, "images", node.member.where("storage")),
        (record.image_storage, "import", ("proxmox", "iso_storage")),
    ]
    if record.cidata_storage != record.storage:
        needs.append((record.cidata_storage, "images", ("proxmox", "cidata_storage")))
    for name, content, path in needs:
        storage = host.storages.get(name)
        if storage is None:
            yield spec.config_source.problem(
                path,
                f"{record.host} has no active storage `{name}` that the token can see.",
                f"It has: {', '.join(sorted(host.storages)) or 'none; see `just token`'}.",
            )
        elif content not in storage.content:
            wanted = ",".join(sorted(storage.content | {content}))
            yield spec.config_source.problem(
                path,
                f"storage `{name}` lacks the content type `{content}`.",
                f"Pick another, or run on a host: pvesm set {name} --content {wanted}",
            )


def _bridge(spec: Spec, node: NodePlan, host: Host) -> Iterator[Problem]:
    if host.bridges is not None and node.record.bridge not in host.bridges:
        key = spec.config.proxmox.network.cluster.attachment_key
        yield spec.config_source.problem(
            (*CLUSTER_LINK, key),
            f"{node.record.host} has no {key} `{node.record.bridge}` that the token may use.",
            f"It has: {', '.join(sorted(host.bridges)) or 'none; see `just token`'}.",
        )
