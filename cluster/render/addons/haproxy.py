"""What the cluster holds for the HAProxy ingress controller that runs outside it."""

from typing import Any

from cluster.spec.haproxy import Haproxy

Manifest = dict[str, Any]

NAME = "haproxy"
"""The add-on, its namespace, and the account, ConfigMap and Service in there."""
TOKEN_SECRET = "haproxy-token"

_RBAC = "rbac.authorization.k8s.io"
_NETWORKING = "networking.k8s.io"
_WATCH = ("list", "watch")


def _rule(groups: str, resources: str, *verbs: str) -> Manifest:
    return {"apiGroups": groups.split(","), "resources": resources.split(","), "verbs": list(verbs)}


# What the controller's informers ask for. Its chart also lets it write Secrets and CRDs.
_CLUSTER_RULES = [
    _rule("", "namespaces", *_WATCH),
    _rule(_NETWORKING, "ingressclasses", *_WATCH),
    _rule("apiextensions.k8s.io", "customresourcedefinitions", "get", *_WATCH),
]
_WORKLOAD_RULES = [
    _rule("", "services,secrets", *_WATCH),
    _rule("discovery.k8s.io", "endpointslices", *_WATCH),
    _rule(_NETWORKING, "ingresses", "get", *_WATCH),
    _rule(_NETWORKING, "ingresses/status", "update"),
    _rule("ingress.v1.haproxy.org,ingress.v3.haproxy.org", "*", *_WATCH),
]
_OWN_RULES = [_rule("", "configmaps", *_WATCH)]


def manifests(haproxy: Haproxy) -> list[Manifest]:
    """All that needs no namespace but its own."""
    owner = {"kubernetes.io/service-account.name": NAME}
    default = {"ingressclass.kubernetes.io/is-default-class": str(haproxy.default_class).lower()}
    return [
        _object("v1", "Namespace", NAME),
        _object("v1", "ServiceAccount", NAME, NAME, automountServiceAccountToken=False),
        _object("v1", "Secret", TOKEN_SECRET, NAME, owner)
        | {"type": "kubernetes.io/service-account-token"},
        _object("v1", "ConfigMap", NAME, NAME, data=dict(haproxy.config)),
        # The controller copies this into each Ingress's status. `externalIPs` would do that too,
        # but would also make the nodes capture the pods' traffic to the host.
        _object("v1", "Service", NAME, NAME)
        | {"spec": {"type": "ExternalName", "externalName": str(haproxy.address)}},
        _object(f"{_NETWORKING}/v1", "IngressClass", haproxy.ingress_class, None, default)
        | {"spec": {"controller": f"haproxy.org/ingress-controller/{haproxy.ingress_class}"}},
        *_grant("haproxy-cluster", _CLUSTER_RULES),
        *_grant("haproxy-config", _OWN_RULES, NAME),
    ]


def access(haproxy: Haproxy) -> list[Manifest]:
    """The right to read Ingresses and what they name, Secrets included."""
    everywhere: list[str | None] = [None]
    return [
        manifest
        for namespace in watched_namespaces(haproxy) or everywhere
        for manifest in _grant("haproxy-workloads", _WORKLOAD_RULES, namespace)
    ]


def watched_namespaces(haproxy: Haproxy) -> list[str]:
    """None means all. The controller always watches the one that holds its ConfigMap."""
    return sorted({NAME, *haproxy.namespaces}) if haproxy.namespaces else []


def _grant(name: str, rules: list[Manifest], namespace: str | None = None) -> list[Manifest]:
    kind = "Role" if namespace else "ClusterRole"
    binding = {
        "roleRef": {"apiGroup": _RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "name": NAME, "namespace": NAME}],
    }
    return [
        _object(f"{_RBAC}/v1", kind, name, namespace, rules=rules),
        _object(f"{_RBAC}/v1", f"{kind}Binding", name, namespace) | binding,
    ]


def _object(
    version: str,
    kind: str,
    name: str,
    namespace: str | None = None,
    annotations: dict[str, str] | None = None,
    **fields: object,
) -> Manifest:
    metadata = {"name": name, "namespace": namespace, "annotations": annotations}
    given = {key: value for key, value in metadata.items() if value}
    return {"apiVersion": version, "kind": kind, "metadata": given, **fields}
