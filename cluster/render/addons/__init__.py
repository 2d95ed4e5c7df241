"""The add-ons. Each is one module with a `release` function, listed here."""

from collections.abc import Mapping
from dataclasses import replace

from cluster.plan.model import ClusterPlan
from cluster.render.addons import ccm, cilium, csi
from cluster.render.addons.release import Release, merged
from cluster.spec.tokens import Token

_RENDERERS = {cilium.NAME: cilium.release, ccm.NAME: ccm.release, csi.NAME: csi.release}


def releases(plan: ClusterPlan, tokens: Mapping[str, Token]) -> list[Release]:
    """The enabled add-ons with the user's values merged in, each after those that it needs."""
    rendered = []
    for name, addon in plan.spec.config.addons.by_chart().items():
        if addon.enabled:
            ours = _RENDERERS[name](plan, tokens)
            rendered.append(replace(ours, values=merged(ours.values, addon.values)))
    return rendered
