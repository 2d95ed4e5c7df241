"""Edits that would harm what is already built."""

from collections.abc import Iterator

from cluster.plan.devices import check_data_disk_edits
from cluster.plan.observed import Observed, Site, Stack, StackNode
from cluster.plan.records import ClusterRecord, NodeRecord
from cluster.spec.config import CLUSTER_LINK, STORAGE_LINK
from cluster.spec.load import Spec
from cluster.spec.members import Member
from cluster.spec.problems import Problem
from cluster.spec.source import KeyPath

_NEW_CLUSTER = "For another network, build a new cluster in another stack."
_FROZEN_CLUSTER_KEYS: dict[str, KeyPath] = {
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


def check_cluster(spec: Spec, built: ClusterRecord, wanted: ClusterRecord) -> Iterator[Problem]:
    for field, path in _FROZEN_CLUSTER_KEYS.items():
        old, new = (_shown(getattr(record, field)) for record in (built, wanted))
        if old != new:
            yield spec.config_source.problem(
                path,
                f"cannot change from {old} to {new} on a built cluster.",
                f"Set it back to {old}. For {new}, build a new cluster in another stack.",
            )


def check_node(
    spec: Spec, member: Member, built: StackNode, wanted: NodeRecord
) -> Iterator[Problem]:
    name, source = member.name, spec.config_source
    for field, (path, way) in _frozen_node_keys(spec, member, built, wanted).items():
        old, new = (_shown(getattr(record, field)) for record in (built.record, wanted))
        if old != new:
            yield source.problem(
                path,
                f"the {field.replace('_', ' ')} of {name} cannot change from {old} to {new}.",
                f"Undo the edit. {way}",
            )
    if member.settings.host not in (None, built.record.host, wanted.host):
        yield source.problem(
            member.where("host"),
            f"{name} is on {wanted.host}, not on {member.settings.host}.",
            f"Migrate the VM in Proxmox first, or rebuild it there with `just replace {name}`.",
        )
    if built.disk_gib and member.settings.disk_gib < built.disk_gib:
        yield source.problem(
            member.where("disk"),
            f"the disk of {name} cannot shrink "
            f"from {built.disk_gib}GiB to {member.settings.disk_gib}GiB.",
            f"Give it {built.disk_gib}GiB or more, or rebuild it with `just replace {name}`.",
        )
    yield from check_data_disk_edits(spec, member, built)


def _shown(value: object) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _frozen_node_keys(
    spec: Spec, member: Member, built: StackNode, wanted: NodeRecord
) -> dict[str, tuple[KeyPath, str]]:
    """The record's fields that must stay, each with its key and the way to another value."""
    proxmox = spec.config.proxmox
    rebuild = f"Or rebuild the node with `just replace {member.name}`."
    keys = {
        "role": (member.path, "For another role, `just remove` the node and add it anew."),
        "mac": (member.where("mac"), rebuild),
        "bridge": ((*CLUSTER_LINK, proxmox.network.cluster.attachment_key), _NEW_CLUSTER),
        "vlan": ((*CLUSTER_LINK, "vlan"), _NEW_CLUSTER),
        "storage": (member.where("storage"), rebuild),
        "encryption": (member.where("encryption"), rebuild),
        "platform": (("talos", "platform"), rebuild),
        "secure_boot": (("talos", "secure_boot"), rebuild),
    }
    if wanted.address.network != built.record.address.network:
        keys["address"] = (("network", "cidr"), _NEW_CLUSTER)
    elif member.counted:
        keys["address"] = (member.path, "A counted node's address follows its pool's place.")
    elif not built.installed:
        keys["address"] = (member.where("ip"), f"It has no config yet to move it by. {rebuild}")
    if member.settings.vmid is not None:
        keys["vmid"] = (member.where("vmid"), rebuild)
    if proxmox.cidata_storage is not None:
        keys["cidata_storage"] = (("proxmox", "cidata_storage"), rebuild)
    return keys


def check_presence(spec: Spec, observed: Observed) -> Iterator[Problem]:
    """Every built node is still in the config, in the state and on Proxmox."""
    wanted = {member.name for member in spec.members}
    for name, node in sorted(observed.built.items()):
        if name not in wanted:
            yield Problem(
                f"{name} (VM {node.record.vmid}) is built, but is no longer in the config.",
                f"Run `just remove {name}`, or put it back: `pulumi up` never deletes a node. "
                "To rename one, add the new node first and then remove the old.",
                file=spec.config_source.name,
            )
        elif observed.site and not observed.own_vm(name):
            yield Problem(*_absence(node, observed.site, observed.stack), key=name)
        elif node.vm_failed:
            yield Problem(
                "the last change to its VM failed, and the state takes it for made.",
                "Run `just up`, which corrects the state first.",
                key=name,
            )


def _absence(node: StackNode, site: Site, stack: Stack) -> tuple[str, str]:
    name, vmid = node.record.name, node.record.vmid
    if vmid in site.hidden_vmids:
        return f"the token cannot see VM {vmid}.", "Grant it VM.Audit there; see `just token`."
    if vmid in site.guests and stack.record:
        return (
            f"VM {vmid} lacks the tag `{stack.record.id_tag}`, so it may be someone else's.",
            f"Restore its tags if it is ours. If not, pick a new `vmid` and `just replace {name}`.",
        )
    if not node.installed:
        return f"VM {vmid} is gone, and never got a config.", "Run `just up`, which makes it anew."
    return (
        f"VM {vmid} was deleted.",
        f"Rebuild it with `just replace {name}`: `pulumi up` never rebuilds a node.",
    )
