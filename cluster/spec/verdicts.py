"""What `pulumi up` does when a key is edited on a built cluster. `plan` is what makes it so."""

from dataclasses import dataclass
from enum import StrEnum


class Effect(StrEnum):
    APPLIES = "Applies"
    RESTART = "Waits for a restart"
    UPGRADE = "Waits for an upgrade"
    NEW_NODES = "Only new nodes"
    REFUSED = "Refused"


@dataclass(frozen=True)
class Verdict:
    effect: Effect
    exception: str = ""

    def __str__(self) -> str:
        return "; ".join(filter(None, (self.effect, self.exception)))


APPLIES, RESTART, UPGRADE, NEW_NODES, REFUSED = Effect

_SDN = "proxmox.network.cluster.sdn."
_EXTERNAL = "proxmox.network.external."
_STORAGE = "proxmox.network.storage."
_CLASS = "addons.proxmox-csi.storage_classes.<name>."
_BGP = "bgp.asn bgp.peers bgp.peers.<name>.address bgp.peers.<name>.asn"
_NEW_BUNDLE = "the host needs a new bundle"
_ZONE_KEEPS_IT = "if you remove the key, the zone keeps its value"
_CHART_STEPS = "skipping a minor of Cilium or Longhorn, or an older Longhorn, is refused"
_NO_REMOVAL = "removing a node is refused"

# Each row: a prefix, the keys under it, what an edit does, and where it does something else.
_CONFIG = (
    ("", "name cni", REFUSED, ""),
    ("", "air_gapped", APPLIES, ""),
    ("", "workers", APPLIES, _NO_REMOVAL),
    ("proxmox.", "region storage cidata_storage", REFUSED, ""),
    ("proxmox.", "url tls_verify reserved_memory", APPLIES, ""),
    ("proxmox.", "iso_storage placement_strategy nodes parallel_creates", NEW_NODES, ""),
    ("proxmox.network.", "cluster.bridge cluster.vnet cluster.vlan", REFUSED, ""),
    ("proxmox.network.", "cluster.sdn external storage", REFUSED, "as a whole"),
    ("proxmox.network.", "cluster.kubeapi_vip", APPLIES, ""),
    (_SDN, "name zone controller vrf_tag tag", REFUSED, ""),
    (_SDN, "asn", REFUSED, "unless the controller has it"),
    (_SDN, "exit_nodes primary_exit_node", APPLIES, ""),
    (_SDN, "nodes", APPLIES, _ZONE_KEEPS_IT),
    (_SDN, "mtu", RESTART, _ZONE_KEEPS_IT),
    (_EXTERNAL, "bridge vlan", REFUSED, ""),
    (_EXTERNAL, "cidr gateway anchor_cidr kubeapi_vip", APPLIES, ""),
    (_EXTERNAL, "ingress_pool", APPLIES, "adding or removing it is refused"),
    (_STORAGE, "bridge vlan cidr", REFUSED, ""),
    (_STORAGE, "mtu", RESTART, ""),
    ("network.", "cidr pod_cidr service_cidr dhcp", REFUSED, ""),
    ("network.", "ipv6", REFUSED, "as a whole"),
    ("network.", "ipv6.cidr ipv6.pod_cidr ipv6.service_cidr", REFUSED, ""),
    ("network.", "dns search_domains cert_names endpoint ipv6.gateway", APPLIES, ""),
    ("network.", "gateway", RESTART, "on `metal` it applies"),
    ("network.", "mtu", RESTART, ""),
    ("talos.", "platform secure_boot", REFUSED, ""),
    ("talos.", "patches", APPLIES, "some wait for a restart"),
    ("talos.", "ntp discovery", APPLIES, ""),
    ("talos.", "trusted_roots", RESTART, ""),
    ("talos.", "mirrors mirrors.<name>.url", APPLIES, "a host's login waits for a restart"),
    ("talos.mirrors.<name>.", "override_path", APPLIES, ""),
    ("talos.mirrors.<name>.", "login", RESTART, ""),
    ("talos.", "factory", UPGRADE, ""),
    ("talos.", "boot", NEW_NODES, ""),
    ("<pool>.", "count nodes", APPLIES, _NO_REMOVAL),
    ("<pool>.", "host", REFUSED, "unless the VM is there"),
    ("<pool>.", "storage encryption data_disks.<name>.storage", REFUSED, ""),
    ("<pool>.", "cores memory rng scsi_controller vm pci", RESTART, ""),
    ("<pool>.pci[].", "mapping pcie rombar mdev", RESTART, ""),
    ("<pool>.", "memory_floor", APPLIES, "on or off waits for a restart"),
    ("<pool>.", "disk data_disks.<name>.size", APPLIES, "shrinking is refused"),
    ("<pool>.", "data_disks", APPLIES, "removing one is refused"),
    ("<pool>.", "cpu_units start_order labels taints", APPLIES, ""),
    ("<pool>.", "patches", APPLIES, "some wait for a restart"),
    ("<pool>.", "image", UPGRADE, ""),
    ("controlplane.", "schedulable", APPLIES, ""),
    ("<node>.", "vmid mac", REFUSED, ""),
    ("<node>.", "ip", RESTART, ""),
    ("addons.", "inline longhorn.data_path releases.<name>.namespace", REFUSED, ""),
    ("addons.", "mirror manifests releases proxmox-csi.storage_classes", APPLIES, ""),
    ("addons.<add-on>.", "enabled", APPLIES, "off is refused while it has volumes"),
    ("addons.<add-on>.", "values source", APPLIES, ""),
    ("addons.cilium.", f"pool bgp {_BGP}", APPLIES, ""),
    ("addons.calico.", f"pool mesh nat {_BGP}", APPLIES, ""),
    ("addons.calico.", "bgp", REFUSED, "as a whole"),
    (_CLASS, "storage fstype reclaim_policy volume_binding_mode cache ssd", REFUSED, ""),
    (_CLASS, "default", APPLIES, ""),
    ("addons.", "longhorn.replicas longhorn.default_class metallb.pool", APPLIES, ""),
    ("addons.releases.<name>.", "enabled values source chart version", APPLIES, ""),
    ("addons.releases.<name>.", "privileged", APPLIES, "when off, the namespace keeps its label"),
    ("addons.haproxy.", "enabled default_class config", APPLIES, ""),
    ("addons.haproxy.", "address ingress_class namespaces arguments version", APPLIES, _NEW_BUNDLE),
    ("addons.haproxy.", f"bgp {_BGP}", APPLIES, _NEW_BUNDLE),
    ("timeouts.", "boot bootstrap ready health settle bridge drain upgrade", APPLIES, ""),
)

_VERSIONS = (
    ("", "talos", UPGRADE, "an older minor is refused"),
    ("", "kubernetes images", UPGRADE, ""),
    ("images.<name>.", "extensions kernel_args installer", UPGRADE, ""),
    ("images.<name>.", "file", NEW_NODES, ""),
    ("", "charts", APPLIES, _CHART_STEPS),
)


def _by_key(rows: tuple[tuple[str, str, Effect, str], ...]) -> dict[str, Verdict]:
    return {
        prefix + key: Verdict(effect, exception)
        for prefix, keys, effect, exception in rows
        for key in keys.split()
    }


CONFIG_VERDICTS, VERSIONS_VERDICTS = _by_key(_CONFIG), _by_key(_VERSIONS)
