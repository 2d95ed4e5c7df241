"""The mirror pods that stand for a node's static pods."""

import hashlib
import json

from cluster.sandbox.kubernetes.api import Api, Manifest
from cluster.sandbox.kubernetes.pod_status import (
    CRASHED,
    PULL_FAILED,
    Obstacle,
    is_ready,
    pod_status,
)
from cluster.sandbox.kubernetes.settings import Host, StaticPod

_MIRROR = "kubernetes.io/config.mirror"


def is_mirror(pod: Manifest) -> bool:
    return _MIRROR in pod["metadata"].get("annotations", {})


def path_of(pod: Manifest) -> str:
    return "/api/v1/namespaces/{namespace}/pods/{name}".format_map(pod["metadata"])


async def mirror(api: Api, host: Host, node: Manifest, pods: list[Manifest]) -> None:
    """Bring the mirrors among a node's `pods` in line with its static pods."""
    wanted = {_digest(static): static for static in host.static_pods}
    for pod in filter(is_mirror, pods):
        static = wanted.pop(pod["metadata"]["annotations"][_MIRROR], None)
        if static is None:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": pod["metadata"]["uid"]}}
            await api.request("DELETE", path_of(pod), options)
        elif (pod["status"].get("hostIP"), is_ready(pod)) != (host.address, static.runs):
            await _report(api, host, pod, static)
    for static in wanted.values():
        pod = _manifest(static, node)
        created = await api.request("POST", path_of(pod).rpartition("/")[0], pod)
        await _report(api, host, created, static)


async def _report(api: Api, host: Host, pod: Manifest, static: StaticPod) -> None:
    obstacle = None
    if not static.runs:
        reason = PULL_FAILED if static.pull_failure else CRASHED
        obstacle = Obstacle(reason, static.pull_failure or static.crash or "")
    status = pod_status(pod, host.address, obstacle, static.runs, 1)
    await api.request("PATCH", f"{path_of(pod)}/status", {"status": status})


def _digest(static: StaticPod) -> str:
    text = json.dumps(static.manifest, sort_keys=True, default=str)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _manifest(static: StaticPod, node: Manifest) -> Manifest:
    metadata, spec = static.manifest["metadata"], static.manifest.get("spec", {})
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid, "controller": True}
    stays = {"operator": "Exists", "effect": "NoExecute"}
    return {
        "metadata": {"namespace": "default"}
        | metadata
        | {
            "name": f"{static.name}-{name}",
            "annotations": metadata.get("annotations", {}) | {_MIRROR: _digest(static)},
            "ownerReferences": [owner],
        },
        "spec": spec | {"nodeName": name, "tolerations": [*spec.get("tolerations", []), stays]},
    }
