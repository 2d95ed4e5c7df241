"""Edits of an export, made in place. `StackState` hands each of them a copy."""

import json
from collections.abc import Iterable

from cluster.clients.stack import Export
from cluster.plan.records import NodeRecord
from cluster.state.export import Resource, ours, resources_in, urns_of
from cluster.state.names import Component, Dynamic, NodePart, Plugin

_SIDES = ("inputs", "outputs")


def drop(export: Export, resources: Iterable[Resource]) -> None:
    """Drop these resources and their children, and keep whatever only depends on them.

    `pulumi state delete` would take the dependents along.
    """
    gone, kept = set(urns_of(resources)), []
    # A state lists parents and providers before what needs them.
    for resource in resources_in(export):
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
    if resources_in(export):
        export["deployment"]["resources"] = kept


def set_values(resource: Resource, **values: object) -> None:
    """Set these as inputs and as outputs, so that the next run sees no difference."""
    for side in _SIDES:
        resource.setdefault(side, {}).update(values)


def add_node_record(export: Export, node: NodeRecord) -> None:
    """Add a node's `Vm` component with its record, as a run does before it makes the VM."""
    (cluster_record,) = ours(resources_in(export), Dynamic.RECORD.type)
    component = _child(cluster_record["parent"], Component.VM, node.name) | {"custom": False}
    record = _child(component["urn"], Dynamic.NODE_RECORD.type, NodePart.RECORD.of(node.name))
    # Both kinds of record have the same dynamic provider, which Pulumi stores in the resource.
    record |= {key: cluster_record[key] for key in ("id", "provider")} | {"custom": True}
    set_values(record, facts=node.stored(), __provider=cluster_record["inputs"]["__provider"])
    export["deployment"]["resources"] += [component, record]


def set_proxmox_inputs(export: Export, **inputs: object) -> None:
    # A provider's settings are all text.
    as_text = {key: json.dumps(it) if isinstance(it, bool) else it for key, it in inputs.items()}
    for provider in ours(resources_in(export), Plugin.PROXMOX_PROVIDER):
        set_values(provider, **as_text)
    for claim in ours(resources_in(export), Dynamic.OVERLAY_CLAIM.type):
        set_values(claim, **inputs)


def lone_uninstalls(resources: list[Resource]) -> list[Resource]:
    """List the `Uninstall` resources whose release has left the state, or never reached it."""
    installed = {each.get("parent") for each in ours(resources, Plugin.RELEASE)}
    uninstalls = ours(resources, Dynamic.UNINSTALL.type)
    return [each for each in uninstalls if each["parent"] not in installed]


def renew_uninstalls(export: Export) -> None:
    by_urn = {each["urn"]: each for each in resources_in(export)}
    for uninstall in lone_uninstalls(resources_in(export)):
        if provider := by_urn.get(uninstall.get("deletedWith")):
            uninstall["outputs"]["kubeconfig"] = provider["inputs"]["kubeconfig"]


def _child(parent: str, type_: str, name: str) -> Resource:
    stack, project, ancestry, _ = parent.split("::", 3)
    urn = f"{stack}::{project}::{ancestry}${type_}::{name}"
    return {"urn": urn, "type": str(type_), "parent": parent}
