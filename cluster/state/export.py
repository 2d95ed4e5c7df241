"""Finding resources in what `pulumi stack export` prints."""

import json
from collections.abc import Collection, Iterable
from typing import Any

from cluster.clients.stack import Export
from cluster.state.names import NODE_COMPONENTS, Component, NodePart, Plugin, release_of

Resource = dict[str, Any]

_SECRET_MARK = "4dabf18193072939515e22adb298388d"
_SECRET_SIGNATURE = "1b47061264138c4ac30d75fd1eb44270"


def deployment_of(export: Export) -> dict[str, Any]:
    return export.get("deployment") or {}


def resources_in(export: Export) -> list[Resource]:
    """List every resource, the user's own and those that await their deletion included."""
    return list(deployment_of(export).get("resources") or [])


def visible_resources(export: Export) -> list[Resource]:
    """Copy the current resources, with plain values for secrets. An encrypted one reads as None."""
    resources = resources_in(json.loads(json.dumps(export), object_hook=_revealed))
    return [each for each in resources if not each.get("delete")]


def as_secret(value: object) -> dict[str, str]:
    """Mark a value as secret, so that `pulumi stack import` encrypts it."""
    return {_SECRET_MARK: _SECRET_SIGNATURE, "plaintext": json.dumps(value)}


def name_of(resource: Resource) -> str:
    return str(resource["urn"].split("::", 3)[3])


def outputs_of(resource: Resource) -> dict[str, Any]:
    return resource.get("outputs") or {}


def is_ours(resource: Resource) -> bool:
    """Tell the cluster's resources from those that a user's own program declares beside them."""
    return Component.CLUSTER in resource["urn"].split("::")[2].split("$")


def ours(resources: Iterable[Resource], *types: str) -> list[Resource]:
    """List the cluster's resources of these types."""
    return [each for each in resources if each["type"] in types and is_ours(each)]


def node_components(resources: Iterable[Resource], nodes: Collection[str]) -> list[Resource]:
    return [each for each in ours(resources, *NODE_COMPONENTS) if name_of(each) in nodes]


def node_parts(
    resources: list[Resource], nodes: Collection[str], parts: Collection[NodePart]
) -> list[Resource]:
    parents = {each["urn"] for each in node_components(resources, nodes)}
    names = {part.of(node) for node in nodes for part in parts}
    return [each for each in resources if each.get("parent") in parents and name_of(each) in names]


def releases_of(resources: Iterable[Resource], addon: str) -> list[Resource]:
    return [each for each in ours(resources, Plugin.RELEASE) if name_of(each) == release_of(addon)]


def urns_of(resources: Iterable[Resource]) -> list[str]:
    return [each["urn"] for each in resources]


def _revealed(value: dict[str, Any]) -> Any:
    if _SECRET_MARK not in value:
        return value
    return json.loads(value["plaintext"], object_hook=_revealed) if "plaintext" in value else None
