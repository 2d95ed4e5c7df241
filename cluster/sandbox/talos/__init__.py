"""Simulated Talos nodes, with their gRPC API."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cluster.sandbox.talos.nodes import Nodes

from cluster.sandbox.kubernetes.settings import Outside

__all__ = ["Nodes", "Outside"]


def __getattr__(name: str) -> object:
    """The stand-in plugin uses this package too, and starts twice as fast without the servers."""
    if name != "Nodes":
        raise AttributeError(name)
    from cluster.sandbox.talos.nodes import Nodes

    return Nodes
