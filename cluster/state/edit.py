"""Edits of the stack's state. `pulumi state delete` would take a node's dependents along."""

import copy
import json
from collections.abc import Collection

from cluster.clients.stack import Export, resources_in
from cluster.state.read import CLAIM_TYPE, CLUSTER_TYPE, Resource

_NODE_COMPONENTS = {f"talos-proxmox:index:{name}" for name in ("Vm", "NodeConfig", "NodeUpkeep")}
_PROXMOX_PROVIDER = "pulumi:providers:proxmoxve"


def name_of(resource: Resource) -> str:
    return str(resource["urn"].split("::", 3)[3])


def is_ours(resource: Resource) -> bool:
    """A user's own program may declare more beside the cluster."""
    return CLUSTER_TYPE in resource["urn"]


def node_urns(export: Export, names: Collection[str]) -> set[str]:
    """The components that hold these nodes' resources."""
    return {
        resource["urn"]
        for resource in resources_in(export)
        if resource["type"] in _NODE_COMPONENTS and name_of(resource) in names
    }


def without(export: Export, urns: Collection[str]) -> Export:
    """Less these resources and their children. What only depends on them stays."""
    edited, gone, kept = copy.deepcopy(export), set(urns), []
    # A state lists parents and providers before what needs them.
    for resource in resources_in(edited):
        provider = resource.get("provider", "").rpartition("::")[0]
        if gone & {resource["urn"], resource.get("parent"), provider}:
            gone.add(resource["urn"])
        else:
            kept.append(resource)
    for resource in kept:
        lists = [resource.get("dependencies"), resource.get("replaceWith")]
        for needed in filter(None, [*lists, *resource.get("propertyDependencies", {}).values()]):
            needed[:] = [urn for urn in needed if urn not in gone]
        if resource.get("deletedWith") in gone:
            del resource["deletedWith"]
    if resources_in(edited):
        edited["deployment"]["resources"] = kept
    return edited


def with_proxmox_inputs(export: Export, **inputs: object) -> Export:
    """`refresh` and `destroy` reach Proxmox as the state says, and not as the config does."""
    edited = copy.deepcopy(export)
    # A provider's settings are all text.
    as_text = {key: json.dumps(it) if isinstance(it, bool) else it for key, it in inputs.items()}
    for resource in filter(is_ours, resources_in(edited)):
        if resource["type"] in (_PROXMOX_PROVIDER, CLAIM_TYPE):
            given = as_text if resource["type"] == _PROXMOX_PROVIDER else inputs
            for side in ("inputs", "outputs"):
                resource.setdefault(side, {}).update(given)
    return edited
