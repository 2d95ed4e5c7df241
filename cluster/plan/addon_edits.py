"""Edits to the add-ons that would cut the network or strand data."""

from collections.abc import Iterator

from cluster.plan.observed import Observed, Stack
from cluster.spec.addons import CSI_DRIVERS
from cluster.spec.load import Spec
from cluster.spec.problems import Problem
from cluster.spec.versions import Version

_ONE_MINOR_AT_A_TIME = ("cilium",)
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
    yield from _steps(spec, observed.stack)
    yield from _storage_classes(spec, observed.stack)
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
        if wanted not in ((major, minor), step):
            yield spec.versions_source.problem(
                ("charts", name),
                f"cannot go from {old} to {new}: it moves one minor at a time.",
                f"Pin the latest {step[0]}.{step[1]} and run `just up` first.",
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
