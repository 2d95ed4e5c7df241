"""What kubelets and the node lifecycle controller write to a Node."""

import copy

from cluster.sandbox.kubernetes.api import Manifest, now
from cluster.sandbox.kubernetes.settings import Host

_NO_CNI = (
    "container runtime network not ready: NetworkReady=false reason:NetworkPluginNotReady "
    "message:Network plugin returns error: cni plugin not initialized"
)
_PRESSURES = {
    "MemoryPressure": ("KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
    "DiskPressure": ("KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
    "PIDPressure": ("KubeletHasSufficientPID", "kubelet has sufficient PID available"),
}
_READINESS_TAINTS = {
    "False": "node.kubernetes.io/not-ready",
    "Unknown": "node.kubernetes.io/unreachable",
}
_CORDONED = "node.kubernetes.io/unschedulable"


def registration(host: Host) -> Manifest:
    labels = {
        "beta.kubernetes.io/arch": "amd64",
        "beta.kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": host.name,
        "kubernetes.io/os": "linux",
        **host.first_labels,
    }
    return {
        "metadata": {"name": host.name, "labels": labels},
        "spec": {"taints": [taint.manifest() for taint in host.first_taints]},
        "status": reported_status(host, {}, has_cni=False),
    }


def reported_status(host: Host, status: Manifest, has_cni: bool) -> Manifest:
    """`status` with what the kubelet reports laid over it."""
    readiness = (
        ("True", "KubeletReady", "kubelet is posting ready status")
        if has_cni
        else ("False", "KubeletNotReady", _NO_CNI)
    )
    conditions = {name: ("False", *words) for name, words in _PRESSURES.items()}
    resources = {"cpu": str(host.cores), "memory": _quantity(host.memory_mib), "pods": "110"}
    return status | {
        "conditions": _with_conditions(status, conditions | {"Ready": readiness}),
        "capacity": status.get("capacity", {}) | resources,
        "allocatable": status.get("allocatable", {}) | resources,
        "addresses": [
            *({"type": "InternalIP", "address": a} for a in (host.address, *host.other_addresses)),
            {"type": "Hostname", "address": host.name},
        ],
        "nodeInfo": status.get("nodeInfo", {})
        | {
            "architecture": "amd64",
            "bootID": host.boot_id,
            "containerRuntimeVersion": "containerd://simulated",
            "kubeletVersion": host.kubelet_version,
            "operatingSystem": "linux",
            "osImage": host.os_image,
            "systemUUID": host.system_uuid,
        },
    }


def silent_status(status: Manifest) -> Manifest:
    silence = ("Unknown", "NodeStatusUnknown", "Kubelet stopped posting node status.")
    conditions = dict.fromkeys([*_PRESSURES, "Ready"], silence)
    return status | {"conditions": _with_conditions(status, conditions)}


def with_condition_taints(node: Manifest) -> Manifest:
    conditions = node["status"].get("conditions", [])
    ready = next((each["status"] for each in conditions if each["type"] == "Ready"), "Unknown")
    wanted = [(_CORDONED, "NoSchedule")] if node["spec"].get("unschedulable") else []
    if key := _READINESS_TAINTS.get(ready):
        wanted += [(key, "NoSchedule"), (key, "NoExecute")]
    managed = (_CORDONED, *_READINESS_TAINTS.values())
    taints = [
        taint
        for taint in node["spec"].get("taints", [])
        if taint["key"] not in managed or (taint["key"], taint["effect"]) in wanted
    ]
    present = {(taint["key"], taint["effect"]) for taint in taints}
    taints += [
        {"key": key, "effect": effect, "timeAdded": now()}
        for key, effect in wanted
        if (key, effect) not in present
    ]
    return with_taints(node, taints)


def with_taints(node: Manifest, taints: list[Manifest]) -> Manifest:
    spec = copy.copy(node["spec"])
    spec.pop("taints", None)
    return node | {"spec": spec | ({"taints": taints} if taints else {})}


def _with_conditions(status: Manifest, wanted: dict[str, tuple[str, str, str]]) -> list[Manifest]:
    conditions = {each["type"]: each for each in status.get("conditions", [])}
    for name, (state, reason, message) in wanted.items():
        words = {"type": name, "status": state, "reason": reason, "message": message}
        if not words.items() <= conditions.get(name, {}).items():
            conditions[name] = words | {"lastHeartbeatTime": now(), "lastTransitionTime": now()}
    return list(conditions.values())


def _quantity(mib: int) -> str:
    """In the API server's canonical form, or it would look changed on every pass."""
    for unit, size in (("Ti", 1 << 20), ("Gi", 1 << 10)):
        if mib % size == 0:
            return f"{mib // size}{unit}"
    return f"{mib}Mi"
