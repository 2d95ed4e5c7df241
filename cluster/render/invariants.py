"""What a user's patch must leave alone, although Talos would accept the change."""

from collections.abc import Iterator

from cluster.plan.model import TALOS_PORT
from cluster.render.machine_config import KUBERNETES_IMAGES, MachineConfig
from cluster.render.network import LINK

_IN_THE_STACK = "The stack holds the cluster's secrets."
_VOIDS_TOKENS = "That would void the token of every pod."
_OWNED = {
    "machine.type": "List the node under `controlplane` or `workers`.",
    "machine.token": _IN_THE_STACK,
    "machine.ca": _IN_THE_STACK,
    "machine.install.image": "The installer follows the node's `image` in versions.yaml.",
    "machine.features.kubePrism": "Cilium and the CCM reach the API through it.",
    "cluster.id": _IN_THE_STACK,
    "cluster.ca": _IN_THE_STACK,
    "cluster.etcd.ca": _IN_THE_STACK,
    "cluster.serviceAccount": _IN_THE_STACK,
    "cluster.secretboxEncryptionSecret": _IN_THE_STACK,
    "cluster.apiServer.extraArgs.service-account-issuer": _VOIDS_TOKENS,
    "cluster.apiServer.extraArgs.api-audiences": _VOIDS_TOKENS,
    "cluster.clusterName": "Set `name` instead.",
    "cluster.controlPlane.endpoint": "Set `network.endpoint` or `kubeapi_vip` instead.",
    "cluster.network.podSubnets": "Set `network.pod_cidr` instead.",
    "cluster.network.serviceSubnets": "Set `network.service_cidr` instead.",
}
_OWNED_WITH_OUR_CNI = {
    "cluster.network.cni": "Set `cni: none` first.",
    "cluster.proxy.disabled": "The CNI replaces kube-proxy, unless `ingress_pool` needs it.",
}


def violations(our_config: str, patched_config: str, has_cni: bool = True) -> Iterator[str]:
    """Compare the config as we made it with the config after the user's patches."""
    ours, patched = MachineConfig(our_config), MachineConfig(patched_config)
    for key, remedy in (_OWNED | (_OWNED_WITH_OUR_CNI if has_cni else {})).items():
        if ours.get(key) != patched.get(key):
            yield f"it changes `{key}`. {remedy}"
    for key in KUBERNETES_IMAGES:
        if ours.version_of(key) != patched.version_of(key):
            yield f"it changes the version of `{key}`, which would be an unchecked upgrade."
    if not (patched.get("machine.install.disk") or patched.get("machine.install.diskSelector")):
        yield "it removes the install disk, without which Talos cannot be upgraded."
    if ours.of_kind("HostnameConfig") != patched.of_kind("HostnameConfig"):
        yield "it changes the hostname, by which the CCM finds the VM."
    same_nic = ours.of_kind("LinkAliasConfig")[0] in patched.of_kind("LinkAliasConfig")
    same_lease = all(
        each in patched.of_kind("DHCPv4Config") for each in ours.of_kind("DHCPv4Config")
    )
    if not (same_nic and same_lease and set(_addresses(ours)) <= set(_addresses(patched))):
        yield f"it takes the node's address off `{LINK}`."
    if ours.encrypted_volumes - patched.encrypted_volumes:
        yield "it takes the encryption off a volume. Remove `encryption` instead."
    if patched.is_worker and patched.of_kind("Layer2VIPConfig"):
        yield "it puts a VIP on a worker, where Talos never raises it."
    if _blocks_talos_api(patched):
        yield f"its firewall has no rule for TCP port {TALOS_PORT}, and would lock us out."


def _addresses(config: MachineConfig) -> list[str]:
    links = (link for link in config.of_kind("LinkConfig") if link["name"] == LINK)
    return [entry["address"] for link in links for entry in link.get("addresses") or []]


def _blocks_talos_api(config: MachineConfig) -> bool:
    defaults = config.of_kind("NetworkDefaultActionConfig")
    if not any(default.get("ingress") == "block" for default in defaults):
        return False
    selectors = (rule["portSelector"] for rule in config.of_kind("NetworkRuleConfig"))
    ranges = (
        ports.split("-")
        for selector in selectors
        if selector.get("protocol") == "tcp"
        for ports in selector["ports"]
    )
    return not any(int(ends[0]) <= TALOS_PORT <= int(ends[-1]) for ends in ranges)
