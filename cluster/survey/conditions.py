"""The states that we wait for. Each check raises NotYet with what it found and why."""

from typing import Any

from cluster.clients.kubernetes import NOT_FOUND, Kubernetes, KubernetesError
from cluster.clients.kubernetes_objects import NODES, condition, readiness
from cluster.clients.talosctl import Service, TalosctlError, TalosNode, secure_boot_in
from cluster.clients.waiting import NotYet
from cluster.render.addons.ccm import UNINITIALIZED

TOPOLOGY_LABELS = ("topology.kubernetes.io/region", "topology.kubernetes.io/zone")


def node_has_booted(node: TalosNode, vm: str, advice: str | None = None) -> None:
    """It awaits a config, or has ours from a run that was interrupted."""
    if node.in_maintenance():
        return
    try:
        node.version()
    except TalosctlError as error:
        if "certificate" in str(error):
            raise NotYet(
                f"a Talos node of another cluster answers at {node.address}; free that address"
            ) from None
        cause = advice or "the bridge or VLAN is wrong, or this machine has no route to it"
        raise NotYet(
            f"nothing answers at {node.address}:50000. Open the console of {vm}: if Talos shows "
            f"that address, {cause}"
        ) from None


def node_is_configured(node: TalosNode) -> None:
    _service(node, "apid")


def secure_boot_is_on(node: TalosNode) -> None:
    if not secure_boot_in(node.resources("securitystate")):
        raise NotYet(
            "it runs without. Only the SecureBoot ISO enrols keys, and only in an empty store; "
            "correct its image and rebuild it with `just replace`"
        )


def etcd_can_start(node: TalosNode) -> None:
    etcd = _service(node, "etcd")
    if etcd.state not in ("Preparing", "Running"):
        raise NotYet(_service_trouble("etcd", etcd))


def service_is_healthy(node: TalosNode, name: str) -> None:
    if not (service := _service(node, name)).healthy:
        raise NotYet(_service_trouble(name, service))


def _service(node: TalosNode, name: str) -> Service:
    try:
        return node.service(name)
    except TalosctlError as error:
        raise NotYet(
            f"Talos does not answer at {node.address} with its config ({error}); "
            "its console shows whether a patch broke its network"
        ) from None


def _service_trouble(name: str, service: Service) -> str:
    cause = (
        "it probably cannot reach an NTP server"
        if "time sync" in service.last_event
        else f"it may be unable to pull images; see `talosctl logs {name}`"
    )
    return f"{name} is {service.state} and not healthy ({service.last_event}); {cause}"


def api_is_ready(api: Kubernetes) -> None:
    try:
        api.check_ready()
    except KubernetesError as error:
        raise NotYet(
            f"{error}. The control planes may be unable to pull images or to form an etcd "
            "quorum (`talosctl service etcd`), or that address may not lead to them"
        ) from None


def node_has_joined(api: Kubernetes, name: str) -> Any:
    try:
        return api.get(f"{NODES}/{name}")
    except KubernetesError as error:
        if error.status != NOT_FOUND:
            raise
        raise NotYet(
            "it has not joined. It may be unable to reach an NTP server, the registry "
            "or the cluster's endpoint; see `talosctl service kubelet`"
        ) from None


def node_is_ready(api: Kubernetes, name: str, needs_topology: bool) -> None:
    node = node_has_joined(api, name)
    ready = condition(node, "Ready")
    if ready.get("status") != "True":
        agent = _pod_trouble(api, "kube-system", {"k8s-app": "cilium"}, {name})
        agent = agent or _pod_trouble(api, "calico-system", {"k8s-app": "calico-node"}, {name})
        raise NotYet(f"it is not Ready ({ready.get('message')}); {agent or 'see its kubelet'}")
    if needs_topology:
        node_has_topology(node)


def node_has_topology(node: Any) -> None:
    tainted = any(taint["key"] == UNINITIALIZED for taint in node["spec"].get("taints", []))
    labelled = all(label in node["metadata"].get("labels", {}) for label in TOPOLOGY_LABELS)
    if tainted or not labelled:
        raise NotYet(
            "the CCM has not given it a region and zone. Its log in kube-system shows whether "
            "it can reach `proxmox.url`, trusts the certificate, and has a working ccmToken"
        )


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
    if trouble := _pod_trouble(api, metadata["namespace"], selector, alive):
        raise NotYet(trouble)
    if min(updated, ready) < wanted:
        raise NotYet(
            f"{metadata['name']} has {min(updated, ready)} of {wanted} pods ready; "
            f"`kubectl get events -n {metadata['namespace']}` shows why they do not start"
        )


def _pod_trouble(api: Kubernetes, namespace: str, labels: dict[str, str], nodes: set[str]) -> str:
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
