"""Having Pulumi make nodes anew: the state to start from, a rehearsal, and the runs."""

import copy
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from cluster.clients.proxmox import Proxmox
from cluster.clients.stack import REBUILD_VARIABLE, Export, PulumiStack, resources_in
from cluster.observe.proxmox import volume_gib
from cluster.operations.actions import pulumi
from cluster.operations.actions.delete_vm import DoomedVm, Fate
from cluster.operations.live import LiveCluster
from cluster.plan.model import ClusterPlan, NodePlan
from cluster.plan.observed import Observed, Site
from cluster.preflight import prepare
from cluster.spec.problems import Failed, Problem, Refused
from cluster.spec.tokens import PROXMOX_TOKEN, Token
from cluster.state.edit import name_of, node_urns, without
from cluster.state.read import Resource

_UP_TO_THE_INSTALL = ("Images", "Sdn", "Vm", "NodeConfig")
_MACHINES = (
    *(f"--target=**$talos-proxmox:index:{name}**" for name in _UP_TO_THE_INSTALL),
    "--target=**$pulumi:providers:proxmoxve::**",
)


@dataclass(frozen=True)
class SupposedStack(PulumiStack):
    """A state that the backend does not hold yet, to plan against."""

    supposed: list[Resource] = field(default_factory=list, repr=False)

    def resources(self, secrets: bool = True) -> list[dict[str, Any]]:
        return self.supposed


def as_export(resources: list[Resource]) -> Export:
    """A copy, to try an edit on."""
    return {"deployment": {"resources": copy.deepcopy(resources)}}


def is_kind(resource: Resource, *kinds: str) -> bool:
    return resource["type"].rpartition(":")[2] in kinds


def parts_of(export: Export, names: Collection[str]) -> list[Resource]:
    components = node_urns(export, names)
    return [each for each in resources_in(export) if each.get("parent") in components]


def unbuilt(export: Export, vms: Sequence[DoomedVm], keeping: Sequence[str] = ()) -> Export:
    """As a first run would leave it that stopped short of these VMs.

    The record stays, so that a node without `host` returns to where its volumes are. That of a
    VM on a dead host must go: it would make that VM the node."""
    urns = []
    for vm in vms:
        kept = (*keeping, *([] if vm.fate is Fate.LEFT else ["NodeRecord"]))
        for part in parts_of(export, [vm.node.name]):
            if not is_kind(part, *kept):
                urns.append(part["urn"])
            elif is_kind(part, "NodeRecord"):
                part["inputs"]["facts"]["host"] = part["outputs"]["facts"]["host"] = vm.host
    return without(export, urns)


def unfinished(resources: list[Resource], names: Collection[str]) -> set[str]:
    """Those that no run has seen Ready yet."""
    ready = {name_of(each) for each in resources if is_kind(each, "Membership")}
    return {name for name in names if f"{name}-ready" not in ready}


def rehearse_up(
    cluster: LiveCluster, tokens: Mapping[str, Token], state: Export, vms: Sequence[DoomedVm]
) -> ClusterPlan:
    """The plan that `up` will make from `state` once these VMs are deleted. Raises Refused."""
    members = {member.name: member for member in cluster.spec.members}
    taken = [
        cluster.spec.config_source.problem(
            member.where("vmid"),
            f"{vm.host} is offline, so VMID {vm.node.vmid} stays taken.",
            f"Start that host, or give {member.name} another `host` and `vmid`.",
        )
        for vm in vms
        if vm.fate is Fate.LEFT and (member := members.get(vm.node.name))
        if member.settings.vmid == vm.node.vmid
    ]
    if taken:
        raise Refused(*taken)

    def afterwards(seen: Observed) -> Observed:
        assert seen.site
        freed = {address for vm in vms for address in vm.node.known_addresses}
        site = vacated(cluster.proxmox, seen.site, [vm for vm in vms if vm.fate is Fate.DELETED])
        return replace(
            seen, site=site, taken_addresses=seen.taken_addresses - freed, rebuilding=True
        )

    stack = SupposedStack(supposed=resources_in(state))
    plan, config = prepare.live_plan(cluster.spec, tokens, stack, afterwards), cluster.spec.config
    if config.addons.ccm.enabled and plan.proxmox_url != config.proxmox.url:
        raise Refused(
            cluster.spec.config_source.problem(
                ("proxmox", "url"),
                f"{config.proxmox.url} is down, and a new node waits for the CCM, which uses it.",
                f"Put {plan.proxmox_url} first.",
            )
        )
    return plan


def vacated(proxmox: Proxmox, site: Site, vms: Sequence[DoomedVm]) -> Site:
    """With their ids, memory and disk space given back."""
    hosts = {}
    for name, host in site.hosts.items():
        storages = dict(host.storages)
        for key, storage in host.storages.items():
            users = (vm for vm in vms if storage.shared or vm.host == name)
            going = {disk for vm in users for disk in vm.disks if disk.startswith(f"{key}:")}
            if going and storage.promised_gib:
                listed = proxmox.get("nodes", name, "storage", key, "content", content="images")
                freed_gib = sum(volume_gib(each) for each in listed if each["volid"] in going)
                storages[key] = replace(storage, promised_gib=storage.promised_gib - freed_gib)
        here = (site.guests.get(vm.node.vmid) for vm in vms if vm.host == name and vm.running)
        free_mib = host.free_mib + sum(guest.memory_mib for guest in here if guest)
        hosts[name] = replace(host, free_mib=free_mib, storages=storages)
    staying = site.guests.keys() - {vm.node.vmid for vm in vms}
    return replace(site, hosts=hosts, guests={vmid: site.guests[vmid] for vmid in staying})


def planned(plan: ClusterPlan, name: str) -> NodePlan:
    return next(node for node in plan.nodes if node.name == name)


def building_step(plan: ClusterPlan, name: str) -> str:
    node = planned(plan, name)
    return (
        f"build it as VM {node.record.vmid} on {node.host}, in {node.record.storage}, at {node.ip}"
    )


def run_up(cluster: LiveCluster, tokens: Mapping[str, Token], machines_only: bool = False) -> None:
    """With `machines_only`, it stops at the install, and so needs neither etcd nor Kubernetes."""
    arguments = [*pulumi.UNASKED, *(_MACHINES if machines_only else ())]
    os.environ[REBUILD_VARIABLE] = "1"
    try:
        status = pulumi.up(cluster.stack, cluster.spec, tokens[PROXMOX_TOKEN], arguments)
    finally:
        del os.environ[REBUILD_VARIABLE]
    if status != pulumi.FINE:
        raise Failed("`pulumi up` did not finish; its reason is above.")
    cluster.reload()


def other_work(plan: ClusterPlan, names: Collection[str]) -> list[Problem]:
    new = [node.name for node in plan.nodes if not node.built and node.name not in names]
    message = f"the same run builds {', '.join(new)}, which the config adds."
    return (
        [Problem(message, "Comment that out if it is not time yet.", warning=True)] if new else []
    )
