"""Whether a restore is called for. It deletes VMs, so seeming lost is not enough."""

import base64
import mmap
from collections.abc import Collection, Iterator, Sequence

from cluster.clients.kubernetes import KubernetesError
from cluster.observe.etcd import Etcd, quorum_of
from cluster.operations.actions.delete_node import NodeToDelete
from cluster.operations.actions.rescue import etcd_state
from cluster.operations.backup_file import Backup
from cluster.operations.live import LiveCluster
from cluster.plan.observed import Site
from cluster.spec.problems import Problem

# Proxmox's counters are read from QEMU on each request, and etcd writes several times a second.
_WRITE_WINDOW_SECONDS = 2


def is_serving(cluster: LiveCluster, etcd: Etcd) -> bool:
    """Kubernetes has the last word: etcd may raise an alarm, or Talos's port be blocked."""
    if etcd.has_quorum:
        return True
    try:
        cluster.kubernetes.get("/api/v1/namespaces/kube-system")
    except KubernetesError:
        return False
    return True


def mismatches(cluster: LiveCluster, site: Site, backup: Backup) -> Iterator[Problem]:
    record, file = cluster.record, str(backup.file)
    if cluster.spec.config.name != record.name:
        message = f"is {cluster.spec.config.name}, and the cluster to restore is {record.name}."
        remedy = "Use that cluster's config; the backup holds a copy."
        yield cluster.spec.config_source.problem(("name",), message, remedy)
    tagged = [guest for guest in site.guests.values() if record.name_tag in guest.tags]
    if others := sorted(guest.name for guest in tagged if record.id_tag not in guest.tags):
        message = f"is not of the cluster {record.name} that Proxmox has ({', '.join(others)})."
        yield Problem(message, "Use one of that cluster's backups.", file=file)
    if backup.manifest is None and not _holds_our_ca(cluster, backup):
        message = "is a snapshot of another cluster: it lacks this one's CA certificate."
        yield Problem(message, "Use one of this cluster's.", file=file)


def _holds_our_ca(cluster: LiveCluster, backup: Backup) -> bool:
    """Kubernetes keeps it in ConfigMaps. Its last full line is part of the signature."""
    assert cluster.state.authorities
    signature = base64.b64decode(cluster.state.authorities.kubernetes.certificate).splitlines()[-3]
    with (
        backup.snapshot.open("rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content,
    ):
        return content.find(signature) >= 0


def signs_of_life(
    cluster: LiveCluster, nodes: Sequence[NodeToDelete], ours_to_stop: Collection[str]
) -> Iterator[Problem]:
    """For a cluster without quorum: reasons to think that it could get it back."""
    planes = [each for each in nodes if each.node.is_control_plane]
    stopped = [
        each.node.name
        for each in planes
        if each.vm.disks and not each.vm.running and each.node.name not in ours_to_stop
    ]
    members = [p for p in planes if p.alive and etcd_state(cluster, p.node) != "Preparing"]
    if stopped and len(stopped) + len(members) >= quorum_of(len(planes)):
        yield Problem(
            f"{', '.join(stopped)} may only be switched off, and would bring quorum back.",
            "Start them in Proxmox. If their data is lost, pass --force.",
        )
    running = [each for each in planes if each.vm.running]
    if running and not any(each.alive for each in nodes):
        has_workers = any(each.vm.running for each in nodes if each not in planes)
        if has_workers or _are_writing(cluster, running):
            yield Problem(
                "VMs run, but no node at all answers, so the fault may be this machine's route.",
                "Check that it reaches port 50000 of the nodes. If they are lost, pass --force.",
            )


def _are_writing(cluster: LiveCluster, nodes: Sequence[NodeToDelete]) -> bool:
    def written() -> list[int]:
        paths = (("nodes", each.vm.host, "qemu", each.vm.node.vmid) for each in nodes)
        return [cluster.proxmox.get(*p, "status", "current").get("diskwrite", 0) for p in paths]

    before = written()
    cluster.pause(_WRITE_WINDOW_SECONDS)
    return written() != before
