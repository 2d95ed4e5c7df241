"""Deleting a node's VM through the API. The plugin would delete whatever holds its id."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

from cluster.clients.proxmox import Proxmox, ProxmoxError, Unreachable
from cluster.clients.waiting import NotYet, wait_for
from cluster.plan.observed import Guest, Site
from cluster.plan.records import ClusterRecord, NodeRecord
from cluster.spec.problems import Failed, Problem

_TASK_SECONDS = 600
_DRIVE = re.compile(r"(ide|sata|scsi|virtio|efidisk|tpmstate|unused)\d+")
_OWNER = re.compile(r":(?:.*/)?(?:vm|base)-(\d+)-[^/]*$")


class Fate(Enum):
    DELETED = auto()
    GONE = auto()
    """Someone deleted it already."""
    SPARED = auto()
    """Its id belongs to someone else's VM now."""
    LEFT = auto()
    """Its host is offline."""


@dataclass(frozen=True)
class DoomedVm:
    node: NodeRecord
    fate: Fate
    host: str
    disks: tuple[str, ...] = ()
    """Its own, which go with it."""
    attached: tuple[str, ...] = ()
    """Volumes of other owners, such as CSI's."""
    running: bool = False
    obstacles: tuple[Problem, ...] = field(default=(), repr=False)

    def steps(self) -> Iterator[str]:
        vm = f"VM {self.node.vmid} on {self.host}"
        if self.fate is Fate.DELETED:
            yield from (f"detach and keep {volume}" for volume in self.attached)
            yield f"delete {vm}, with all data on: {', '.join(self.disks) or 'no disk'}"
        elif self.fate is Fate.LEFT:
            yield f"leave {vm} behind, since that host is offline"
        elif self.fate is Fate.SPARED:
            yield f"leave {vm} alone, since it is not ours"
        else:
            yield f"VM {self.node.vmid} is gone already"

    def clean_up(self) -> Problem | None:
        if self.fate is not Fate.LEFT:
            return None
        vmid, host = self.node.vmid, self.host
        return Problem(
            f"VM {vmid} stays on {host}. If that host returns, the VM starts and claims "
            f"{self.node.address.ip}, and any shared volumes that it had.",
            f"Before {host} returns, run on another host: "
            f"rm /etc/pve/nodes/{host}/qemu-server/{vmid}.conf\n"
            f"and later `pvesm free` what `pvesm list {self.node.storage} --vmid {vmid}` shows.\n"
            f"Or, once it is back, run on it: qm stop {vmid} && qm destroy {vmid} --purge",
            key=self.node.name,
            warning=True,
        )


def inspect_vm(proxmox: Proxmox, site: Site, cluster: ClusterRecord, node: NodeRecord) -> DoomedVm:
    """What deleting it would come to. Changes nothing."""
    vmid, guest = node.vmid, site.guests.get(node.vmid)

    def doomed(fate: Fate, *obstacles: tuple[str, str], **more: Any) -> DoomedVm:
        problems = tuple(
            Problem(f"VM {vmid} {what}", way, key=node.name) for what, way in obstacles
        )
        return DoomedVm(node, fate, guest.host if guest else node.host, obstacles=problems, **more)

    if guest is None:
        unseen = ("is hidden from the token.", "Grant it VM.Audit there; see `just token`.")
        return doomed(Fate.GONE, *([unseen] if vmid in site.hidden_vmids else []))
    is_ours = cluster.id_tag in guest.tags
    if not site.is_online(guest.host):
        if is_ours and not site.quorate:
            doubt = "may still run: the host that answers may be the one that is cut off."
            way = f"Give Proxmox its quorum back. If {guest.host} is lost, run: pvecm expected 1"
            return doomed(Fate.LEFT, (doubt, way))
        if is_ours and vmid in site.ha.managed:
            way = f"Wait until it has, or run: ha-manager remove vm:{vmid}"
            return doomed(Fate.LEFT, ("is under HA, which will start it on another host.", way))
        return doomed(Fate.LEFT if is_ours else Fate.SPARED)
    try:
        config = proxmox.get("nodes", guest.host, "qemu", vmid, "config")
    except (ProxmoxError, Unreachable) as error:
        way = f"Try again once Proxmox shows {guest.host} as working, or as offline."
        unread = (f"cannot be read: {str(error).rstrip('.')}.", way)
        return doomed(Fate.SPARED, *([unread] if is_ours else []))
    if not is_ours:
        return doomed(Fate.SPARED, *_doubts(guest, config, cluster, node))
    own, attached = _volumes(config, vmid)
    return doomed(
        Fate.DELETED,
        *_obstacles(site, config, vmid, own),
        disks=tuple(own),
        attached=tuple(attached.values()),
        running=guest.status == "running",
    )


def _doubts(
    guest: Guest, config: dict[str, Any], cluster: ClusterRecord, node: NodeRecord
) -> Iterator[tuple[str, str]]:
    is_claimed = any(tag.startswith("id-") for tag in guest.tags)
    if not is_claimed and node.mac.upper() in config.get("net0", "").upper():
        yield (
            f"has this node's MAC but not the tag `{cluster.id_tag}`, so it may be someone else's.",
            "Restore its tags if it is ours. If not, give it another MAC.",
        )


def _obstacles(
    site: Site, config: dict[str, Any], vmid: int, own: list[str]
) -> Iterator[tuple[str, str]]:
    if not site.quorate:
        yield "cannot be deleted while Proxmox has no quorum.", "Start more of its hosts."
    if lock := config.get("lock"):
        yield f"is locked ({lock}).", f"Wait for that task. If it has died, run: qm unlock {vmid}"
    if int(config.get("protection", 0)):
        yield "is protected in Proxmox.", f"If it may go, run: qm set {vmid} --protection 0"
    for volume in own:
        if "-pvc-" in volume:
            yield f"owns the CSI volume {volume}, which would go with it.", "Move that data first."


def _volumes(config: dict[str, Any], vmid: int) -> tuple[list[str], dict[str, str]]:
    """Its own, and the others by slot. An ISO or a host's device is neither."""
    own, attached = [], {}
    for slot in sorted(filter(_DRIVE.fullmatch, config)):
        volume = config[slot].split(",")[0].removeprefix("file=")
        if (owner := _OWNER.search(volume)) and int(owner[1]) == vmid:
            own.append(volume)
        elif owner and not slot.startswith("unused"):
            attached[slot] = volume
    return own, attached


def stop_vm(proxmox: Proxmox, cluster: ClusterRecord, vm: DoomedVm) -> None:
    """Cut its power, if it is to be deleted."""
    if vm.fate is not Fate.DELETED:
        return
    path, awaited = _path(vm), f"the VM of {vm.node.name} to stop"

    def is_running() -> bool:
        return bool(proxmox.get(*path, "status", "current")["status"] == "running")

    def has_stopped() -> None:
        if is_running():
            raise NotYet("it has not; if HA manages it, see `ha-manager status`")

    _own_config(proxmox, cluster, vm)
    if is_running():
        proxmox.finish(proxmox.post(*path, "status", "stop"), awaited, _TASK_SECONDS)
        wait_for(awaited, has_stopped, _TASK_SECONDS)


def delete_vm(proxmox: Proxmox, cluster: ClusterRecord, vm: DoomedVm) -> None:
    """Does nothing for any other fate than DELETED."""
    if vm.fate is not Fate.DELETED:
        return
    stop_vm(proxmox, cluster, vm)
    if attached := _volumes(_own_config(proxmox, cluster, vm), vm.node.vmid)[1]:
        proxmox.put(*_path(vm), "config", delete=",".join(attached))
    # Without `destroy-unreferenced-disks`, only the disks that the plan has listed go.
    upid = proxmox.delete(*_path(vm), purge=1)
    proxmox.finish(upid, f"the VM of {vm.node.name} to be deleted", _TASK_SECONDS)


def _own_config(proxmox: Proxmox, cluster: ClusterRecord, vm: DoomedVm) -> dict[str, Any]:
    """The plan may be old: a question or a drain lies between."""
    config = dict(proxmox.get(*_path(vm), "config"))
    if cluster.id_tag not in re.split(r"[;, ]", config.get("tags", "")):
        raise Failed(f"VM {vm.node.vmid} no longer has this cluster's id tag, so it stays.")
    return config


def _path(vm: DoomedVm) -> tuple[str | int, ...]:
    return "nodes", vm.host, "qemu", vm.node.vmid
