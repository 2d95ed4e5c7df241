"""Edits to the add-ons that would cut the network or strand data."""

from collections.abc import Iterator

from cluster.plan.longhorn_edits import check_longhorn_edits
from cluster.plan.observed import Observed, Stack
from cluster.spec.addons import CSI_DRIVERS
from cluster.spec.addons.nodes import EXTENSIONS, missing_extensions, nodes_for
from cluster.spec.addons.pools import announcers
from cluster.spec.addons.rules import check_addons
from cluster.spec.freeform import at
from cluster.spec.load import Spec
from cluster.spec.problems import Problem
from cluster.spec.source import KeyPath
from cluster.spec.versions import Version

_ONE_MINOR_AT_A_TIME = ("cilium", "longhorn")
_FIXED_IN_A_CLASS = {
    "storage": "storage",
    "fstype": "fstype",
    "reclaim_policy": "reclaimPolicy",
    "volume_binding_mode": "volumeBindingMode",
    "cache": "cache",
    "ssd": "ssd",
}
_VOLUMES_SHOWN = 5


def departing_drivers(spec: Spec, stack: Stack) -> list[str]:
    """The storage add-ons that are installed, and no longer wanted."""
    enabled = spec.config.addons.enabled()
    return [name for name in CSI_DRIVERS if name in stack.charts and name not in enabled]


def check_addon_edits(spec: Spec, observed: Observed) -> Iterator[Problem]:
    yield from check_addons(spec, observed.stack.api_answered)
    yield from _steps(spec, observed.stack)
    yield from _fixed_settings(spec, observed.stack)
    yield from _running_images(spec, observed)
    yield from _newcomers_in_a_pool(spec, observed)
    yield from _storage_classes(spec, observed.stack)
    yield from check_longhorn_edits(spec, observed.stack)
    for name in departing_drivers(spec, observed.stack):
        path = ("addons", name, "enabled")
        if observed.volumes is None:
            message = "cannot go off while Kubernetes does not say whether it has volumes."
            yield spec.config_source.problem(path, message, "See `just talos-health`.")
        elif volumes := observed.volumes.get(CSI_DRIVERS[name]):
            more = ", …" if len(volumes) > _VOLUMES_SHOWN else ""
            yield spec.config_source.problem(
                path,
                f"cannot go off while it has volumes: {', '.join(volumes[:_VOLUMES_SHOWN])}{more}.",
                "Move their data, and delete the claims and the PersistentVolumes first.",
            )


def _steps(spec: Spec, stack: Stack) -> Iterator[Problem]:
    for name in _ONE_MINOR_AT_A_TIME:
        if name not in stack.charts or name not in spec.config.addons.enabled():
            continue
        old, new = stack.charts[name].version, spec.versions.charts[name]
        (major, minor), wanted = Version.parse(old).series, Version.parse(new).series
        step = (major, minor + (1 if wanted > (major, minor) else -1))
        if name == "longhorn" and Version.parse(new) < Version.parse(old):
            message = f"cannot go from {old} to {new}: Longhorn has no way back."
            yield spec.versions_source.problem(("charts", name), message, f"Pin {old} or later.")
        elif wanted not in ((major, minor), step):
            yield spec.versions_source.problem(
                ("charts", name),
                f"cannot go from {old} to {new}: it moves one minor at a time.",
                f"Pin the latest {step[0]}.{step[1]} and run `just up` first.",
            )


def _fixed_settings(spec: Spec, stack: Stack) -> Iterator[Problem]:
    for path, old, new, harm in _settings(spec, stack):
        if old != new:
            yield spec.config_source.problem(
                ("addons", *path), f"cannot change from {old} to {new}: {harm}", "Undo the edit."
            )


def _settings(spec: Spec, stack: Stack) -> Iterator[tuple[KeyPath, object, object, str]]:
    """Each as it is installed and as it is wanted, and what a change would do."""
    addons = spec.config.addons
    values = {name: stack.charts[name].values for name in addons.enabled() if name in stack.charts}
    new_cluster = "every pod would lose its network. That takes a new cluster."
    if old := at(values.get("cilium"), "ipam.mode"):
        new = at(addons.cilium.values, "ipam.mode") or "kubernetes"
        yield ("cilium", "values", "ipam", "mode"), old, new, new_cluster
    bgp = "installation.calicoNetwork.bgp"
    if old := at(values.get("calico"), bgp):
        new = at(addons.calico.values, bgp) or ("Enabled" if addons.calico.bgp else "Disabled")
        yield ("calico", "bgp"), old, new, new_cluster
    if old := at(values.get("longhorn"), "defaultSettings.defaultDataPath"):
        harm = "the replicas are there. Add further disks in Longhorn itself."
        yield ("longhorn", "data_path"), old.rstrip("/"), addons.longhorn.data_path, harm
    for name, release in addons.own_releases().items():
        if name in stack.charts and (old := stack.charts[name].namespace):
            harm = "it would be installed anew. Remove it in one run, and add it in the next."
            yield ("releases", name, "namespace"), old, release.namespace or name, harm


def _running_images(spec: Spec, observed: Observed) -> Iterator[Problem]:
    """An extension in versions.yaml is on a node only after an upgrade."""
    stack = observed.stack
    for addon in sorted(EXTENSIONS.keys() & spec.config.addons.enabled() - stack.charts.keys()):
        lacking = [
            member.name
            for member in nodes_for(spec, addon)
            if (live := observed.nodes.get(member.name)) and stack.record
            if (first := stack.nodes[member.name].record.image(stack.record.name).schematic)
            if live.software.schematic_id == first.id
            if any(missing_extensions(first.extensions, addon))
        ]
        if lacking:
            yield spec.config_source.problem(
                ("addons", addon),
                f"needs extensions that {', '.join(lacking)} do not run yet.",
                "Run `just talos-upgrade` with the add-on still off, and then switch it on.",
            )


def _newcomers_in_a_pool(spec: Spec, observed: Observed) -> Iterator[Problem]:
    pools = [each.pool for name, each in announcers(spec).items() if name in observed.stack.charts]
    for member in spec.members:
        address, known = member.settings.ip, observed.built.get(member.name)
        is_new = known is None or known.record.address.ip != address
        if address and is_new and any(address in span for pool in pools for span in pool):
            yield spec.config_source.problem(
                member.where("ip"),
                f"{address} is in the load-balancer pool. A Service that holds it will lose it.",
                "See `kubectl get services -A`, or pick an address outside the pool.",
                warning=True,
            )


def _storage_classes(spec: Spec, stack: Stack) -> Iterator[Problem]:
    """Kubernetes refuses these edits, and would do so halfway through the Helm upgrade."""
    csi, installed = spec.config.addons.csi, stack.charts.get("proxmox-csi")
    if not (csi.enabled and installed) or "storageClass" in csi.values:
        return
    wanted = csi.all_classes(spec.config.proxmox.storage)
    for entry in installed.values.get("storageClass", []):
        name = entry["name"]
        for key, value_key in _FIXED_IN_A_CLASS.items() if name in wanted else ():
            old, new = entry.get(value_key), getattr(wanted[name], key)
            if old != new:
                own = ("addons", "proxmox-csi", "storage_classes", name, key)
                yield spec.config_source.problem(
                    own if name in csi.storage_classes else ("proxmox", "storage"),
                    f"the {key} of the StorageClass `{name}` cannot change from {old} to {new}.",
                    "Keep the class as it is under `storage_classes`, and add one by a new name.",
                )
