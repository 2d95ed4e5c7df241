"""Comparing the Helm releases that the cluster has with those in the stack's state."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

from cluster.clients import helm
from cluster.clients.kubernetes import Kubernetes, KubernetesError
from cluster.plan.catch_up_releases import LiveRelease, ReleaseCorrection, catch_up_releases
from cluster.plan.model import ClusterPlan, api_url
from cluster.plan.observed import InstalledChart
from cluster.render.addons import releases
from cluster.render.addons.release import Release
from cluster.spec.problems import Problem
from cluster.spec.tokens import Token
from cluster.state.stack_state import StackState


@dataclass(frozen=True)
class ReleaseFindings:
    corrections: list[ReleaseCorrection] = field(default_factory=list)
    strangers: list[Problem] = field(default_factory=list)
    """The releases that the stack lacks.

    Helm would refuse them too, but late and with no remedy."""


def compare_releases(
    plan: ClusterPlan, tokens: Mapping[str, Token], state: StackState
) -> ReleaseFindings:
    planes = [node for node in plan.control_planes if node.installed]
    if not (planes and state.authorities and state.can_hold_releases):
        return ReleaseFindings()
    # The endpoint on record may be an old one.
    first, *others = (api_url(node.ip) for node in sorted(planes, key=lambda n: n.hold_settings))
    seconds = plan.spec.config.timeouts.query
    api = Kubernetes(state.authorities.kubeconfig(first), others=others, seconds=seconds)
    wanted = {each.name: each for each in releases(plan, tokens) if each.is_helms}
    try:
        with ThreadPoolExecutor() as pool:
            answers = pool.map(lambda each: _look_up(api, each), wanted.values())
            live = dict(zip(wanted, answers, strict=True))
    except KubernetesError:
        # This run may be the one that mends the API.
        return ReleaseFindings()
    # The planner refuses an edited namespace, in which the release would only seem to be gone.
    charts = state.stack.charts
    edited = {
        k for k in wanted.keys() & charts.keys() if charts[k].namespace != wanted[k].namespace
    }
    managed = {name: live[name] for name in live.keys() - state.users_releases - edited}
    corrections = catch_up_releases(state.stack, managed)
    known = {*state.stack.charts, *(each.name for each in corrections)}
    unknown = (wanted[name] for name, each in live.items() if each and name not in known)
    return ReleaseFindings(corrections, [stranger(each.name, each.namespace) for each in unknown])


def _look_up(api: Kubernetes, release: Release) -> LiveRelease | None:
    if (found := helm.newest_revision(api, release.name, release.namespace)) is None:
        return None
    chart = InstalledChart(found.version, found.values, release.namespace, retained=True)
    return LiveRelease(chart, found.is_deployed, found.by_pulumi)


def stranger(name: str, namespace: str) -> Problem:
    return Problem(
        f"is a Helm release in {namespace} already, and the stack does not have it.",
        "To have `up` take it over, copy what `helm get values` shows into the config. Then "
        "delete Helm's records, which leaves its objects running:\n"
        f"kubectl delete secret -n {namespace} -l owner=helm,name={name}",
        key=name,
    )
