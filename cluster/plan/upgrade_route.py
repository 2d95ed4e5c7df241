"""Which upgrades can be made in one step, and the way round for the others."""

from collections.abc import Iterator, Sequence

from cluster.plan.software import talos_downgrade
from cluster.spec.load import Spec
from cluster.spec.problems import Problem, errors_in
from cluster.spec.versions import Version, check_pair


def runs(spec: Spec, talos: Version, kubernetes: Version) -> bool:
    """True also for a Talos that is newer than we know."""
    pair = spec.versions.model_copy(update={"talos": talos, "kubernetes": kubernetes})
    return not errors_in(check_pair(pair, spec.versions_source))


def check_talos_path(
    spec: Spec, talos: Sequence[Version], kubernetes: Sequence[Version]
) -> Iterator[Problem]:
    """`talos` and `kubernetes` are what runs, the oldest first."""
    pin = spec.versions.talos
    if pin.series < talos[-1].series:
        yield talos_downgrade(spec, talos[-1])
        return
    if pin.minor > talos[0].minor + 1:
        message = f"nodes run {talos[0]}, and going to {pin} would skip a minor."
    elif kubernetes and not runs(spec, pin, kubernetes[0]):
        message = f"Talos {pin} does not run Kubernetes {kubernetes[0]}, which the cluster has."
    else:
        return
    remedy = _route(spec, talos[0], kubernetes[0] if kubernetes else spec.versions.kubernetes)
    yield spec.versions_source.problem(("talos",), message, remedy)


def check_kubernetes_path(
    spec: Spec, talos: Sequence[Version], kubernetes: Sequence[Version]
) -> Iterator[Problem]:
    pin, oldest, newest = spec.versions.kubernetes, kubernetes[0], kubernetes[-1]
    # A patch upgrade that stopped halfway may be taken back.
    if pin.series < newest.series or pin < oldest:
        message = f"nodes run {newest}, and Kubernetes does not go back to {pin}."
        yield spec.versions_source.problem(("kubernetes",), message, f"Pin {newest}.")
        return
    if pin.minor > oldest.minor + 1:
        message = f"nodes run {oldest}, and going to {pin} would skip a minor."
    elif not runs(spec, talos[0], pin):
        message = f"nodes run Talos {talos[0]}, which does not run Kubernetes {pin}."
    else:
        return
    yield spec.versions_source.problem(("kubernetes",), message, _route(spec, talos[0], oldest))


def _route(spec: Spec, talos: Version, kubernetes: Version) -> str:
    """From what runs to both pins, a minor at a time, through pairs that work."""
    pins, steps = spec.versions, []
    while True:
        next_talos, next_kubernetes = (
            _toward(talos, pins.talos),
            _toward(kubernetes, pins.kubernetes),
        )
        if next_talos and runs(spec, next_talos, kubernetes):
            talos = next_talos
            steps.append(f"talos: {_named(talos, pins.talos)}, then `just talos-upgrade`")
        elif next_kubernetes:
            kubernetes = next_kubernetes
            pin = _named(kubernetes, pins.kubernetes)
            steps.append(f"kubernetes: {pin}, then `just talos-upgrade-k8s`")
        else:
            break
    numbered = (f"{number}. {step}" for number, step in enumerate(steps, 1))
    return "\n".join(["Pin these in turn, with the newest patch for each x:", *numbered])


def _toward(version: Version, goal: Version) -> Version | None:
    if version.series >= goal.series:
        return None
    following = Version(version.major, version.minor + 1, 0)
    return goal if following.series == goal.series or goal.major != version.major else following


def _named(version: Version, goal: Version) -> str:
    return str(goal) if version == goal else f"v{version.major}.{version.minor}.x"
