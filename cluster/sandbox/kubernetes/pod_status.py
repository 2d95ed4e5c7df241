"""The status that a kubelet reports for a pod."""

import zlib
from dataclasses import dataclass
from ipaddress import IPv4Address

from cluster.sandbox.kubernetes.api import Manifest, now

CREATING, PULL_FAILED, CRASHED = "ContainerCreating", "ImagePullBackOff", "CrashLoopBackOff"


@dataclass(frozen=True)
class Obstacle:
    """Why a pod does not run."""

    reason: str
    cause: str
    container: str | None = None
    never_started: bool = False


def pod_status(
    pod: Manifest, host_address: str, obstacle: Obstacle | None, ready: bool, restarts: int
) -> Manifest:
    spec = pod["spec"]
    crashed = obstacle if obstacle and obstacle.reason == CRASHED else None
    init_statuses: list[Manifest] = []
    initialized = True
    for container in spec.get("initContainers", []):
        if not initialized:
            state = _waiting("PodInitializing")
        elif obstacle and obstacle.container in (None, container["name"]):
            state, initialized = _held_back(container, obstacle, restarts), False
        else:
            state = {"state": {"terminated": {"exitCode": 0, "reason": "Completed"}}, "ready": True}
        init_statuses.append(_container_status(container, state))
    statuses = []
    for container in spec["containers"]:
        if not initialized:
            state = _waiting("PodInitializing")
        elif obstacle and obstacle.container in (None, container["name"]):
            state = _held_back(container, obstacle, restarts)
        else:
            running = {"running": {"startedAt": now()}}
            state = {"state": running, "started": True, "ready": ready or crashed is not None}
        statuses.append(_container_status(container, state))
    conditions = {"Initialized": initialized, "ContainersReady": ready, "Ready": ready}
    status = {
        "phase": "Running" if initialized and (crashed or not obstacle) else "Pending",
        "conditions": with_conditions(pod, conditions),
        "hostIP": host_address,
        "hostIPs": [{"ip": host_address}],
        "startTime": pod["status"].get("startTime") or now(),
        "initContainerStatuses": init_statuses,
        "containerStatuses": statuses,
    }
    if spec.get("hostNetwork") or not obstacle or obstacle.reason != CREATING:
        address = host_address if spec.get("hostNetwork") else _pod_address(pod)
        status |= {"podIP": address, "podIPs": [{"ip": address}]}
    return status


def completed_status(pod: Manifest, succeeded: bool) -> Manifest:
    ending = {"exitCode": int(not succeeded), "reason": "Completed" if succeeded else "Error"}
    state = {"state": {"terminated": ending}}
    return {
        "phase": "Succeeded" if succeeded else "Failed",
        "conditions": with_conditions(pod, {"Ready": False}),
        "containerStatuses": [_container_status(each, state) for each in pod["spec"]["containers"]],
    }


def is_finished(pod: Manifest) -> bool:
    return pod["status"].get("phase") in ("Succeeded", "Failed")


def with_conditions(pod: Manifest, wanted: dict[str, bool]) -> list[Manifest]:
    conditions = {each["type"]: each for each in pod["status"].get("conditions", [])}
    for name, holds in wanted.items():
        if conditions.get(name, {}).get("status") != str(holds):
            conditions[name] = {"type": name, "status": str(holds), "lastTransitionTime": now()}
    return list(conditions.values())


def is_ready(pod: Manifest) -> bool:
    conditions = pod["status"].get("conditions", [])
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


def _held_back(container: Manifest, obstacle: Obstacle, restarts: int) -> Manifest:
    if obstacle.reason == PULL_FAILED:
        return _waiting(PULL_FAILED, f'Back-off pulling image "{container["image"]}"')
    if obstacle.reason != CRASHED:
        return _waiting(obstacle.reason)
    ending: Manifest = {"exitCode": 1, "reason": "Error"}
    if obstacle.never_started:
        ending = {"exitCode": 128, "reason": "StartError"}
    # Otherwise the cause is only in the container's log.
    if obstacle.never_started or container["terminationMessagePolicy"] == "FallbackToLogsOnError":
        ending["message"] = obstacle.cause
    waiting = _waiting(CRASHED, f"back-off 10s restarting failed container={container['name']}")
    return waiting | {"lastState": {"terminated": ending}, "restartCount": restarts}


def _waiting(reason: str, message: str = "") -> Manifest:
    return {"state": {"waiting": {"reason": reason, "message": message}}}


def _container_status(container: Manifest, state: Manifest) -> Manifest:
    identity = {"name": container["name"], "image": container["image"], "imageID": ""}
    return identity | {"ready": False, "started": False, "restartCount": 0} | state


def _pod_address(pod: Manifest) -> str:
    return str(IPv4Address("10.244.0.0") + zlib.crc32(pod["metadata"]["uid"].encode()) % (1 << 16))
