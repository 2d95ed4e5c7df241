"""Whether an add-on's pods run. Each check raises NotYet with what it found and why."""

from typing import Any

from cluster.clients.kubernetes import Kubernetes
from cluster.clients.kubernetes_objects import NODES, condition, readiness
from cluster.clients.waiting import NotYet

_KINDS = ("daemonsets", "deployments", "statefulsets")
_EXPRESSIONS = {
    "In": "{key} in ({values})",
    "NotIn": "{key} notin ({values})",
    "Exists": "{key}",
    "DoesNotExist": "!{key}",
}
_HAS_A_LOG = ("not ready", "CrashLoopBackOff")


def release_runs(api: Kubernetes, name: str, namespace: str) -> None:
    """Check that a Helm release's workloads run, in whichever namespace its chart put them."""
    workloads = [
        workload
        for kind in _KINDS
        for workload in api.get(f"/apis/apps/v1/{kind}")["items"]
        if _release_of(workload) == (name, namespace)
    ]
    workloads_run(api, workloads)


def workloads_run(api: Kubernetes, workloads: list[Any], if_unready: str = "") -> None:
    """Check that these workloads are up to date and ready, except on dead nodes.

    `if_unready` is the likely cause of a pod that has started and is not ready."""
    alive = {
        node["metadata"]["name"]
        for node in api.get(NODES)["items"]
        if condition(node, "Ready").get("status") != "Unknown"
    }
    pods, short = list[Any](), list[tuple[Any, str]]()
    for workload in workloads:
        metadata = workload["metadata"]
        if workload.get("status", {}).get("observedGeneration", 0) < metadata["generation"]:
            raise NotYet(f"no controller has seen {metadata['name']} yet")
        own = _pods(api, metadata["namespace"], workload["spec"]["selector"])
        pods += own
        if shortfall := _shortfall(workload, own, alive):
            short.append((own, shortfall))
    # A pod without a node comes first, since the others may only be waiting for it.
    troubles = [
        *(_unscheduled(pod) for own, _ in short for pod in own),
        *(_stuck(pod, if_unready) for pod in pods if pod["spec"].get("nodeName") in alive),
        *(shortfall for _, shortfall in short),
    ]
    if trouble := next(filter(None, troubles), ""):
        raise NotYet(trouble)


def pod_trouble(api: Kubernetes, namespace: str, labels: dict[str, str], nodes: set[str]) -> str:
    """Say why a pod with these labels on one of these nodes is not ready, if there is one."""
    pods = _pods(api, namespace, {"matchLabels": labels})
    troubles = (_stuck(pod) for pod in pods if pod["spec"].get("nodeName") in nodes)
    return next(filter(None, troubles), "")


def scheduling_trouble(api: Kubernetes, namespace: str, labels: dict[str, str]) -> str:
    """Say why no pod with these labels has a node, if none has."""
    troubles = list(map(_unscheduled, _pods(api, namespace, {"matchLabels": labels})))
    return troubles[0] if troubles and all(troubles) else ""


def _release_of(workload: Any) -> tuple[str | None, str]:
    metadata = workload["metadata"]
    notes = metadata.get("annotations", {})
    namespace = notes.get("meta.helm.sh/release-namespace", metadata["namespace"])
    return notes.get("meta.helm.sh/release-name"), namespace


def _pods(api: Kubernetes, namespace: str, selector: Any) -> list[Any]:
    """List the pods that the selector matches, less the finished ones and those of Jobs."""
    terms = [f"{key}={value}" for key, value in selector.get("matchLabels", {}).items()]
    terms += (
        _EXPRESSIONS[it["operator"]].format(key=it["key"], values=",".join(it.get("values", [])))
        for it in selector.get("matchExpressions", [])
    )
    listed = api.get(f"/api/v1/namespaces/{namespace}/pods", labelSelector=",".join(terms))
    return [
        pod
        for pod in listed["items"]
        if pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        if all(owner["kind"] != "Job" for owner in pod["metadata"].get("ownerReferences", []))
    ]


def _shortfall(workload: Any, pods: list[Any], alive: set[str]) -> str:
    metadata, spec, status = workload["metadata"], workload["spec"], workload["status"]
    stranded = sum(pod["spec"].get("nodeName") not in (None, *alive) for pod in pods)
    updated, ready = status.get("updatedReplicas", 0), status.get("readyReplicas", 0)
    if "desiredNumberScheduled" in status:
        wanted = status["desiredNumberScheduled"] - stranded
        updated, ready = status.get("updatedNumberScheduled", 0), status.get("numberReady", 0)
    elif "podManagementPolicy" in spec:
        wanted = spec["replicas"] - stranded
    else:
        wanted = min(spec["replicas"], len(alive))
        # Old pods are ready too, and must not vouch for new ones that cannot be scheduled.
        ready = max(0, ready - (status.get("replicas", 0) - updated))
    # These two strategies leave old pods in place on purpose.
    strategy = spec.get("updateStrategy", {})
    updated += strategy.get("rollingUpdate", {}).get("partition", 0)
    running = ready if strategy.get("type") == "OnDelete" else min(updated, ready)
    if running >= wanted:
        return ""
    return (
        f"{metadata['name']} has {running} of {wanted} pods ready; "
        f"`kubectl get events -n {metadata['namespace']}` shows why they do not start"
    )


def _unscheduled(pod: Any) -> str:
    if pod["spec"].get("nodeName"):
        return ""
    said = condition(pod, "PodScheduled").get("message", "the scheduler has not placed it")
    return f"the pod {pod['metadata']['name']} is Pending: {said.partition(' preemption: ')[0]}"


def _stuck(pod: Any, if_unready: str = "") -> str:
    if readiness(pod) == "True":
        return ""
    status, metadata = pod.get("status", {}), pod["metadata"]
    containers = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
    waiting = (each["state"].get("waiting", {}).get("reason") for each in containers)
    reason = next(filter(None, waiting), "not ready")
    verb = "logs" if reason in _HAS_A_LOG else "describe pod"
    cause = f"see `kubectl {verb} -n {metadata['namespace']} {metadata['name']}`"
    if "Image" in reason:
        cause = "that node cannot pull the image"
    elif if_unready and reason == "not ready":
        cause = f"{if_unready}, or {cause}"
    return f"the pod {metadata['name']} on {pod['spec']['nodeName']} is {reason}; {cause}"
