"""Helm releases that the cluster has and the stack does not."""

from collections.abc import Mapping

from cluster.clients import helm
from cluster.clients.kubernetes import Kubernetes, KubernetesError
from cluster.plan.model import ClusterPlan
from cluster.render.addons import releases
from cluster.spec.problems import Problem, refuse_errors
from cluster.spec.tokens import Token
from cluster.state.stack_state import StackState


def refuse_strangers(plan: ClusterPlan, tokens: Mapping[str, Token], state: StackState) -> None:
    """Helm would refuse such a name itself, but halfway through the run and with no remedy."""
    new = [
        each
        for each in releases(plan, tokens)
        if each.is_helms and each.name not in state.stack.charts
    ]
    if not (new and state.authorities and state.stack.endpoint):
        return
    api = Kubernetes(state.authorities.kubeconfig(state.stack.endpoint))
    try:
        taken = [each for each in new if helm.records(api, each.name, each.namespace)]
    except KubernetesError:
        # This run may be the one that mends the API.
        return
    refuse_errors(stranger(each.name, each.namespace) for each in taken)


def stranger(name: str, namespace: str) -> Problem:
    return Problem(
        f"is a Helm release in {namespace} already, and the stack does not have it.",
        "To have `up` take it over, copy what `helm get values` shows into the config. Then "
        "delete Helm's records, which leaves its objects running:\n"
        f"kubectl delete secret -n {namespace} -l owner=helm,name={name}",
        key=name,
    )
