"""The add-ons' charts as helm renders them."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from cluster.clients import helm
from cluster.plan.model import ClusterPlan
from cluster.render.addons import inline, releases
from cluster.render.addons.release import Release
from cluster.spec.addons.files import Manifest, identity, objects_in
from cluster.spec.problems import Problem, Refused
from cluster.spec.source import parse_source
from cluster.spec.tokens import Token


def with_inline_addons(plan: ClusterPlan, tokens: Mapping[str, Token]) -> ClusterPlan:
    """The plan, with the objects of the add-ons that the machine config is to carry."""
    is_inline = plan.spec.config.addons.is_inline
    wanted = [release for release in releases(plan, tokens) if is_inline(release.name)]
    with ThreadPoolExecutor() as pool:
        rendered = pool.map(lambda release: _repeatable(plan, release), wanted)
        carried = {
            it.name: inline.whole(it, each) for it, each in zip(wanted, rendered, strict=True)
        }
    return replace(plan, inline_addons=carried)


def renderings(plan: ClusterPlan, release: Release, times: int = 1) -> list[list[Manifest]]:
    """Raises Refused for a chart that cannot be had or rendered."""
    settings = release.name, release.namespace, release.values, str(plan.kubernetes)
    try:
        with helm.pulled(release.chart, release.version, release.repository) as path:
            texts = [helm.template(path, *settings) for _ in range(times)]
    except helm.HelmError as error:
        message = f"helm cannot render {release.chart} {release.version}: {error}"
        remedy = "Check its version and `values`, or say where it is with `addons.mirror`."
        raise Refused(Problem(message, remedy, key=release.name)) from None
    return [list(objects_in(parse_source(text, release.chart).documents)) for text in texts]


def _repeatable(plan: ClusterPlan, release: Release) -> list[Manifest]:
    """Otherwise every run would send the control planes a new config."""
    first, second = renderings(plan, release, times=2)
    if random := [identity(each) for each in first if each not in second]:
        raise Refused(
            plan.spec.config_source.problem(
                ("addons", release.name, "values"),
                f"make {', '.join(random)} differ in every rendering, so they cannot be inline.",
                "Remove the values that have the chart generate a key or a certificate.",
            )
        )
    return first
