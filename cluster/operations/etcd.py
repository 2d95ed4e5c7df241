"""The look at etcd under its former name, for the recipes that still import it."""

from collections.abc import Collection

from cluster.observe.etcd import Etcd
from cluster.operations.live import LiveCluster

__all__ = ["Etcd", "look_at_etcd"]


def look_at_etcd(cluster: LiveCluster, skip: Collection[str] = ()) -> Etcd:
    return cluster.etcd(skip)
