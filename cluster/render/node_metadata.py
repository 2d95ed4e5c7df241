"""Who sets a node's labels: Talos, or we through the Kubernetes API."""

from cluster.plan.model import NodePlan

_RESERVED_DOMAINS = ("kubernetes.io", "k8s.io")
_OPEN_DOMAINS = ("node.kubernetes.io", "kubelet.kubernetes.io")


def split_labels(node: NodePlan) -> tuple[dict[str, str], dict[str, str]]:
    """The labels that the node sets on itself, and those that it may not.

    One forbidden label in a worker's config would block all of its labels.
    """
    labels = dict(sorted(node.member.settings.labels.items()))
    forbidden = {
        key: value for key, value in labels.items() if not node.is_control_plane and _reserved(key)
    }
    return {key: labels[key] for key in labels if key not in forbidden}, forbidden


def _reserved(key: str) -> bool:
    domain = "." + key.rpartition("/")[0]
    under = [name for name in _RESERVED_DOMAINS + _OPEN_DOMAINS if domain.endswith(f".{name}")]
    return bool(under) and not any(name in _OPEN_DOMAINS for name in under)
