"""Which volumes the cluster holds."""

from collections import defaultdict

from cluster.clients.kubernetes import Kubernetes, KubernetesError
from cluster.state.stack_state import StackState


def volumes_by_driver(state: StackState, seconds: int) -> dict[str, tuple[str, ...]] | None:
    """Name each volume by its claim, where it has one. Return None if Kubernetes is silent."""
    if not (state.authorities and state.stack.endpoint):
        return None
    api = Kubernetes(state.authorities.kubeconfig(state.stack.endpoint), seconds=seconds)
    try:
        volumes = api.get("/api/v1/persistentvolumes")["items"]
    except KubernetesError:
        return None
    names = defaultdict[str, tuple[str, ...]](tuple)
    for volume in volumes:
        spec, claim = volume["spec"], volume["spec"].get("claimRef")
        name = f"{claim['namespace']}/{claim['name']}" if claim else volume["metadata"]["name"]
        names[spec.get("csi", {}).get("driver", "")] += (name,)
    return dict(names)
