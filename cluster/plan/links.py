"""What the networks of a built cluster must keep, and what the external NIC needs of Talos."""

from collections.abc import Iterator, Sequence

from cluster.plan.model import NodePlan
from cluster.plan.observed import Observed
from cluster.plan.overlay import find
from cluster.plan.records import ClusterRecord, ExternalRecord
from cluster.spec.config import EXTERNAL_LINK, SDN
from cluster.spec.load import Spec
from cluster.spec.problems import Problem
from cluster.spec.source import KeyPath

_ROUTING_RULES_SINCE = (1, 13)
_NEW_CLUSTER = "Undo the edit. For another network, build a new cluster in another stack."


def external_record(spec: Spec) -> ExternalRecord | None:
    external = spec.config.proxmox.network.external
    if external is None:
        return None
    kube_proxy = external.ingress_pool is not None
    return ExternalRecord(bridge=external.bridge, vlan=external.vlan, kube_proxy=kube_proxy)


def check_link_edits(
    spec: Spec, built: ClusterRecord, wanted: ClusterRecord, observed: Observed
) -> Iterator[Problem]:
    source = spec.config_source
    blocks: list[tuple[KeyPath, object, object, tuple[str, ...]]] = [
        (SDN, built.overlay, wanted.overlay, ("name", "controller", "vrf_tag", "tag")),
        (EXTERNAL_LINK, built.external, wanted.external, ("bridge", "vlan")),
    ]
    for path, before, after, keys in blocks:
        if (before is None) != (after is None):
            verb = "removed from" if before else "added to"
            yield source.problem(path, f"cannot be {verb} a built cluster.", _NEW_CLUSTER)
        for key in keys if before and after else ():
            if (old := getattr(before, key)) != (new := getattr(after, key)):
                message = f"cannot change from {old or 'none'} to {new or 'none'}."
                yield source.problem((*path, key), message, _NEW_CLUSTER)
    if built.external and wanted.external and built.keeps_kube_proxy != wanted.keeps_kube_proxy:
        old, new = ("kube-proxy", "Cilium") if built.keeps_kube_proxy else ("Cilium", "kube-proxy")
        yield source.problem(
            (*EXTERNAL_LINK, "ingress_pool"),
            f"cannot be {'removed from' if built.keeps_kube_proxy else 'added to'} a built "
            f"cluster: that would swap its Service dataplane from {old} to {new}.",
            "Undo the edit, or build a new cluster in another stack. A pool's range may change.",
        )
    yield from _asn(spec, built, wanted, observed)


def _asn(
    spec: Spec, built: ClusterRecord, wanted: ClusterRecord, observed: Observed
) -> Iterator[Problem]:
    if not (built.overlay and wanted.overlay):
        return
    old, new, name = built.overlay.asn, wanted.overlay.asn, built.overlay.controller
    objects = observed.site.sdn.objects if observed.site and observed.site.sdn else ()
    controller = find(objects, "controller", name)
    if new != old and not (controller and controller.settings.get("asn") == str(new)):
        yield spec.config_source.problem(
            (*SDN, "asn"),
            f"cannot change from {old} to {new}: other zones may share the controller `{name}`.",
            "Undo the edit, or change the controller in Proxmox first.",
        )


def check_routing_rules(spec: Spec, nodes: Sequence[NodePlan]) -> Iterator[Problem]:
    external = spec.config.proxmox.network.external
    users = {
        "kubeapi_vip": [node for node in nodes if node.is_control_plane],
        "ingress_pool": nodes,
    }
    for key, affected in users.items():
        old = [node for node in affected if node.talos.series < _ROUTING_RULES_SINCE]
        if external and getattr(external, key) and old:
            yield spec.config_source.problem(
                (*EXTERNAL_LINK, key),
                f"needs the routing rules of Talos 1.13, and {old[0].name} has {old[0].talos}.",
                "Pin Talos 1.13 or later in versions.yaml"
                + (", and run `just talos-upgrade` without this key." if old[0].built else "."),
            )
