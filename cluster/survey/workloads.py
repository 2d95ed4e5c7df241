"""Whether an add-on's pods run. Each check raises NotYet with what it found and why."""

from typing import Any

from cluster.clients.kubernetes import Kubernetes
from cluster.clients.kubernetes_objects import NODES, condition, readiness
from cluster.clients.waiting import NotYet


def release_runs(api: Kubernetes, name: str, namespace: str) -> None:
    workloads = [
        workload
        for kind in ("daemonsets", "deployments")
        for workload in api.get(f"/apis/apps/v1/namespaces/{namespace}/{kind}")["items"]
        if workload["metadata"].get("annotations", {}).get("meta.helm.sh/release-name") == name
    ]
    workloads_run(api, workloads)


def workloads_run(api: Kubernetes, workloads: list[Any]) -> None:
    """These DaemonSets and Deployments are up to date and ready, except on dead nodes."""
    nodes = api.get(NODES)["items"]
    alive = {
        node["metadata"]["name"]
        for node in nodes
        if condition(node, "Ready").get("status") != "Unknown"
    }
    for workload in workloads:
        _workload_runs(api, workload, alive, dead=len(nodes) - len(alive))


def _workload_runs(api: Kubernetes, workload: Any, alive: set[str], dead: int) -> None:
    metadata, status = workload["metadata"], workload.get("status", {})
    if status.get("observedGeneration", 0) < metadata["generation"]:
        raise NotYet(f"no controller has seen {metadata['name']} yet")
    if "desiredNumberScheduled" in status:
        wanted = status["desiredNumberScheduled"] - dead
        updated, ready = status.get("updatedNumberScheduled", 0), status.get("numberReady", 0)
    else:
        wanted = min(workload["spec"]["replicas"], len(alive))
        updated = status.get("updatedReplicas", 0)
        # Old pods are ready too, and must not vouch for new ones that cannot be scheduled.
        ready = max(0, status.get("readyReplicas", 0) - (status.get("replicas", 0) - updated))
    selector = workload["spec"]["selector"].get("matchLabels", {})
    if trouble := pod_trouble(api, metadata["namespace"], selector, alive):
        raise NotYet(trouble)
    if min(updated, ready) < wanted:
        raise NotYet(
            f"{metadata['name']} has {min(updated, ready)} of {wanted} pods ready; "
            f"`kubectl get events -n {metadata['namespace']}` shows why they do not start"
        )


def pod_trouble(api: Kubernetes, namespace: str, labels: dict[str, str], nodes: set[str]) -> str:
    selector = ",".join(f"{key}={value}" for key, value in labels.items())
    for pod in api.get(f"/api/v1/namespaces/{namespace}/pods", labelSelector=selector)["items"]:
        status, node = pod.get("status", {}), pod["spec"].get("nodeName")
        finished = status.get("phase") in ("Succeeded", "Failed")
        if node not in nodes or finished or readiness(pod) == "True":
            continue
        containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        waiting = (each["state"].get("waiting", {}).get("reason") for each in containers)
        reason = next(filter(None, waiting), "not ready")
        name = pod["metadata"]["name"]
        cause = (
            "that node cannot pull the image"
            if "Image" in reason
            else f"see `kubectl logs -n {namespace} {name}`"
        )
        return f"the pod {name} on {node} is {reason}; {cause}"
    return ""
