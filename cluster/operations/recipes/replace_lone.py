"""`replace` for the only control plane. It has no etcd to rejoin, so it goes by way of a backup."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from cluster.clients.kubernetes import KubernetesError
from cluster.observe.etcd import Etcd
from cluster.operations.actions.etcd_exit import NO_QUORUM
from cluster.operations.actions.repairing import Outline
from cluster.operations.actions.volume_loss import (
    DROP_FLAG,
    VolumeLoss,
    foresee_loss,
    longhorn_among,
)
from cluster.operations.backup_file import digest, read_backup
from cluster.operations.live import LiveCluster, Node
from cluster.operations.recipes.backup import back_up
from cluster.operations.recipes.restore.control_planes import (
    Recovery,
    RestoreJournal,
    plan_recovery,
)
from cluster.operations.selection import node_called
from cluster.spec.problems import Problem, Refused
from cluster.spec.tokens import Token


@dataclass(frozen=True)
class LoneReplacement:
    outline: Outline
    node: Node
    recovery: Recovery
    etcd: Etcd

    def carry_out(self) -> None:
        cluster, node = self.recovery.cluster, self.node
        file = back_up(cluster, self.etcd, folder=None, keep=None)
        cluster.say(f"Wrote {file}")
        with read_backup(file) as backup:
            called = [node.name, *node.addresses]
            journal = RestoreJournal(snapshot=digest(backup.snapshot), file=file, replacing=called)
            self.recovery.carry_out(backup, journal, f"replace {node.name}")
        cluster.say(f"Rebuilt {node.name}.")


def lone_control_plane(cluster: LiveCluster, words: Sequence[str]) -> Node | None:
    """The node that they name, if it is that."""
    planes = cluster.control_planes
    names_it = all([node_called(cluster, word)] == planes for word in words)
    return planes[0] if names_it and cluster.state.stack.api_answered else None


def interrupted_lone_replacement(cluster: LiveCluster, words: Sequence[str]) -> Path | None:
    """Its backup. While the old etcd still runs, that is out of date, and all starts anew."""
    journal = RestoreJournal.of(cluster, RestoreJournal.read(cluster.record).snapshot)
    if not set(words) <= set(journal.replacing):
        return None
    return journal.file if journal.all_wiped or not cluster.etcd().has_quorum else None


def plan_lone_replacement(
    cluster: LiveCluster, tokens: Mapping[str, Token], node: Node, drops_last_replicas: bool = False
) -> LoneReplacement:
    seen, etcd = cluster.survey(), cluster.etcd()
    if not etcd.has_quorum:
        raise Refused(Problem(f"{node.name} holds the only etcd, and {etcd}.", NO_QUORUM))
    outline = Outline([f"{node.name} is the only control plane, so this begins with a backup."])
    recovery = plan_recovery(
        cluster,
        tokens,
        seen,
        outline,
        etcd=etcd,
        force=True,
        journal=RestoreJournal(),
        replacing=node.name,
    )
    _foresee_loss(cluster, node, drops_last_replicas, outline).add_to(outline)
    outline.warnings.append(f"the Kubernetes API is away until {node.name} is back.")
    return LoneReplacement(outline, node, recovery, etcd)


def _foresee_loss(cluster: LiveCluster, node: Node, drops: bool, outline: Outline) -> VolumeLoss:
    """A broken API server may be the reason for the replacement."""
    try:
        loss = foresee_loss(cluster, [node.name], together=True)
    except KubernetesError as error:
        unknown = f"Kubernetes does not say which volumes {node.name} holds: {error}."
        if not drops and longhorn_among(cluster, [node.name]):
            remedy = f"Longhorn runs there. To lose the replicas that it has, pass {DROP_FLAG}."
            raise Refused(Problem(unknown, remedy)) from None
        outline.warnings.append(unknown)
        return VolumeLoss()
    if not drops:
        loss.refuse_last_replicas()
    return loss
