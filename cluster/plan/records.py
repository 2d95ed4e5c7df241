"""What the stack remembers about the cluster and each node.

These are stored in users' state. A later release may add a field with a default; any other
change needs a new `FORMAT` and a migration.
"""

import hashlib
from ipaddress import IPv4Address, IPv4Interface, IPv4Network, IPv6Network

from pydantic import BaseModel, ConfigDict

from cluster.plan.images import BootImage, Flavor, Schematic
from cluster.spec.members import Role
from cluster.spec.versions import Version

FORMAT = 1


class _Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def stored(self) -> dict[str, object]:
        return self.model_dump(mode="json", exclude_none=True)


class OverlayRecord(_Record):
    name: str
    controller: str
    asn: int
    vrf_tag: int
    tag: int
    usual_mtu: int
    """What the hosts' links left for it at the first run. It counts while the zone has no MTU."""


class ExternalRecord(_Record):
    bridge: str
    vlan: int | None = None
    kube_proxy: bool


class DataDiskRecord(_Record):
    slot: str
    storage: str


class ClusterRecord(_Record):
    format: int = FORMAT
    id: str
    """Random, so that a lost state cannot pass for an interrupted first run."""
    name: str
    contract: str
    issuer: str
    region: str
    pod_cidr: IPv4Network
    service_cidr: IPv4Network
    csi_owner: int
    """The VMID, held by no VM, that owns this cluster's CSI volumes."""
    cni: str = "cilium"
    inline_addons: bool = False
    dhcp: bool = False
    ipv6_cidr: IPv6Network | None = None
    ipv6_pod_cidr: IPv6Network | None = None
    ipv6_service_cidr: IPv6Network | None = None
    storage_bridge: str | None = None
    storage_vlan: int | None = None
    storage_cidr: IPv4Network | None = None
    overlay: OverlayRecord | None = None
    external: ExternalRecord | None = None

    @property
    def keeps_kube_proxy(self) -> bool:
        """The external NIC's connection marks need netfilter's NAT, which eBPF would bypass."""
        return bool(self.external and self.external.kube_proxy)

    @property
    def name_tag(self) -> str:
        return f"cluster-{self.name}"

    @property
    def id_tag(self) -> str:
        return f"id-{self.id}"

    @property
    def tags(self) -> list[str]:
        """In the order that Proxmox keeps them."""
        return sorted(["talos", self.name_tag, self.id_tag])


class NodeRecord(_Record):
    """Written before the VM is made, so that an interrupted run chooses the same again."""

    name: str
    role: Role
    host: str
    vmid: int
    mac: str
    address: IPv4Interface
    """The configured one. After an edit, the node takes it at its next boot."""
    former_addresses: tuple[IPv4Address, ...] | None = None
    """Where else it may answer until then, starting with where it was last seen."""
    bridge: str
    vlan: int | None = None
    storage: str
    cidata_storage: str
    image_talos: str
    image_extensions: tuple[str, ...] = ()
    image_storage: str
    image_host: str
    image_kernel_args: tuple[str, ...] = ()
    image_factory: str = Flavor.factory
    image_is_iso: bool = False
    image_file: str | None = None
    platform: str = Flavor.platform
    secure_boot: bool = False
    encryption: str | None = None
    data_disks: dict[str, DataDiskRecord] | None = None

    def stored(self) -> dict[str, object]:
        """Less the fields at their defaults, so that a release's new ones show no diff."""
        facts = self.model_dump(mode="json", exclude_defaults=True)
        return facts | {"image_extensions": list(self.image_extensions)}

    @property
    def flavor(self) -> Flavor:
        return Flavor(self.image_factory, self.platform, self.secure_boot, self.image_is_iso)

    @property
    def known_addresses(self) -> tuple[str, ...]:
        """Everywhere that it may answer, starting with where it was last seen."""
        return tuple(map(str, dict.fromkeys((*(self.former_addresses or ()), self.address.ip))))

    def image(self, cluster: str) -> BootImage:
        """What the boot disk was first filled from."""
        return BootImage(
            cluster,
            Schematic(self.image_extensions, self.image_kernel_args),
            Version.parse(self.image_talos),
            self.image_storage,
            self.image_host,
            self.flavor,
            self.image_file,
        )


def name_hash(cluster: str) -> int:
    return int.from_bytes(hashlib.sha256(cluster.encode()).digest()[:8])
