"""Edits that would harm what is already built."""

from collections.abc import Iterator

from cluster.plan.observed import Observed, StackNode
from cluster.plan.records import ClusterRecord, NodeRecord
from cluster.spec.config import CLUSTER_LINK
from cluster.spec.load import Spec
from cluster.spec.members import Member
from cluster.spec.problems import Problem
from cluster.spec.source import KeyPath

_FROZEN_CLUSTER_KEYS: dict[str, KeyPath] = {
    "name": ("name",),
    "region": ("proxmox", "region"),
    "pod_cidr": ("network", "pod_cidr"),
    "service_cidr": ("network", "service_cidr"),
}


def check_cluster(spec: Spec, built: ClusterRecord, wanted: ClusterRecord) -> Iterator[Problem]:
    for field, path in _FROZEN_CLUSTER_KEYS.items():
        old, new = getattr(built, field), getattr(wanted, field)
        if old != new:
            yield spec.config_source.problem(
                path,
                f"cannot change from {old} to {new} on a built cluster.",
                f"Set it back to {old}. For {new}, build a new cluster in another stack.",
            )


def check_node(
    spec: Spec, member: Member, built: StackNode, wanted: NodeRecord
) -> Iterator[Problem]:
    for field, path in _frozen_node_keys(spec, member).items():
        old, new = getattr(built.record, field), getattr(wanted, field)
        if old != new:
            yield spec.config_source.problem(
                path,
                f"the {field.replace('_', ' ')} of {member.name} cannot change "
                f"from {old or 'none'} to {new or 'none'}.",
                "Undo the edit. A counted node's address follows its pool's place in the file."
                if member.counted and field == "address"
                else "Undo the edit. To get a node with the new value, add one.",
            )
    if member.settings.host not in (None, built.record.host, wanted.host):
        yield spec.config_source.problem(
            member.where("host"),
            f"{member.name} is on {wanted.host}, not on {member.settings.host}.",
            "Undo the edit, or migrate the VM in Proxmox first.",
        )
    if built.disk_gib and member.settings.disk_gib < built.disk_gib:
        yield spec.config_source.problem(
            member.where("disk"),
            f"the disk of {member.name} cannot shrink "
            f"from {built.disk_gib}GiB to {member.settings.disk_gib}GiB.",
            f"Give it {built.disk_gib}GiB or more.",
        )


def _frozen_node_keys(spec: Spec, member: Member) -> dict[str, KeyPath]:
    proxmox = spec.config.proxmox
    keys: dict[str, KeyPath] = {
        "role": member.path,
        "mac": member.where("mac"),
        "address": member.where("ip"),
        "bridge": (*CLUSTER_LINK, proxmox.network.cluster.attachment_key),
        "vlan": (*CLUSTER_LINK, "vlan"),
        "storage": member.where("storage"),
    }
    if member.settings.vmid is not None:
        keys["vmid"] = member.where("vmid")
    if proxmox.cidata_storage is not None:
        keys["cidata_storage"] = ("proxmox", "cidata_storage")
    return keys


def check_presence(spec: Spec, observed: Observed) -> Iterator[Problem]:
    """Every built node is still in the config, in the state and on Proxmox."""
    wanted = {member.name for member in spec.members}
    for name, node in sorted(observed.built.items()):
        vmid = node.record.vmid
        if name not in wanted:
            yield Problem(
                f"{name} (VM {vmid}) is built, but is no longer in the config.",
                "Put it back under its old name: `pulumi up` never deletes or renames a node.",
                file=spec.config_source.name,
            )
        elif observed.site and not observed.own_vm(name):
            yield Problem(
                f"Proxmox has no VM {vmid} with this cluster's id tag.",
                "Restore the VM or its tags, and check that the token may audit it. "
                "`pulumi up` never rebuilds a node."
                if node.installed
                else "It never got a config, so after `pulumi refresh` it can be made anew.",
                key=name,
            )
