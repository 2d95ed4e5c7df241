"""The add-ons. Each is one module with a `release` function, listed here."""

from collections.abc import Iterator, Mapping
from dataclasses import replace

from cluster.plan.model import ClusterPlan, NodePlan
from cluster.render.addons import (
    calico,
    ccm,
    cilium,
    csi,
    haproxy,
    inline,
    longhorn,
    metallb,
    nvidia,
    own,
)
from cluster.render.addons.release import Release, Values
from cluster.spec.addons.nodes import pods_can_run
from cluster.spec.freeform import merged
from cluster.spec.tokens import Token

_RENDERERS = {
    cilium.NAME: (cilium.release,),
    calico.NAME: (calico.definitions, calico.release),
    ccm.NAME: (ccm.release,),
    csi.NAME: (csi.release,),
    longhorn.NAME: (longhorn.release,),
    nvidia.NAME: (nvidia.release,),
    metallb.NAME: (metallb.release,),
}
_NODE_SETTINGS = (longhorn.node_settings, nvidia.node_settings, inline.node_settings)


def releases(plan: ClusterPlan, tokens: Mapping[str, Token]) -> list[Release]:
    """Ours and then the user's, each after those that it needs."""
    rendered = [*_ours(plan, tokens), *haproxy.before_users(plan)]
    rendered += own.releases(plan, after=tuple(each.name for each in rendered))
    rendered += haproxy.after_users(plan, rendered)
    names, can_run = {each.name for each in rendered}, pods_can_run(plan.spec)
    return [
        replace(
            each,
            after=tuple(name for name in each.after if name in names),
            awaited=each.awaited and can_run,
            carried=inline.carried(plan, each.name),
        )
        for each in rendered
    ]


def with_addon_settings(main: Values, plan: ClusterPlan, node: NodePlan) -> Values:
    """Our patch of the main document, with what the add-ons need of this node."""
    for settings in _NODE_SETTINGS:
        main = _extended(main, settings(plan, node))
    return main


def _ours(plan: ClusterPlan, tokens: Mapping[str, Token]) -> Iterator[Release]:
    for name, addon in plan.spec.config.addons.by_chart().items():
        for render in _RENDERERS[name] if addon.enabled else ():
            release = render(plan, tokens)
            theirs = addon.values if release.name == name else {}
            yield replace(release, values=merged(release.values, theirs))


def _extended(ours: Values, more: Values) -> Values:
    result = ours | more
    for key in ours.keys() & more.keys():
        if isinstance(ours[key], dict):
            result[key] = _extended(ours[key], more[key])
        elif isinstance(ours[key], list):
            result[key] = ours[key] + [each for each in more[key] if each not in ours[key]]
        else:
            result[key] = ours[key]
    return result
