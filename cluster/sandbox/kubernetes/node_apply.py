"""How Talos keeps a config's labels, annotations and taints on the Node."""

import json
from collections.abc import Mapping
from typing import TypeVar

from cluster.sandbox.kubernetes.api import Manifest
from cluster.sandbox.kubernetes.node_objects import with_taints
from cluster.sandbox.kubernetes.settings import Host

Value = TypeVar("Value")

_OWN_CORDON = "talos.dev/cordoned"


def with_configured_entries(node: Manifest, host: Host) -> Manifest:
    """They all go into one update, so a single forbidden entry blocks the rest."""
    metadata = node["metadata"]
    ownership: dict[str, str] = {}

    def merged(
        what: str, present: Mapping[str, Value], wanted: Mapping[str, Value]
    ) -> dict[str, Value]:
        """Talos changes and removes only the entries that it has recorded as its own."""
        record = f"talos.dev/owned-{what}"
        owned = json.loads(metadata.get("annotations", {}).get(record, "[]"))
        ours = {k: v for k, v in wanted.items() if k in owned or present.get(k, v) == v}
        ownership[record] = json.dumps(sorted(ours), separators=(",", ":"))
        return {k: v for k, v in present.items() if k in ours or k not in owned} | ours

    labels = merged("labels", metadata.get("labels", {}), host.labels)
    annotations = merged("annotations", metadata.get("annotations", {}), host.annotations)
    taints = node["spec"].get("taints", [])
    by_key = {taint["key"]: taint for taint in taints}
    kept = merged("taints", by_key, {taint.key: taint.manifest() for taint in host.taints})
    # One key may stand in several taints, of which Talos sees the last.
    taints = [kept[t["key"]] if t is by_key[t["key"]] else t for t in taints if t["key"] in kept]
    taints += [taint for key, taint in kept.items() if key not in by_key]
    annotations = {
        key: value
        for key, value in (annotations | ownership).items()
        if not (key in ownership and value == "[]")
    }
    spec = dict(node["spec"])
    # Talos lifts no cordon but its own.
    if host.cordoned and not spec.get("unschedulable"):
        spec["unschedulable"], annotations[_OWN_CORDON] = True, "true"
    elif not host.cordoned and spec.get("unschedulable") and annotations.pop(_OWN_CORDON, None):
        del spec["unschedulable"]
    described = metadata | {"labels": labels, "annotations": annotations}
    return with_taints(node | {"metadata": described, "spec": spec}, taints)
