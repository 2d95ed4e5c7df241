"""The site that a config presupposes."""

from collections import defaultdict

from cluster.sandbox.layout import BridgeLayout, HostLayout, SiteLayout, StorageLayout
from cluster.spec.load import Spec

_USUAL_HOSTS = ("pve1", "pve2", "pve3")
_HEADROOM_MIB = 128 * 1024
_VXLAN_OVERHEAD = 50


def layout_for(spec: Spec) -> SiteLayout:
    link = spec.config.proxmox.network.cluster
    return SiteLayout(
        hosts=_hosts(spec),
        storages=_storages(spec),
        bridges=_bridges(spec),
        vnets=(link.vnet,) if link.vnet else (),
    )


def _bridges(spec: Spec) -> tuple[BridgeLayout, ...]:
    link, external = spec.config.proxmox.network.cluster, spec.config.proxmox.network.external
    overlay_mtu = (link.sdn and link.sdn.mtu) or 0
    underlay = BridgeLayout("vmbr0", mtu=max(BridgeLayout.mtu, overlay_mtu + _VXLAN_OVERHEAD))
    others = {link.bridge, external.bridge if external else None} - {underlay.name}
    return (underlay, *map(BridgeLayout, sorted(filter(None, others))))


def _hosts(spec: Spec) -> tuple[HostLayout, ...]:
    pinned = [member.settings.host for member in spec.members]
    names = {*spec.config.proxmox.nodes, *filter(None, pinned)}
    sdn = spec.config.proxmox.network.cluster.sdn
    if sdn:
        names.update(filter(None, (*sdn.nodes, *sdn.exit_nodes, sdn.primary_exit_node)))
    if not (spec.config.proxmox.nodes or (sdn and sdn.nodes)) and not (pinned and all(pinned)):
        unused = [name for name in _USUAL_HOSTS if name not in names]
        names.update(unused[: max(0, len(_USUAL_HOSTS) - len(names))])
    memory_mib = _HEADROOM_MIB + sum(m.settings.memory_mib for m in spec.members) // len(names)
    cores = max([HostLayout.cores, *(member.settings.cores for member in spec.members)])
    return tuple(HostLayout(name, cores, memory_mib) for name in sorted(names))


def _storages(spec: Spec) -> tuple[StorageLayout, ...]:
    proxmox = spec.config.proxmox
    classes = spec.config.addons.csi.storage_classes.values()
    disks = {proxmox.storage, proxmox.cidata_storage or proxmox.storage}
    disks |= {member.storage for member in spec.members} | {each.storage for each in classes}
    content = defaultdict[str, set[str]](set)
    for name in disks:
        content[name] |= {"images", "rootdir"}
    content[proxmox.iso_storage] |= {"import", "iso", "vztmpl"}
    return tuple(_storage(name, frozenset(held)) for name, held in sorted(content.items()))


def _storage(name: str, content: frozenset[str]) -> StorageLayout:
    # A config does not say what kind a storage is, so its name has to.
    shared = any(hint in name.lower() for hint in ("ceph", "rbd", "nfs", "shared"))
    if "import" in content or "nfs" in name.lower():
        return StorageLayout(name, "nfs" if shared else "dir", content, shared)
    return StorageLayout(name, "rbd" if shared else "lvmthin", content, shared)
