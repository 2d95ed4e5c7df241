"""Cordons, and drains through the Eviction API."""

from collections.abc import Collection
from typing import Any

from cluster.clients.kubernetes import CONFLICT, NOT_FOUND, Kubernetes, KubernetesError
from cluster.clients.kubernetes_objects import (
    NODES,
    claims_of,
    controller_of,
    is_cordoned,
    pod_name,
    readiness,
)
from cluster.clients.waiting import NotYet
from cluster.operations.actions.longhorn import DRAIN_ADVICE, is_instance_manager, look_at_longhorn
from cluster.operations.live import LiveCluster

CORDONED_BY = "talos-proxmox/cordoned-by"
"""This annotation marks a cordon as ours, so that we never lift one that the user set."""

_MIRROR = "kubernetes.io/config.mirror"


def cordoned_by(node: Any) -> str | None:
    """Return the recipe that cordoned this Node, or None if the user did or nobody has."""
    return node["metadata"].get("annotations", {}).get(CORDONED_BY) if is_cordoned(node) else None


def cordon(cluster: LiveCluster, name: str, recipe: str) -> None:
    """Cordon the Node in the recipe's name. A cordon that is already there keeps its owner."""

    def attempt() -> None:
        node = cluster.kubernetes.find(f"{NODES}/{name}")
        if node and not is_cordoned(node):
            _set_cordon(cluster.kubernetes, node, recipe)

    cluster.wait(f"{name} to be cordoned", attempt, cluster.timeouts.health)


def uncordon(cluster: LiveCluster, name: str) -> None:
    """Lift the Node's cordon, but only if a recipe set it."""

    def attempt() -> None:
        node = cluster.kubernetes.find(f"{NODES}/{name}")
        if cordoned_by(node):
            _set_cordon(cluster.kubernetes, node, None)

    cluster.wait(f"{name} to be uncordoned", attempt, cluster.timeouts.health)


def _set_cordon(api: Kubernetes, node: Any, recipe: str | None) -> None:
    version = node["metadata"]["resourceVersion"]
    metadata = {"annotations": {CORDONED_BY: recipe}, "resourceVersion": version}
    changes = {"metadata": metadata, "spec": {"unschedulable": bool(recipe)}}
    api.patch(f"{NODES}/{node['metadata']['name']}", changes)


def drain(cluster: LiveCluster, name: str) -> None:
    """Evict a cordoned node's pods, and wait until they are gone, for `timeouts.drain`.
    Returns at once for a dead node, whose pods nobody would end."""
    api = cluster.kubernetes
    # Fixed at first sight: a pod that tolerates the cordon comes back as often as it is evicted.
    doomed: set[str] | None = None

    def attempt() -> None:
        nonlocal doomed
        if readiness(api.find(f"{NODES}/{name}")) == "Unknown":
            return
        pods = {pod["metadata"]["uid"]: pod for pod in evictable_pods(api, name)}
        doomed = set(pods) if doomed is None else doomed
        left = [pod for uid, pod in pods.items() if uid in doomed]
        staying = (pod for pod in left if not pod["metadata"].get("deletionTimestamp"))
        refusals = [f"{pod_name(pod)} stays: {why}" for pod in staying if (why := evict(api, pod))]
        if left:
            ending = f"{', '.join(map(pod_name, left[:3]))} did not end yet"
            advice = [DRAIN_ADVICE] if refusals and all(map(is_instance_manager, left)) else []
            raise NotYet("; ".join([*refusals[:3], *advice]) or ending)

    cluster.wait(f"{name} to drain", attempt, cluster.timeouts.drain)


def release_longhorn_volumes(cluster: LiveCluster, names: Collection[str]) -> None:
    """Evict the users of Longhorn's volumes from nodes that are all cordoned.

    Longhorn counts no replica on a cordoned node. So a volume that is still in use on the last
    of them would block the drain of the first."""
    api = cluster.kubernetes

    def attempt() -> None:
        claims = look_at_longhorn(api).claims()
        for pod in (pod for name in names if claims for pod in evictable_pods(api, name)):
            if claims & claims_of(pod):
                evict(api, pod)

    cluster.wait("the pods with Longhorn volumes to be evicted", attempt, cluster.timeouts.health)


def pods_on(api: Kubernetes, name: str) -> list[Any]:
    """Return the node's pods that have not finished."""
    pods = api.get("/api/v1/pods", fieldSelector=f"spec.nodeName={name}")["items"]
    return [p for p in pods if p.get("status", {}).get("phase") not in ("Succeeded", "Failed")]


def evictable_pods(api: Kubernetes, name: str) -> list[Any]:
    return [
        pod
        for pod in pods_on(api, name)
        if _MIRROR not in pod["metadata"].get("annotations", {})
        and controller_of(pod).get("kind") != "DaemonSet"
    ]


def evict(api: Kubernetes, pod: Any, dry_run: bool = False) -> str | None:
    """Ask Kubernetes to evict the pod. Return the reason if it refuses."""
    name, namespace, uid = (pod["metadata"][key] for key in ("name", "namespace", "uid"))
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"name": name, "namespace": namespace},
        # A StatefulSet gives the same name to the pod's successor on another node.
        "deleteOptions": {"preconditions": {"uid": uid}},
    }
    path = f"/api/v1/namespaces/{namespace}/pods/{name}/eviction"
    try:
        api.post(path, eviction, **({"dryRun": "All"} if dry_run else {}))
    except KubernetesError as error:
        if error.status is None:
            raise
        if error.status not in (NOT_FOUND, CONFLICT):
            return (error.reason or str(error)).rstrip(".")
    return None
