"""Stands in for pulumi-kubernetes 4.34, dangerous habits included."""

from collections.abc import Mapping
from typing import Any

from cluster.sandbox.plugins.base import UNKNOWN, Props, Provider, Resource
from cluster.sandbox.plugins.base_server import serve
from cluster.sandbox.plugins.kubernetes_client import Cluster, active_cluster
from cluster.sandbox.plugins.kubernetes_objects import AnyObject, ConfigMap, Namespace, Secret
from cluster.sandbox.plugins.kubernetes_release import Release

_CHOOSE_THE_CLUSTER = ("kubeconfig", "context", "cluster")


class Kubernetes(Provider[Cluster]):
    sdk = "pulumi_kubernetes"
    resources: Mapping[str, type[Resource[Any]]] = {
        "kubernetes:core/v1:ConfigMap": ConfigMap,
        "kubernetes:core/v1:Namespace": Namespace,
        "kubernetes:core/v1:Secret": Secret,
        "kubernetes:helm.sh/v3:Release": Release,
    }

    def configure(self, config: Props) -> Cluster:
        return Cluster(config)

    def resource_type(self, token: str) -> type[Resource[Any]]:
        is_component = token.startswith(
            ("kubernetes:helm.sh/", "kubernetes:yaml", "kubernetes:kus")
        )
        if token in self.resources or is_component or token.endswith("Patch"):
            return super().resource_type(token)
        return AnyObject

    def config_replaces(self, key: str, old: Props, new: Props) -> bool:
        """An identifier on both sides decides alone. Otherwise the active cluster entry does."""
        if old.get("clusterIdentifier") and new.get("clusterIdentifier"):
            if old["clusterIdentifier"] == new["clusterIdentifier"]:
                return False
            if key == "clusterIdentifier":
                return True
        if key not in _CHOOSE_THE_CLUSTER:
            return key == "renderYamlToDirectory"
        if UNKNOWN in map(new.get, _CHOOSE_THE_CLUSTER):
            return new.get(key) == UNKNOWN
        before, after = active_cluster(old), active_cluster(new)
        return bool(before and after and before != after)


if __name__ == "__main__":
    serve(Kubernetes())
