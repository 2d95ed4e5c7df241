"""Edits that `up` hands to Longhorn, and that Longhorn follows late or never."""

from collections.abc import Iterator

from cluster.plan.observed import Stack
from cluster.spec.addons.nodes import longhorn_taints
from cluster.spec.freeform import at
from cluster.spec.load import Spec
from cluster.spec.problems import Problem

ALWAYS_SENT = (
    "createDefaultDiskLabeledNodes",
    "defaultDataPath",
    "nodeDrainPolicy",
    "taintToleration",
    "upgradeChecker",
)


def check_longhorn_edits(spec: Spec, stack: Stack) -> Iterator[Problem]:
    addon, installed = spec.config.addons.longhorn, stack.charts.get("longhorn")
    if not (addon.enabled and installed):
        return
    old, own = (at(values, "defaultSettings") or {} for values in (installed.values, addon.values))
    tolerated = str(old.get("taintToleration") or "").split(";")
    new_taints = [taint for taint in longhorn_taints(spec) if taint not in tolerated]
    if new_taints and "taintToleration" not in own:
        yield spec.config_source.problem(
            ("addons", "longhorn"),
            f"its CSI plugin tolerates {', '.join(new_taints)} only once all its volumes are "
            "detached at the same time. Until then, nodes with that taint may mount none. "
            "This run also restarts all its managers.",
            "Afterwards, scale every workload with a Longhorn volume to 0, and back up again.",
            warning=True,
        )
    given = {key for key, value in own.items() if value is not None}
    sent = {key for key, value in old.items() if value is not None}
    if dropped := sorted(sent - given - set(ALWAYS_SENT)):
        yield spec.config_source.problem(
            ("addons", "longhorn"),
            f"keeps the present value of a setting that is left out: {', '.join(dropped)}.",
            "To undo one, set it to Longhorn's default under `values.defaultSettings`.",
            warning=True,
        )
