"""etcd from a backup, on control planes that are wiped or built anew."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster.clients.kubernetes import KubernetesError
from cluster.observe.etcd import Etcd
from cluster.operations.actions import etcd_recovery, pulumi, up_rehearsal
from cluster.operations.actions.delete_node import NodeToDelete, inspect_nodes, shut_down
from cluster.operations.actions.delete_vm import Fate, delete_vm
from cluster.operations.actions.longhorn_records import adopt_restored
from cluster.operations.actions.repairing import (
    Image,
    Outline,
    claim_state,
    image_clean_up,
    missing_images,
    resumable,
    stranded_images,
)
from cluster.operations.actions.store_state import edit_state
from cluster.operations.actions.volume_loss import warn_of_wiped_replicas
from cluster.operations.backup_file import Backup
from cluster.operations.journal import Journal
from cluster.operations.live import LiveCluster
from cluster.operations.lock import Lock
from cluster.operations.recipes.restore.addons import outdate_addons
from cluster.operations.recipes.restore.checks import signs_of_life
from cluster.plan.observed import Site
from cluster.spec.problems import refuse_errors
from cluster.spec.tokens import Token
from cluster.state.names import NodePart
from cluster.state.stack_state import StackState


class RestoreJournal(Journal):
    """A restored etcd looks like one that never failed, and a rerun must not wipe it."""

    file_name = "restore.json"

    snapshot: str = ""
    rebuilt: list[str] = []  # noqa: RUF012
    all_wiped: bool = False
    file: Path | None = None
    replacing: list[str] = []  # noqa: RUF012
    """The name and addresses of the lone control plane for which `replace` wrote `file`."""

    @classmethod
    def of(cls, cluster: LiveCluster, snapshot: str) -> "RestoreJournal":
        """`snapshot` is its digest. `just up` may have finished an earlier run long ago."""
        earlier = cls.read(cluster.record)
        is_open = not earlier.all_wiped or cluster.state.unfinished(cluster.nodes)
        return earlier if earlier.snapshot == snapshot and is_open else cls(snapshot=snapshot)


@dataclass(frozen=True)
class Recovery:
    cluster: LiveCluster
    tokens: Mapping[str, Token]
    wiped: Sequence[NodeToDelete] = ()
    deleted: Sequence[NodeToDelete] = ()
    images: frozenset[Image] = frozenset()
    workers: Sequence[NodeToDelete] = ()
    """Those that stay and answer. Their Nodes go back in time, so `up` must see to them again."""
    only_finishes: bool = False

    def carry_out(self, backup: Backup, journal: RestoreJournal, command: str) -> None:
        cluster = self.cluster
        claim_state(cluster.stack)
        with resumable(command):
            if not self.only_finishes:
                self._recover(backup, journal)
            etcd_recovery.await_members(cluster)
            etcd_recovery.renew_nodes(cluster, journal.rebuilt)
            outdate_addons(cluster, backup)
            pulumi.run_up(cluster, self.tokens)
            adopt_restored(cluster, [*journal.rebuilt, *(n.name for n in cluster.control_planes)])
        journal.discard(cluster.record)

    def _recover(self, backup: Backup, journal: RestoreJournal) -> None:
        cluster, survivors = self.cluster, [each.node for each in self.wiped]
        etcd_recovery.rescue_etcd(cluster, survivors)
        journal.rebuilt = sorted({*journal.rebuilt, *(each.node.name for each in self.deleted)})
        journal.all_wiped = False
        journal.write(cluster.record)
        for each in self.deleted:
            if each.vm.fate is Fate.DELETED:
                cluster.say(f"{each.node.name}: deleting VM {each.vm.node.vmid}")
            shut_down(cluster, each)
            delete_vm(cluster.proxmox, cluster.record, each.vm)
        edited = edit_state(
            cluster.stack, cluster.record, "restore", lambda s: self.edit(s, backup)
        )
        if edited:
            cluster.say(f"The state as it was: {edited}")
        cluster.reload()
        # Before any VM is built, which would otherwise join the old etcd.
        etcd_recovery.wipe(cluster, survivors)
        installed = {name for name, node in cluster.state.stack.nodes.items() if node.installed}
        if any(member.name not in installed for member in cluster.spec.members):
            pulumi.run_up(cluster, self.tokens, machines_only=True)
        etcd_recovery.await_empty(cluster)
        journal.all_wiped = True
        journal.write(cluster.record)
        etcd_recovery.start_from(cluster, backup.snapshot)

    def edit(self, state: StackState, backup: Backup | None = None) -> StackState:
        """The Bootstrap stays, so that no `up` sends the new control planes an ordinary one."""
        state = state.without_node(*(d.node.name for d in self.deleted if not d.node.member))
        planes = [each for each in (*self.wiped, *self.deleted) if each.node.is_control_plane]
        # With no node left to ask, the Settings say which versions the snapshot needs.
        lost = [each.vm for each in planes if each in self.deleted]
        state = up_rehearsal.unbuilt(state, lost, keep_settings=True)
        state = up_rehearsal.unbuilt(state, [d.vm for d in self.deleted if d not in planes])
        if backup and (manifest := backup.manifest) and not self.wiped:
            names = [each.node.name for each in planes]
            state = state.with_versions(names, manifest.talos, manifest.kubernetes)
        awaited = [each.node.name for each in (*planes, *self.workers)]
        state = state.without_parts(awaited, (NodePart.READY, NodePart.JOINS_ETCD))
        return state.without_images(self.images)


def plan_recovery(
    cluster: LiveCluster,
    tokens: Mapping[str, Token],
    site: Site,
    outline: Outline,
    *,
    etcd: Etcd,
    force: bool,
    journal: RestoreJournal,
    replacing: str | None = None,
) -> Recovery:
    """A control plane that answers is wiped, unless it is `replacing`. The others are rebuilt,
    and so are the workers whose VMs are gone, since `up` would refuse to run without them."""
    nodes = inspect_nodes(cluster, site, list(cluster.nodes.values()))
    wiped, deleted = list[NodeToDelete](), list[NodeToDelete]()
    for each in nodes:
        if not each.node.is_control_plane:
            deleted += [each] if each.vm.fate in (Fate.GONE, Fate.SPARED) else []
        elif each.alive and each.node.member and each.node.name != replacing:
            wiped.append(each)
        else:
            deleted.append(each)
    doubts = [] if force else signs_of_life(cluster, nodes, journal.rebuilt)
    refuse_errors([*doubts, *(problem for each in deleted for problem in each.obstacles)])
    if etcd.has_quorum:
        _check_lock(cluster)

    stack, names = cluster.state.stack, [each.node.name for each in deleted]
    stranded = stranded_images(site, stack, names)
    images = frozenset(stranded | missing_images(cluster.proxmox, site, stack))
    workers = [each for each in nodes if each.alive and not each.node.is_control_plane]
    recovery = Recovery(cluster, tokens, wiped, deleted, images, workers)
    state = recovery.edit(cluster.state)
    plan = up_rehearsal.rehearse_up(cluster, tokens, state, [each.vm for each in deleted])
    for each in wiped:
        outline.add(f"Wipe {each.node.name}:", ["erase its etcd and all else in /var, and reboot"])
    for each in deleted:
        name, stays = each.node.name, each.node.member is not None
        last = up_rehearsal.building_step(plan, name) if stays else "forget it, as the config has"
        outline.add(f"{'Rebuild' if stays else 'Remove'} {name}:", [*each.vm.steps(), last])
    outline.lines.append("Then etcd starts from the snapshot, and `just up` runs.")
    if not replacing:
        warn_of_wiped_replicas(cluster, [each.node.name for each in (*wiped, *deleted)], outline)
    outline.warnings += up_rehearsal.other_work(plan, [*names, *journal.rebuilt])
    outline.leftovers += [*filter(None, (each.vm.clean_up() for each in deleted))]
    outline.leftovers += image_clean_up(stranded)
    return recovery


def _check_lock(cluster: LiveCluster) -> None:
    """A broken API may be the very reason for the restore."""
    with contextlib.suppress(KubernetesError):
        Lock(cluster.kubernetes, "restore").check_free()
