"""Longhorn's own record of each node and its disk, and what its webhook refuses to delete."""

import hashlib

from cluster.sandbox.kubernetes.api import Manifest
from cluster.sandbox.kubernetes.kinds import NODE, Kind, name_of
from cluster.sandbox.kubernetes.settings import Host
from cluster.sandbox.kubernetes.view import View

API = "longhorn.io/v1beta2"
RECORD, REPLICA = Kind(API, "Node"), Kind(API, "Replica")

_DISK = "default-disk"
_DISK_LABEL = "node.longhorn.io/create-default-disk"
_POLICY = Kind("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy")
_BINDING = Kind("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicyBinding")
# No pod listens here, so policies stand for the webhook. A policy sees only one object, so
# the manager notes in this annotation what the webhook would look up in the others.
_NEEDED = "sandbox/needed"
_IS_SPARE = f"oldObject.metadata.?annotations[?'{_NEEDED}'].orValue('') != 'true'"
_DELETIONS = {
    "nodes": (
        f"{_IS_SPARE} && !oldObject.spec.allowScheduling && oldObject.status.conditions.exists("
        "c, c.reason in ['KubernetesNodeGone', 'ManagerPodMissing'])",
        "could not delete node: it is ready or schedulable, or has a replica or an engine",
    ),
    "replicas": (
        f"{_IS_SPARE} || oldObject.spec.failedAt != ''",
        "no other healthy replica available, cannot delete replica since it may still contain data",
    ),
}


async def guard_deletions(view: View, is_on: bool) -> None:
    """They are off for an uninstall, which may delete everything."""
    for plural, (expression, message) in _DELETIONS.items():
        name = f"{plural}.longhorn.io"
        rule = {"apiGroups": ["longhorn.io"], "apiVersions": ["*"], "resources": [plural]}
        policy = {
            "matchConstraints": {"resourceRules": [rule | {"operations": ["DELETE"]}]},
            "validations": [{"expression": expression, "message": message}],
        }
        await view.ensure(_POLICY, _POLICY.new(name, spec=policy))
        binding = {"policyName": name, "validationActions": ["Deny"]}
        if is_on:
            await view.ensure(_BINDING, _BINDING.new(name, spec=binding))
        elif bound := view.named(_BINDING, name):
            await view.delete(_BINDING, bound)


async def mark_needed(view: View, kind: Kind, found: Manifest, is_needed: bool) -> None:
    await view.patch(kind, found, {"metadata": {"annotations": {_NEEDED: str(is_needed).lower()}}})


async def keep_own_record(view: View, host: Host, namespace: str, settings: Manifest) -> None:
    """Record the disk's UUID once. A disk that has another one later is never ready again."""
    path = settings.get("default-data-path", "/var/lib/longhorn")
    disks = {_DISK: {"path": path, "allowScheduling": True}}
    by_label = settings.get("create-default-disk-labeled-nodes") == "true"
    spec = {"name": host.name, "allowScheduling": True, "disks": {} if by_label else disks}
    record = await view.ensure(RECORD, RECORD.new(host.name, namespace, spec=spec))
    is_labelled = host.labels.get(_DISK_LABEL) in ("true", "config")
    if by_label and is_labelled and not record["spec"].get("disks"):
        await view.patch(RECORD, record, {"spec": {"disks": disks}})
        return
    statuses = {}
    for name, disk in record["spec"].get("disks", {}).items():
        actual = _disk_uuid(host, disk["path"])
        recorded = _disk_statuses(record).get(name, {}).get("diskUUID") or actual
        changed = "DiskFilesystemChanged", "record diskUUID doesn't match the one on the disk"
        conditions = _ready() if recorded == actual else _ready(*changed)
        statuses[name] = {"diskUUID": recorded, "conditions": conditions}
    status = {"conditions": _ready()} | ({"diskStatus": statuses} if statuses else {})
    if any(record.get("status", {}).get(key) != value for key, value in status.items()):
        await view.replace(RECORD, record, record | {"status": status}, "/status")


async def follow_absent_nodes(view: View, engines: set[str]) -> None:
    """Longhorn tries to delete the record of a deleted Node, but its own webhook refuses."""
    used = engines | {replica["spec"]["nodeID"] for replica in view.all(REPLICA)}
    for record in view.all(RECORD):
        name = name_of(record)
        if not view.named(NODE, name):
            status = {"conditions": _ready("KubernetesNodeGone")}
            await view.patch(RECORD, record, {"status": status})
        elif name not in view.machines.hosts:
            status = {"conditions": _ready("KubernetesNodeNotReady")}
            await view.patch(RECORD, record, {"status": status})
        await mark_needed(view, RECORD, record, name in used)


def ready_disks(view: View) -> dict[str, Manifest]:
    """Return the record of each ready disk's node, by the disk's UUID."""
    return {
        disk["diskUUID"]: record
        for record in view.all(RECORD)
        for disk in _disk_statuses(record).values()
        if disk.get("diskUUID") and disk["conditions"] == record["status"]["conditions"] == _ready()
    }


def _disk_statuses(record: Manifest) -> dict[str, Manifest]:
    return dict(record.get("status", {}).get("diskStatus", {}))


def _disk_uuid(host: Host, path: str) -> str:
    """A data disk lasts as long as its VM, and the rest of /var until it is wiped."""
    medium = "" if path.startswith("/var/mnt/") else host.ephemeral_id
    return hashlib.sha256(f"{host.system_uuid} {medium} {path}".encode()).hexdigest()[:32]


def _ready(reason: str = "", message: str = "") -> list[Manifest]:
    return [{"type": "Ready", "status": str(not reason), "reason": reason, "message": message}]
