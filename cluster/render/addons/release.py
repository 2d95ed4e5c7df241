"""An add-on as it is to be installed."""

from dataclasses import dataclass, field
from typing import Any

Values = dict[str, Any]


@dataclass(frozen=True)
class Release:
    name: str
    chart: str
    version: str
    namespace: str
    values: Values
    repository: str | None = None
    privileged_namespace: bool = False
    """Create the namespace, and exempt it from Talos's baseline pod security."""
    secrets: dict[str, dict[str, str]] = field(default_factory=dict, repr=False)
    config_maps: dict[str, dict[str, str]] = field(default_factory=dict)
    after: tuple[str, ...] = ()
    """Add-ons that must run first."""
    readies_nodes: bool = False
    """No node is usable until this is installed."""


def merged(ours: Values, theirs: Values) -> Values:
    """Merge as Helm merges values files: mappings key by key, anything else replaced."""
    result = dict(ours)
    for key, value in theirs.items():
        both = isinstance(value, dict) and isinstance(ours.get(key), dict)
        result[key] = merged(ours[key], value) if both else value
    return result
