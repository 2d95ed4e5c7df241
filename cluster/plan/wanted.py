"""The records that the config would give a cluster and a node, were they built today."""

from ipaddress import IPv4Interface

from cluster.plan.model import api_url
from cluster.plan.observed import Observed
from cluster.plan.placement import csi_owner, free_vmid
from cluster.plan.records import ClusterRecord, ExternalRecord, NodeRecord
from cluster.plan.sdn import overlay_record
from cluster.spec.load import Spec
from cluster.spec.members import Member
from cluster.spec.versions import NEWEST_CONTRACT, Version


def endpoint_of(spec: Spec, first_control_plane: Member) -> str:
    config = spec.config
    vip = config.proxmox.network.kubeapi_vip
    return api_url(str(config.network.endpoint or vip or first_control_plane.settings.ip))


def wanted_cluster(spec: Spec, observed: Observed, endpoint: str, fresh_id: str) -> ClusterRecord:
    config = spec.config
    ipv6, storage = config.network.ipv6, config.proxmox.network.storage
    major, minor = min(spec.versions.talos.series, NEWEST_CONTRACT)
    return ClusterRecord(
        id=observed.stack.record.id if observed.stack.record else fresh_id,
        name=config.name,
        contract=f"v{major}.{minor}",
        issuer=endpoint,
        region=config.proxmox.region or config.name,
        pod_cidr=config.network.pod_cidr,
        service_cidr=config.network.service_cidr,
        csi_owner=csi_owner(config.name),
        cni=config.cni,
        inline_addons=config.addons.inline,
        dhcp=config.network.dhcp,
        ipv6_cidr=ipv6.cidr if ipv6 else None,
        ipv6_pod_cidr=ipv6.pod_cidr if ipv6 else None,
        ipv6_service_cidr=ipv6.service_cidr if ipv6 else None,
        storage_bridge=storage.bridge if storage else None,
        storage_vlan=storage.vlan if storage else None,
        storage_cidr=storage.cidr if storage else None,
        overlay=overlay_record(spec, observed),
        external=_external_record(spec),
    )


def _external_record(spec: Spec) -> ExternalRecord | None:
    external = spec.config.proxmox.network.external
    if external is None:
        return None
    kube_proxy = external.ingress_pool is not None
    return ExternalRecord(bridge=external.bridge, vlan=external.vlan, kube_proxy=kube_proxy)


def wanted_node(
    spec: Spec, member: Member, host: str, talos: Version, observed: Observed
) -> NodeRecord:
    config = spec.config
    link, image = config.proxmox.network.cluster, spec.image_for(member)
    return NodeRecord(
        name=member.name,
        role=member.role,
        host=host,
        vmid=free_vmid(config, member, observed),
        mac=member.mac,
        address=IPv4Interface((member.settings.ip, config.network.cidr.prefixlen)),
        bridge=link.sdn.id_for(config.name) if link.sdn else link.bridge or link.vnet or "",
        vlan=link.vlan,
        storage=member.storage,
        cidata_storage=member.cidata_storage,
        image_talos=str(talos),
        image_extensions=image.extensions,
        image_storage=spec.image_storage_for(member),
        image_host=host,
        image_kernel_args=image.kernel_args,
        image_factory=config.talos.factory,
        image_is_iso=config.talos.boots_from_iso,
        image_file=image.file,
        platform=config.talos.platform,
        secure_boot=config.talos.secure_boot,
        encryption=member.settings.encryption,
    )
