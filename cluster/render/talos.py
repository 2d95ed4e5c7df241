"""Our Talos patches. They apply before the user's."""

from collections.abc import Iterator
from dataclasses import asdict

from cluster.plan.model import ClusterPlan, NodePlan
from cluster.render.addons import with_addon_settings
from cluster.render.documents import Document, document, link_alias
from cluster.render.external import external_documents, static_pods
from cluster.render.node_metadata import split_labels
from cluster.spec.addons import KUBEPRISM_PORT
from cluster.spec.freeform import to_yaml

INSTALL_DISK = "/dev/sda"
LINK = "net0"


def patch_texts(plan: ClusterPlan, node: NodePlan) -> list[str]:
    return [to_yaml(*own_patch(plan, node)), *(to_yaml(*p.documents) for p in node.patches)]


def own_patch(plan: ClusterPlan, node: NodePlan) -> list[Document]:
    main = {"machine": _machine(node), "cluster": _cluster(plan, node)}
    if pods := static_pods(plan, node):
        main["machine"]["pods"] = pods
    return [
        with_addon_settings(main, plan, node),
        *_network(plan, node),
        *external_documents(plan, node),
    ]


def _machine(node: NodePlan) -> Document:
    machine: Document = {
        "install": {"disk": INSTALL_DISK, "image": node.installer},
        "features": {"kubePrism": {"enabled": True, "port": KUBEPRISM_PORT}},
        "kubelet": {"nodeIP": {"validSubnets": [str(node.record.address.network)]}},
    }
    labels, _ = split_labels(node)
    if labels:
        machine["nodeLabels"] = labels
    taints = node.member.settings.taints
    if taints and node.is_control_plane:
        machine["nodeTaints"] = {taint.key: f"{taint.value}:{taint.effect}" for taint in taints}
    elif taints:
        # A worker may bring taints when it joins, but never change them.
        machine["kubelet"]["extraConfig"] = {"registerWithTaints": list(map(asdict, taints))}
    return machine


def _cluster(plan: ClusterPlan, node: NodePlan) -> Document:
    cluster: Document = {
        "network": {
            "cni": {"name": "none"},
            "podSubnets": [str(plan.record.pod_cidr)],
            "serviceSubnets": [str(plan.record.service_cidr)],
        },
        "proxy": {"disabled": not plan.keeps_kube_proxy},
    }
    if plan.spec.config.addons.ccm.enabled:
        cluster["externalCloudProvider"] = {"enabled": True}
    if node.is_control_plane:
        cluster["allowSchedulingOnControlPlanes"] = plan.schedulable_control_planes
        cluster["etcd"] = {"advertisedSubnets": [str(node.record.address.network)]}
        # Both follow the endpoint unless pinned, and a move would void every pod's token.
        issuer = plan.record.issuer
        cluster["apiServer"] = {
            "extraArgs": {"service-account-issuer": issuer, "api-audiences": issuer}
        }
    return cluster


def _network(plan: ClusterPlan, node: NodePlan) -> Iterator[Document]:
    config = plan.spec.config
    yield document("HostnameConfig", hostname=node.name, auto="off")
    yield link_alias(LINK, node.record.mac)
    mtu = plan.sdn.mtus.inside(node.name) if plan.sdn else None
    yield document(
        "LinkConfig",
        name=LINK,
        up=True,
        **({"mtu": mtu} if mtu else {}),
        addresses=[{"address": str(node.record.address)}],
        routes=[{"gateway": str(config.network.router)}],
    )
    yield document("ResolverConfig", nameservers=[{"address": str(a)} for a in plan.nameservers])
    vip = config.proxmox.network.cluster.kubeapi_vip
    if vip and node.is_control_plane:
        yield document("Layer2VIPConfig", name=str(vip), link=LINK)
