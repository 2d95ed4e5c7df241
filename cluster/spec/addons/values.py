"""Helm values that are known to break a cluster on Talos."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from cluster.spec.addons import KUBEPRISM_PORT
from cluster.spec.addons.nodes import patched
from cluster.spec.freeform import at
from cluster.spec.load import Spec
from cluster.spec.rules import Finding

CGROUP_ROOT = "/sys/fs/cgroup"

_BYPASSES_MARKS = "would bypass the connection marks that `ingress_pool` needs."
_ABSENT = object()
_LOOPBACK = (None, "localhost", "127.0.0.1")


@dataclass(frozen=True)
class _Trap:
    key: str
    springs: Callable[[Any], object]
    """Gets the user's value, where there is one."""
    message: str
    remedy: str = "Remove it."
    warning: bool = False


def _other_than(ours: object) -> Callable[[Any], bool]:
    return lambda value: str(value).lower() != str(ours).lower()


def _holds(entry: str) -> Callable[[Any], bool]:
    return lambda value: isinstance(value, list | dict) and entry in value


def check_values(spec: Spec) -> Iterator[Finding]:
    addons = spec.config.addons
    for name in addons.enabled():
        for trap in _TRAPS[name](spec) if name in _TRAPS else ():
            *parents, key = trap.key.split(".")
            values = addons.by_chart()[name].values
            holder = at(values, ".".join(parents)) if parents else values
            value = holder.get(key, _ABSENT) if isinstance(holder, dict) else _ABSENT
            if value is not _ABSENT and trap.springs(value):
                path = ("addons", name, "values", *parents, key)
                yield Finding(path, trap.message, trap.remedy, warning=trap.warning)


def _cilium(spec: Spec) -> Iterator[_Trap]:
    cilium = spec.config.addons.cilium
    values, forwarding = cilium.values, "machine.features.hostDNS.forwardKubeDNSToHost"
    forwards = any(patched(spec, member, forwarding) is not False for member in spec.members)
    if forwards and not at(values, "bpf.hostLegacyRouting"):
        yield _Trap(
            "bpf.masquerade",
            bool,
            "breaks cluster DNS, which Talos forwards to the host.",
            f"Also set `bpf.hostLegacyRouting: true`, or patch `{forwarding}` to false.",
        )
    if spec.config.proxmox.network.ingress_pool:
        yield _Trap("kubeProxyReplacement", _other_than(False), _BYPASSES_MARKS)
        yield _Trap("bpf.masquerade", bool, _BYPASSES_MARKS)
    else:
        yield _Trap(
            "kubeProxyReplacement", _other_than(True), "breaks Services: kube-proxy is off."
        )
        yield _Trap("k8sServiceHost", lambda host: not host, "leaves Cilium no way to the API.")
    if values.get("k8sServiceHost") in _LOOPBACK:
        yield _Trap("k8sServicePort", _other_than(KUBEPRISM_PORT), "is not KubePrism's port.")
    if not at(values, "cgroup.autoMount.enabled"):
        yield _Trap("cgroup.hostRoot", _other_than(CGROUP_ROOT), "is not where Talos has cgroups.")
    if not at(values, "securityContext.privileged"):
        for container in ("ciliumAgent", "cleanCiliumState"):
            yield _Trap(
                f"securityContext.capabilities.{container}",
                lambda value: value is None or _holds("SYS_MODULE")(value),
                "asks for SYS_MODULE, which Talos grants to no pod.",
                "List the capabilities without it.",
            )
    if cilium.bgp or cilium.pool:
        feature, key = ("bgpControlPlane", "bgp") if cilium.bgp else ("l2announcements", "pool")
        yield _Trap(f"{feature}.enabled", _other_than(True), f"switches off what `{key}` needs.")
    yield _Trap(
        "hubble.tls.auto.method",
        lambda method: method == "helm",
        "makes certificates that never renew, and that differ in every rendering.",
        warning=not spec.config.addons.inline,
    )


def calico_dataplane(keeps_kube_proxy: bool) -> str:
    return "Nftables" if keeps_kube_proxy else "BPF"


def _calico(spec: Spec) -> Iterator[_Trap]:
    network, felix = "installation.calicoNetwork", "defaultFelixConfiguration"
    yield _Trap(f"{felix}.bpfEnabled", lambda _: True, "stops the operator, which sets it itself.")
    yield _Trap(f"{felix}.cgroupV2Path", _other_than(CGROUP_ROOT), "is read-only on Talos.")
    yield _Trap(f"{felix}.enabled", _other_than(True), "drops the cgroup path that Talos needs.")
    yield _Trap("installation.flexVolumePath", _other_than("None"), "is read-only on Talos.")
    dataplane = calico_dataplane(spec.config.proxmox.network.ingress_pool is not None)
    message = f"must be {dataplane}: kube-proxy runs only with `ingress_pool`."
    yield _Trap(f"{network}.linuxDataplane", _other_than(dataplane), message)
    for key in ("bpfNetworkBootstrap", "kubeProxyManagement"):
        yield _Trap(
            f"{network}.{key}",
            _other_than("Disabled"),
            "would have the operator take kube-proxy from Talos.",
        )


def _ccm(_: Spec) -> Iterator[_Trap]:
    yield _Trap(
        "enabledControllers",
        lambda names: isinstance(names, list) and not any(map(_initializes_nodes, names)),
        "lacks `cloud-node`, so every new node would stay tainted.",
        "Add it.",
    )


def _initializes_nodes(controller: object) -> bool:
    return controller in ("*", "cloud-node", "cloud-node-controller")


def _csi(_: Spec) -> Iterator[_Trap]:
    yield _Trap("createNamespace", bool, "clashes with the namespace that we make.")
    yield _Trap(
        "node.nodeSelector",
        _holds("node.cloudprovider.kubernetes.io/platform"),
        "selects on a label that the Proxmox CCM does not set.",
        "Remove it, unless another controller sets that label.",
        warning=True,
    )


def _longhorn(spec: Spec) -> Iterator[_Trap]:
    yield _Trap(
        "defaultSettings.defaultDataPath",
        lambda path: str(path).rstrip("/") != spec.config.addons.longhorn.data_path,
        "is not the folder that the kubelet shares with Longhorn.",
        "Set `addons.longhorn.data_path` instead.",
    )


_TRAPS = {
    "cilium": _cilium,
    "calico": _calico,
    "proxmox-ccm": _ccm,
    "proxmox-csi": _csi,
    "longhorn": _longhorn,
}
