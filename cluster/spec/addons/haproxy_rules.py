"""Rules that tie the ingress host to the cluster's network and to the user's Ingresses."""

from collections.abc import Iterator

from cluster.spec.addons.haproxy import HAPROXY, Haproxy
from cluster.spec.load import Spec
from cluster.spec.rules import Finding

_ADDRESS, _BGP = (*HAPROXY, "address"), (*HAPROXY, "bgp")
_MANIFESTS = ("addons", "manifests")


def check_haproxy(spec: Spec) -> Iterator[Finding]:
    haproxy = spec.config.addons.haproxy
    if haproxy.enabled:
        yield from _address(spec, haproxy)
        yield from _routes(spec, haproxy)
    yield from _ingresses(spec, haproxy)


def _address(spec: Spec, haproxy: Haproxy) -> Iterator[Finding]:
    network, remedy = spec.config.network, "Give the ingress host's own address."
    if haproxy.address is None:
        yield Finding(_ADDRESS, "is missing.", remedy)
        return
    owners = {member.settings.ip: member.name for member in spec.members}
    owners |= {spec.config.proxmox.network.cluster.kubeapi_vip: "the Kubernetes API"}
    owners |= {network.router: "the gateway"}
    peers = haproxy.bgp.peers if haproxy.bgp else {}
    owners |= {peer.address: f"the router {name}" for name, peer in peers.items()}
    if owner := owners.get(haproxy.address):
        yield Finding(_ADDRESS, f"is the address of {owner}.", remedy)
    for key in ("pod_cidr", "service_cidr"):
        if haproxy.address in getattr(network, key):
            yield Finding(_ADDRESS, f"is inside `network.{key}`.", remedy)


def _routes(spec: Spec, haproxy: Haproxy) -> Iterator[Finding]:
    cni = spec.config.addons.cnis.get(spec.config.cni)
    if cni and not cni.bgp:
        yield Finding(
            HAPROXY,
            "sends its traffic straight to the pods, but no router learns where they are.",
            f"Set `addons.{spec.config.cni}.bgp`, unless you route the pods' range yourself.",
            warning=True,
        )
    if not haproxy.bgp:
        return
    if cni and cni.bgp and cni.bgp.asn == haproxy.bgp.asn:
        through = {peer.asn for peer in haproxy.bgp.peers.values()}
        if through != {haproxy.bgp.asn}:
            message = "is also the nodes', so BIRD would drop their routes as a loop."
            yield Finding((*_BGP, "asn"), message, "Give the ingress host an AS of its own.")
    addresses = {peer.address for peer in haproxy.bgp.peers.values()}
    if not addresses or len(addresses) < len(haproxy.bgp.peers):
        message = "has an address twice." if addresses else "is empty."
        yield Finding((*_BGP, "peers"), message, "List each of the host's routers once.")


def _ingresses(spec: Spec, haproxy: Haproxy) -> Iterator[Finding]:
    """The API server accepts an Ingress that no controller will ever serve."""
    manifests = spec.addon_files.manifests
    classes = {each["metadata"]["name"] for each in manifests if each["kind"] == "IngressClass"}
    if haproxy.enabled and haproxy.ingress_class in classes:
        message = f"has the IngressClass {haproxy.ingress_class}, which `addons.haproxy` makes."
        yield Finding(_MANIFESTS, message, "Remove it.")
    for ingress in (each for each in manifests if each["kind"] == "Ingress"):
        name, namespace = ingress["metadata"]["name"], ingress["metadata"].get("namespace")
        body, namespace = ingress.get("spec"), namespace or "default"
        wanted = body.get("ingressClassName") if isinstance(body, dict) else None
        is_ours = wanted == haproxy.ingress_class or (wanted is None and haproxy.default_class)
        if is_ours and haproxy.enabled:
            if haproxy.namespaces and namespace not in haproxy.namespaces:
                message = f"lacks {namespace}, so the Ingress {name} is not served."
                yield Finding((*HAPROXY, "namespaces"), message, "Add it.", warning=True)
        elif wanted in (haproxy.ingress_class, Haproxy().ingress_class) and wanted not in classes:
            yield Finding(
                _MANIFESTS,
                f"the Ingress {name} has the class {wanted}, which nothing here makes.",
                f"Set `addons.haproxy` up with `ingress_class: {wanted}`, or name another class.",
                warning=True,
            )
