"""What the cluster holds for the HAProxy ingress controller that runs outside it."""

from collections.abc import Iterator

from cluster.plan.model import ClusterPlan
from cluster.render.addons.release import Release, manifest, plain
from cluster.spec.addons.files import Manifest
from cluster.spec.addons.haproxy import HAPROXY_RELEASES, Haproxy

NAME, _ACCESS = HAPROXY_RELEASES
"""NAME is also the namespace, and the account, ConfigMap and Service in there."""
TOKEN_SECRET = "haproxy-token"

_RBAC = "rbac.authorization.k8s.io"
_NETWORKING = "networking.k8s.io"
# It would redirect to 8443, whichever port it listens on.
_SETTINGS = {"ssl-redirect-port": "443"}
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


def before_users(plan: ClusterPlan) -> list[Release]:
    """An Ingress gets the default class only if that exists first."""
    haproxy = plan.spec.config.addons.haproxy
    return [plain(NAME, manifests(haproxy))] if haproxy.enabled else []


def after_users(plan: ClusterPlan, others: list[Release]) -> list[Release]:
    """Roles need their namespaces, and Kubernetes deletes a token that precedes its account."""
    haproxy = plan.spec.config.addons.haproxy
    if not haproxy.enabled:
        return []
    objects = (each for release in others for each in release.manifests)
    made = {each["metadata"]["name"] for each in objects if each["kind"] == "Namespace"}
    made |= {"default", "kube-system", *(release.namespace for release in others)}
    missing = [_object("v1", "Namespace", name) for name in sorted({*haproxy.namespaces} - made)]
    after = tuple(dict.fromkeys((NAME, others[-1].name)))
    return [plain(_ACCESS, [*missing, *access(haproxy)], after)]


def router_instructions(plan: ClusterPlan) -> Iterator[str]:
    haproxy, pods = plan.spec.config.addons.haproxy, plan.record.pod_cidr
    if not haproxy.enabled:
        return
    reach = f"  let {haproxy.address} reach {pods} (pods) and {plan.endpoint} (Kubernetes)"
    if not haproxy.bgp:
        yield from ("Tell the ingress host's gateway:", reach)
        return
    for name, peer in sorted(haproxy.bgp.peers.items()):
        yield f"Tell the router {name} at {peer.address}, AS {peer.asn}:"
        yield f"  peer with {haproxy.address} (ingress host), AS {haproxy.bgp.asn}"
        yield f"  send it the routes inside {pods}, and accept none from it"
        yield reach


def manifests(haproxy: Haproxy) -> list[Manifest]:
    default = {"ingressclass.kubernetes.io/is-default-class": str(haproxy.default_class).lower()}
    return [
        _object("v1", "Namespace", NAME),
        _object("v1", "ServiceAccount", NAME, NAME, automountServiceAccountToken=False),
        _object("v1", "ConfigMap", NAME, NAME, data=_SETTINGS | haproxy.config),
        # The controller copies this into each Ingress's status. `externalIPs` would do that too,
        # but would also make the nodes capture the pods' traffic to the host.
        _object("v1", "Service", NAME, NAME)
        | {"spec": {"type": "ExternalName", "externalName": str(haproxy.address)}},
        _object(f"{_NETWORKING}/v1", "IngressClass", haproxy.ingress_class, "", default)
        | {"spec": {"controller": f"haproxy.org/ingress-controller/{haproxy.ingress_class}"}},
        *_grant("haproxy-cluster", _CLUSTER_RULES),
        *_grant("haproxy-config", _OWN_RULES, NAME),
    ]


def access(haproxy: Haproxy) -> list[Manifest]:
    """The token, and the right to read Ingresses and what they name, Secrets included."""
    owner = {"kubernetes.io/service-account.name": NAME}
    kind = "kubernetes.io/service-account-token"
    objects = [_object("v1", "Secret", TOKEN_SECRET, NAME, owner, type=kind)]
    for namespace in watched_namespaces(haproxy) or [""]:
        objects += _grant("haproxy-workloads", _WORKLOAD_RULES, namespace)
    return objects


def watched_namespaces(haproxy: Haproxy) -> list[str]:
    """Empty means all. The controller always watches the one that holds its ConfigMap."""
    return sorted({NAME, *haproxy.namespaces}) if haproxy.namespaces else []


def _grant(name: str, rules: list[Manifest], namespace: str = "") -> list[Manifest]:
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
    namespace: str = "",
    annotations: dict[str, str] | None = None,
    **fields: object,
) -> Manifest:
    metadata = {"namespace": namespace, "annotations": annotations}
    given = {key: value for key, value in metadata.items() if value}
    return manifest(version, kind, name, metadata=given, **fields)
