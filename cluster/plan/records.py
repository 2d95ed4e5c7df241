"""What the stack remembers about the cluster and each node.

These are stored in users' state. A later release may add a field with a default; any other
change needs a new `FORMAT` and a migration.
"""

import hashlib
from ipaddress import IPv4Address, IPv4Interface, IPv4Network

from pydantic import BaseModel, ConfigDict

from cluster.plan.images import BootImage, Schematic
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

    @property
    def known_addresses(self) -> tuple[str, ...]:
        """Everywhere that it may answer, starting with where it was last seen."""
        return tuple(map(str, dict.fromkeys((*(self.former_addresses or ()), self.address.ip))))

    def image(self, cluster: str) -> BootImage:
        """What the boot disk was first filled from."""
        return BootImage(
            cluster,
            Schematic(self.image_extensions),
            Version.parse(self.image_talos),
            self.image_storage,
            self.image_host,
        )


def name_hash(cluster: str) -> int:
    return int.from_bytes(hashlib.sha256(cluster.encode()).digest()[:8])
