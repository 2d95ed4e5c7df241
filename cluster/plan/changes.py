"""The one comparison of the files with the cluster. Refusals, reports and recipes all read it.

A machine config or a chart's values are compared only where an edit needs more than `up`.
"""

from collections.abc import Iterator

from cluster.plan.change import Change, as_text
from cluster.plan.disks import disk_changes, storages
from cluster.plan.hardware import option_changes
from cluster.plan.images import installed_schematic
from cluster.plan.observed import Observed, Stack, StackNode
from cluster.plan.overlay import find
from cluster.plan.records import ClusterRecord, NodeRecord
from cluster.plan.software import running_software
from cluster.plan.wanted import wanted_cluster, wanted_node
from cluster.spec.config import CLUSTER_LINK, EXTERNAL_LINK, SDN, STORAGE_LINK
from cluster.spec.freeform import at
from cluster.spec.load import Spec
from cluster.spec.members import Member
from cluster.spec.source import KeyPath, key_name
from cluster.spec.verdicts import Needs

NODE, CONFIG = "node", "config"
"""The keys of a node that is to come or go, and of a machine config that waits on its node."""
TALOS_KEYS = ("talos", "image")
"""The keys of the changes that an upgrade of Talos carries out."""

FROZEN_CLUSTER_KEYS: dict[str, KeyPath] = {
    "name": ("name",),
    "region": ("proxmox", "region"),
    "pod_cidr": ("network", "pod_cidr"),
    "service_cidr": ("network", "service_cidr"),
    "dhcp": ("network", "dhcp"),
    "ipv6_cidr": ("network", "ipv6", "cidr"),
    "ipv6_pod_cidr": ("network", "ipv6", "pod_cidr"),
    "ipv6_service_cidr": ("network", "ipv6", "service_cidr"),
    "storage_bridge": (*STORAGE_LINK, "bridge"),
    "storage_vlan": (*STORAGE_LINK, "vlan"),
    "storage_cidr": (*STORAGE_LINK, "cidr"),
    "cni": ("cni",),
    "inline_addons": ("addons", "inline"),
}
_FIXED_IN_A_CLASS = {
    "storage": "storage",
    "fstype": "fstype",
    "reclaim_policy": "reclaimPolicy",
    "volume_binding_mode": "volumeBindingMode",
    "cache": "cache",
    "ssd": "ssd",
}

_Setting = tuple[KeyPath, object, object]
"""A key, with its value as built and as wanted."""


def changes(spec: Spec, observed: Observed) -> list[Change]:
    """List the differences. Where a VM or a node did not answer, the state speaks for it."""
    stack, members = observed.stack, {member.name: member for member in spec.members}
    settings = list(_addon_settings(spec, stack))
    if stack.record and (observed.built or stack.api_answered):
        settings = [*_cluster_settings(spec, stack.record, observed), *settings]
    found = [
        Change(None, key_name(path), as_text(old), as_text(new), Needs.NEW_CLUSTER, path)
        for path, old, new in settings
        if old != new
    ]
    found += _chart_changes(spec, stack)
    for name in sorted(members.keys() | observed.built.keys()):
        member, known, guest = members.get(name), observed.built.get(name), observed.own_vm(name)
        if member and known:
            found += _record_changes(spec, member, known, observed)
            found += disk_changes(member, known, guest)
        elif known:
            found.append(Change(name, NODE, name, None, Needs.REMOVE))
        else:
            found.append(Change(name, NODE, None, name, Needs.UP, members[name].path))
            found += _network_changes(spec, members[name], observed)
        if known:
            found += option_changes(member, known, guest) if guest else ()
            found += _boot_changes(member, known.record, observed)
    return [*found, *_software_changes(spec, observed)]


def _cluster_settings(spec: Spec, built: ClusterRecord, observed: Observed) -> Iterator[_Setting]:
    wanted = wanted_cluster(spec, observed, built.issuer, built.id)
    for field, path in FROZEN_CLUSTER_KEYS.items():
        yield path, getattr(built, field), getattr(wanted, field)
    blocks: list[tuple[KeyPath, object, object, tuple[str, ...]]] = [
        (SDN, built.overlay, wanted.overlay, ("name", "controller", "vrf_tag", "tag")),
        (EXTERNAL_LINK, built.external, wanted.external, ("bridge", "vlan")),
    ]
    for path, before, after, keys in blocks:
        yield path, _presence(before), _presence(after)
        for key in keys if before and after else ():
            yield (*path, key), getattr(before, key), getattr(after, key)
    if built.external and wanted.external:
        pool = (*EXTERNAL_LINK, "ingress_pool")
        yield pool, _presence(built.keeps_kube_proxy), _presence(wanted.keeps_kube_proxy)
    if built.overlay and wanted.overlay:
        objects = observed.site.sdn.objects if observed.site and observed.site.sdn else ()
        controller = find(objects, "controller", built.overlay.controller)
        if not (controller and controller.settings.get("asn") == str(wanted.overlay.asn)):
            yield (*SDN, "asn"), built.overlay.asn, wanted.overlay.asn


def _presence(value: object) -> str | None:
    return "set" if value else None


def _addon_settings(spec: Spec, stack: Stack) -> Iterator[_Setting]:
    """Yield the settings that an installed add-on must keep."""
    addons = spec.config.addons
    values = {name: stack.charts[name].values for name in addons.enabled() if name in stack.charts}
    if old := at(values.get("cilium"), "ipam.mode"):
        new = at(addons.cilium.values, "ipam.mode") or "kubernetes"
        yield ("addons", "cilium", "values", "ipam", "mode"), old, new
    bgp = "installation.calicoNetwork.bgp"
    if old := at(values.get("calico"), bgp):
        new = at(addons.calico.values, bgp) or ("Enabled" if addons.calico.bgp else "Disabled")
        yield ("addons", "calico", "bgp"), old, new
    if old := at(values.get("longhorn"), "defaultSettings.defaultDataPath"):
        yield ("addons", "longhorn", "data_path"), old.rstrip("/"), addons.longhorn.data_path
    for name, release in addons.own_releases().items():
        if name in stack.charts and (old := stack.charts[name].namespace):
            yield ("addons", "releases", name, "namespace"), old, release.namespace or name
    if "storageClass" in addons.csi.values:
        return
    classes = addons.csi.all_classes(spec.config.proxmox.storage)
    for entry in at(values.get("proxmox-csi"), "storageClass") or ():
        name = entry["name"]
        for key, value_key in _FIXED_IN_A_CLASS.items() if name in classes else ():
            path = ("addons", "proxmox-csi", "storage_classes", name, key)
            yield path, entry.get(value_key), getattr(classes[name], key)


def _chart_changes(spec: Spec, stack: Stack) -> Iterator[Change]:
    for name in spec.config.addons.enabled():
        installed, pin = stack.charts.get(name), spec.versions.charts.get(name)
        if installed and installed.version and pin and installed.version != pin:
            yield Change(None, f"charts.{name}", installed.version, pin, Needs.UP)


def _record_changes(
    spec: Spec, member: Member, known: StackNode, observed: Observed
) -> Iterator[Change]:
    """Compare what a node was built with, and keeps for as long as its VM lasts."""
    built, proxmox = known.record, spec.config.proxmox
    guest = observed.own_vm(member.name)
    host = (guest or built).host
    wanted = wanted_node(spec, member, host, spec.versions.talos, observed)
    fields: list[tuple[str, str | KeyPath, Needs]] = [
        ("role", "role", Needs.REMOVE),
        ("mac", "mac", Needs.REPLACE),
        ("bridge", (*CLUSTER_LINK, proxmox.network.cluster.attachment_key), Needs.NEW_CLUSTER),
        ("vlan", (*CLUSTER_LINK, "vlan"), Needs.NEW_CLUSTER),
        ("storage", "storage", Needs.MOVE),
        ("encryption", "encryption", Needs.REPLACE),
        ("platform", ("talos", "platform"), Needs.REPLACE),
        ("secure_boot", ("talos", "secure_boot"), Needs.REPLACE),
    ]
    if wanted.address.network != built.address.network:
        fields.append(("address", ("network", "cidr"), Needs.NEW_CLUSTER))
    elif member.counted or not known.installed:
        fields.append(("address", "ip", Needs.REPLACE))
    if member.settings.vmid is not None:
        fields.append(("vmid", "vmid", Needs.REPLACE))
    if proxmox.cidata_storage is not None:
        fields.append(("cidata_storage", ("proxmox", "cidata_storage"), Needs.MOVE))
    if member.settings.host is not None:
        fields.append(("host", "host", Needs.MOVE))
        wanted = wanted.model_copy(update={"host": member.settings.host})
    in_proxmox = {"host": host} | storages(guest)
    for field, where, needs in fields:
        recorded, new = as_text(getattr(built, field)), as_text(getattr(wanted, field))
        old = in_proxmox.get(field) or recorded
        if old != new:
            path = member.where(where) if isinstance(where, str) else where
            key = where if isinstance(where, str) else key_name(where)
            yield Change(member.name, key, old, new, needs, path, by_hand=recorded == new)


def _network_changes(spec: Spec, member: Member, observed: Observed) -> list[Change]:
    """List the network changes of a node that is being rebuilt. All else about it may change."""
    known = observed.stack.nodes.get(member.name)
    if known is None or not observed.stack.api_answered:
        return []
    found = _record_changes(spec, member, known, observed)
    return [change for change in found if change.needs is Needs.NEW_CLUSTER]


def _boot_changes(member: Member | None, built: NodeRecord, observed: Observed) -> Iterator[Change]:
    """Yield what Talos takes at its next boot: a new address, or else a staged config."""
    live, recorded = observed.nodes.get(built.name), str(built.address.ip)
    if live is None:
        return
    address, wanted = live.address or built.known_addresses[0], recorded
    if member and not member.counted and member.settings.ip in built.address.network:
        wanted = str(member.settings.ip)
    path = member.where("ip") if member else ()
    if live.staged and address != recorded:
        yield Change(built.name, "ip", address, recorded, Needs.RESTART, path, staged=True)
        # An edit made since then comes on top of the staged one.
        if wanted != recorded:
            needs = Needs.UP if wanted == address else Needs.RESTART
            yield Change(built.name, "ip", recorded, wanted, needs, path)
        return
    if address != wanted:
        yield Change(built.name, "ip", address, wanted, Needs.RESTART, path)
    if live.staged:
        yield Change(built.name, CONFIG, "active", "staged", Needs.RESTART, staged=True)


def _software_changes(spec: Spec, observed: Observed) -> Iterator[Change]:
    """Yield the versions and images that differ from the pins.

    A new node joins with the versions that the cluster runs, so it lags as the others do."""
    running, pins = running_software(spec, observed), spec.versions
    members = {member.name: member for member in spec.members}
    for name in sorted(members.keys() | observed.built.keys()):
        if member := members.get(name):
            wanted_id = installed_schematic(spec.image_for(member))
            talos, schematic_id = running.systems.get(name, (running.talos, wanted_id))
            if talos != pins.talos:
                yield Change(name, "talos", str(talos), str(pins.talos), Needs.UPGRADE)
            if wanted_id not in (None, schematic_id):
                path = member.where("image")
                yield Change(name, "image", schematic_id, wanted_id, Needs.UPGRADE, path)
        software = observed.nodes[name].software_if_asked if name in observed.nodes else None
        versions = software.kubernetes if software else running.kubernetes
        if versions - {pins.kubernetes}:
            found = "+".join(map(str, sorted(versions)))
            yield Change(name, "kubernetes", found, str(pins.kubernetes), Needs.UPGRADE)
