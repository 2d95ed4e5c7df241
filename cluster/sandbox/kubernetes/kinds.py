"""The kinds of object that the simulated programs deal in."""

from dataclasses import dataclass
from typing import Any

from cluster.sandbox.charts.crds import plural
from cluster.sandbox.kubernetes.api import Manifest


@dataclass(frozen=True)
class Kind:
    api_version: str
    name: str

    def path(self, namespace: str | None = None) -> str:
        scope = f"/namespaces/{namespace}" if namespace else ""
        return f"{group_path(self.api_version)}{scope}/{plural(self.name)}"

    def path_of(self, manifest: Manifest) -> str:
        return f"{self.path(manifest['metadata'].get('namespace'))}/{name_of(manifest)}"

    def new(self, name: str, namespace: str | None = None, **fields: Any) -> Manifest:
        metadata = {"name": name, "namespace": namespace} | fields.pop("metadata", {})
        return {"apiVersion": self.api_version, "kind": self.name, "metadata": metadata, **fields}

    def owning(self, owner: Manifest) -> Manifest:
        """The metadata of an object that goes when `owner` does."""
        identity = {"name": name_of(owner), "uid": owner["metadata"]["uid"], "controller": True}
        return {"ownerReferences": [{"apiVersion": self.api_version, "kind": self.name} | identity]}


NODE = Kind("v1", "Node")
POD = Kind("v1", "Pod")
SERVICE = Kind("v1", "Service")
SECRET = Kind("v1", "Secret")
NAMESPACE = Kind("v1", "Namespace")
CLAIM = Kind("v1", "PersistentVolumeClaim")
VOLUME = Kind("v1", "PersistentVolume")
DAEMON_SET = Kind("apps/v1", "DaemonSet")
DEPLOYMENT = Kind("apps/v1", "Deployment")
BUDGET = Kind("policy/v1", "PodDisruptionBudget")
STORAGE_CLASS = Kind("storage.k8s.io/v1", "StorageClass")
ATTACHMENT = Kind("storage.k8s.io/v1", "VolumeAttachment")
CRD = Kind("apiextensions.k8s.io/v1", "CustomResourceDefinition")


def group_path(api_version: str) -> str:
    return f"/apis/{api_version}" if "/" in api_version else f"/api/{api_version}"


def name_of(manifest: Manifest) -> str:
    return str(manifest["metadata"]["name"])


def is_leaving(manifest: Manifest) -> bool:
    return "deletionTimestamp" in manifest["metadata"]
