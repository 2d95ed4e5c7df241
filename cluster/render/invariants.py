"""What a user's patch must leave alone, although Talos would accept the change."""

from collections.abc import Iterator
from typing import Any

from cluster.render.talos import LINK, Document

_OWNED = {
    "machine.type": "List the node under `controlplane` or `workers`.",
    "machine.token": "The stack holds the cluster's secrets.",
    "machine.ca": "The stack holds the cluster's secrets.",
    "machine.install.image": "The installer follows the node's `image` in versions.yaml.",
    "machine.features.kubePrism": "Cilium and the CCM reach the API through it.",
    "cluster.id": "The stack holds the cluster's secrets.",
    "cluster.ca": "The stack holds the cluster's secrets.",
    "cluster.etcd.ca": "The stack holds the cluster's secrets.",
    "cluster.serviceAccount": "The stack holds the cluster's secrets.",
    "cluster.secretboxEncryptionSecret": "The stack holds the cluster's secrets.",
    "cluster.clusterName": "Set `name` instead.",
    "cluster.controlPlane.endpoint": "Set `network.endpoint` or `kubeapi_vip` instead.",
    "cluster.network.podSubnets": "Set `network.pod_cidr` instead.",
    "cluster.network.serviceSubnets": "Set `network.service_cidr` instead.",
    "cluster.network.cni": "Cilium is the CNI.",
    "cluster.proxy.disabled": "Cilium replaces kube-proxy.",
}
KUBERNETES_IMAGES = (
    "machine.kubelet.image",
    "cluster.apiServer.image",
    "cluster.controllerManager.image",
    "cluster.scheduler.image",
)
_TALOS_API_PORT = 50000


def violations(ours: list[Document], patched: list[Document]) -> Iterator[str]:
    """Compare the config as we made it with the config after the user's patches."""
    before, after = main_document(ours), main_document(patched)
    for key, remedy in _OWNED.items():
        if lookup(before, key) != lookup(after, key):
            yield f"it changes `{key}`. {remedy}"
    for key in KUBERNETES_IMAGES:
        if image_tag(lookup(before, key)) != image_tag(lookup(after, key)):
            yield f"it changes the version of `{key}`, which would be an unchecked upgrade."
    if not (lookup(after, "machine.install.disk") or lookup(after, "machine.install.diskSelector")):
        yield "it removes the install disk, without which Talos cannot be upgraded."
    if _of_kind(ours, "HostnameConfig") != _of_kind(patched, "HostnameConfig"):
        yield "it changes the hostname, by which the CCM finds the VM."
    alias = _of_kind(ours, "LinkAliasConfig")[0]
    if alias not in patched or _addresses(ours)[0] not in _addresses(patched):
        yield f"it takes the node's address off `{LINK}`."
    if lookup(after, "machine.type") == "worker" and _of_kind(patched, "Layer2VIPConfig"):
        yield "it puts a VIP on a worker, where Talos never raises it."
    if _blocks_talos_api(patched):
        yield f"its firewall has no rule for TCP port {_TALOS_API_PORT}, and would lock us out."


def main_document(documents: list[Document]) -> Document:
    return next((document for document in documents if "kind" not in document), {})


def lookup(document: Any, key: str) -> Any:
    for part in key.split("."):
        document = document.get(part) if isinstance(document, dict) else None
    return document


def image_tag(image: str | None) -> str:
    """`v1.35.2` from a reference that may also have a variant suffix or a digest."""
    tag = (image or "").partition("@")[0].rpartition(":")[2]
    return tag.removesuffix("-fat").removesuffix("-slim")


def _of_kind(documents: list[Document], kind: str) -> list[Document]:
    return [document for document in documents if document.get("kind") == kind]


def _addresses(documents: list[Document]) -> list[str]:
    links = (link for link in _of_kind(documents, "LinkConfig") if link["name"] == LINK)
    return [entry["address"] for link in links for entry in link.get("addresses", [])]


def _blocks_talos_api(documents: list[Document]) -> bool:
    defaults = _of_kind(documents, "NetworkDefaultActionConfig")
    if not any(default.get("ingress") == "block" for default in defaults):
        return False
    selectors = (rule["portSelector"] for rule in _of_kind(documents, "NetworkRuleConfig"))
    ranges = (
        str(ports).split("-")
        for selector in selectors
        if selector.get("protocol") == "tcp"
        for ports in selector["ports"]
    )
    return not any(int(ends[0]) <= _TALOS_API_PORT <= int(ends[-1]) for ends in ranges)
