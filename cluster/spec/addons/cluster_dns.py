"""Configs under which cluster DNS cannot run, or comes too late for the CCM."""

from collections.abc import Iterator
from ipaddress import ip_address
from urllib.parse import urlsplit

from cluster.spec.addons.nodes import patched, repels
from cluster.spec.load import Spec
from cluster.spec.members import Role
from cluster.spec.rules import Finding
from cluster.spec.versions import Version

_FIRST_CCM_WITH_DNS_POLICY = "0.2.28"
_COREDNS_TOLERATES = ("node-role.kubernetes.io/control-plane", "NoSchedule")


def ccm_can_skip_cluster_dns(spec: Spec) -> bool:
    pinned = spec.versions.charts.get("proxmox-ccm")
    return bool(pinned and Version.parse(pinned) >= Version.parse(_FIRST_CCM_WITH_DNS_POLICY))


def check_cluster_dns(spec: Spec, has_worked: bool) -> Iterator[Finding]:
    """Yield what would keep cluster DNS from serving a first build.

    A cluster that has worked may have its DNS running already, so it mostly gets only warnings."""

    def is_patched(key: str) -> bool:
        return any(patched(spec, m, key) for m in spec.members if m.role is Role.CONTROL_PLANE)

    if not is_patched("cluster.coreDNS.disabled"):
        yield from _room_for_coredns(spec, has_worked)
    elif _ccm_asks_cluster_dns(spec):
        # Talos installs these itself, and they may hold another DNS server.
        has_manifests = any(map(is_patched, ("cluster.inlineManifests", "cluster.extraManifests")))
        yield Finding(
            ("proxmox", "url"),
            "is a name, which the CCM looks up in cluster DNS. A patch switches CoreDNS off, and "
            "your own releases come only after the CCM has labelled the nodes.",
            "Give the name's address under `addons.proxmox-ccm.values.hostAliases`, "
            f"or pin `proxmox-ccm` at {_FIRST_CCM_WITH_DNS_POLICY} or later.",
            warning=has_worked or has_manifests,
        )


def _room_for_coredns(spec: Spec, has_worked: bool) -> Iterator[Finding]:
    if spec.members and all(repels(member, _COREDNS_TOLERATES) for member in spec.members):
        evicts = any(t.effect == "NoExecute" for m in spec.members for t in m.settings.taints)
        yield Finding(
            spec.members[0].where("taints"),
            "leaves no node without a taint, so CoreDNS could not run. Talos lets it tolerate "
            "none of yours.",
            "Leave one control plane or worker untainted, or use PreferNoSchedule.",
            warning=has_worked and not evicts,
        )


def _ccm_asks_cluster_dns(spec: Spec) -> bool:
    ccm, host = spec.config.addons.ccm, urlsplit(spec.config.proxmox.url).hostname or ""
    if not ccm.enabled or ccm.values.get("hostAliases") or ccm_can_skip_cluster_dns(spec):
        return False
    try:
        ip_address(host)
    except ValueError:
        return True
    return False
