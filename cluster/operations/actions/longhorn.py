"""Reading Longhorn's own records of nodes, disks and replicas."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

from cluster.clients.kubernetes import Kubernetes
from cluster.clients.kubernetes_objects import NODES, condition, readiness

API = "/apis/longhorn.io/v1beta2"
DRAIN_ADVICE = (
    "Longhorn holds a node that has the last healthy replica of a volume in use: stop that "
    "volume's pod, or give it another replica. If none is in use, see its `nodeDrainPolicy`"
)


@dataclass(frozen=True)
class Longhorn:
    """Longhorn's records, and the Nodes. All are empty where Longhorn is not installed."""

    records: dict[str, Any] = field(default_factory=dict)
    """Its `nodes.longhorn.io` by name. They outlive Kubernetes' Nodes."""
    nodes: dict[str, Any] = field(default_factory=dict)
    volumes: dict[str, Any] = field(default_factory=dict)
    replicas: list[Any] = field(default_factory=list)

    def replicas_on(self, names: Collection[str]) -> list[Any]:
        return [each for each in self.replicas if each["spec"].get("nodeID") in names]

    def is_working(self, name: str) -> bool:
        return readiness(self.records.get(name)) == readiness(self.nodes.get(name)) == "True"

    def disks(self, name: str) -> dict[str, Any]:
        """Return the status of each of a node's disks."""
        return dict(self.records.get(name, {}).get("status", {}).get("diskStatus") or {})

    def is_broken(self, name: str) -> bool:
        """Whether Longhorn knows the node, and finds it or one of its disks not ready."""
        faulty = (_ready(disk).get("status") != "True" for disk in self.disks(name).values())
        return name in self.records and (not self.is_working(name) or any(faulty))

    def volumes_failed_on(self, name: str) -> set[str]:
        """Return the volumes that have replicas on this node, all of which have failed."""
        specs = [replica["spec"] for replica in self.replicas_on([name])]
        sound = {spec["volumeName"] for spec in specs if not spec.get("failedAt")}
        return {spec["volumeName"] for spec in specs} - sound

    def has_changed_disk(self, name: str) -> bool:
        """Whether a disk's UUID differs from the recorded one, so that Longhorn will not use it."""
        return any(
            "diskUUID doesn't match" in _ready(disk).get("message", "")
            for disk in self.disks(name).values()
        )

    def is_on_former_disk(self, replica: Any) -> bool:
        spec = replica["spec"]
        present = [disk.get("diskUUID") for disk in self.disks(spec["nodeID"]).values()]
        return bool(present) and all(present) and spec.get("diskID") not in present

    def is_last(self, replica: Any, leaving: Collection[str]) -> bool:
        """Whether the replica has held data that no remaining node can serve now.

        A failed replica counts too, since Longhorn salvages a volume from those."""
        spec = replica["spec"]
        has_data = spec.get("healthyAt") or spec.get("lastHealthyAt")
        return bool(has_data and spec["volumeName"] in self.volumes) and not any(
            other["spec"]["volumeName"] == spec["volumeName"]
            and other["spec"].get("nodeID") not in leaving
            and self._can_serve(other)
            for other in self.replicas
        )

    def volumes_lost_with(self, names: Collection[str]) -> set[str]:
        return {
            replica["spec"]["volumeName"]
            for replica in self.replicas_on(names)
            if self.is_last(replica, names) and not self.is_on_former_disk(replica)
        }

    def is_attached(self, volume: str) -> bool:
        return bool(self.volumes[volume].get("status", {}).get("state") == "attached")

    def claims(self) -> set[str]:
        return set(filter(None, map(self._claim, self.volumes)))

    def label(self, volume: str) -> str:
        return f"{volume} (claim {claim})" if (claim := self._claim(volume)) else volume

    def _claim(self, volume: str) -> str | None:
        claim = self.volumes[volume].get("status", {}).get("kubernetesStatus", {})
        return f"{claim['namespace']}/{claim['pvcName']}" if claim.get("pvcName") else None

    def _can_serve(self, replica: Any) -> bool:
        """Whether the replica is healthy, and its node and its disk are ready.

        The replicas of a detached volume stay marked healthy, whatever becomes of the disk."""
        spec = replica["spec"]
        is_leaving = "deletionTimestamp" in replica["metadata"]
        if is_leaving or spec.get("failedAt") or not spec.get("healthyAt"):
            return False
        return self.is_working(spec["nodeID"]) and any(
            disk.get("diskUUID") == spec.get("diskID") and _ready(disk).get("status") == "True"
            for disk in self.disks(spec["nodeID"]).values()
        )


def look_at_longhorn(api: Kubernetes) -> Longhorn:
    def listed(path: str) -> dict[str, Any]:
        items = (api.find(path) or {}).get("items", [])
        return {each["metadata"]["name"]: each for each in items}

    if not (records := listed(f"{API}/nodes")):
        return Longhorn()
    replicas = list(listed(f"{API}/replicas").values())
    return Longhorn(records, listed(NODES), listed(f"{API}/volumes"), replicas)


def is_instance_manager(pod: Any) -> bool:
    labels: dict[str, str] = pod["metadata"].get("labels", {})
    return labels.get("longhorn.io/component") == "instance-manager"


def path_of(plural: str, manifest: Any) -> str:
    metadata = manifest["metadata"]
    return f"{API}/namespaces/{metadata['namespace']}/{plural}/{metadata['name']}"


def _ready(disk: Any) -> dict[str, str]:
    return condition({"status": {"conditions": disk.get("conditions") or []}}, "Ready")
