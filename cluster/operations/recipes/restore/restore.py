"""`restore`: deciding what is lost, the state or etcd or both, and bringing that back."""

import contextlib
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, replace

from cluster.observe.etcd import Etcd
from cluster.observe.proxmox import connect, explain, list_site
from cluster.operations.actions.repairing import Outline
from cluster.operations.backup_file import Backup, digest
from cluster.operations.live import LiveCluster, live_cluster
from cluster.operations.recipes.restore.checks import is_serving, mismatches
from cluster.operations.recipes.restore.control_planes import (
    Recovery,
    RestoreJournal,
    plan_recovery,
)
from cluster.operations.recipes.restore.state import Destination, changes_since
from cluster.preflight import prepare
from cluster.spec.problems import Failed, Problem, Refused, refuse_errors
from cluster.spec.tokens import PROXMOX_TOKEN


@dataclass(frozen=True)
class Restoration:
    outline: Outline
    cluster: LiveCluster
    backup: Backup
    destination: Destination
    recovery: Recovery | None
    """None when only the state comes back."""
    journal: RestoreJournal
    command: str

    def carry_out(self) -> None:
        cluster = self.cluster
        if copy := self.destination.bring_back(cluster.record):
            cluster.say(f"The state as it was: {copy}")
        if self.recovery is None:
            cluster.say("The state is back. Run `just up`, and `just credentials`.")
            return
        self.recovery.carry_out(self.backup, self.journal, self.command)
        cluster.say(
            "The cluster is back. Pods that watch the API may still hold what they saw before: "
            "restart them, or their nodes with `just restart NODE`."
        )


@contextlib.contextmanager
def planned_restoration(
    backup: Backup, destination: Destination, force: bool, state_only: bool
) -> Iterator[Restoration]:
    spec, tokens = prepare.load(*prepare.files(destination.settings), destination.settings)
    token, outline = tokens[PROXMOX_TOKEN], Outline([_description(backup)])
    if destination.state:
        try:
            listed = list_site(connect(spec, token))
        except Failed as failure:
            raise explain(spec, failure) from None
        changes = changes_since(spec, destination.revealed.stack, listed)
        revealed, state = map(changes.applied, (destination.revealed, destination.state))
        destination = replace(destination, revealed=revealed, state=state)
        steps = [
            *([] if destination.exists else ["create the stack"]),
            *(f"set {key}" for key in sorted(destination.lacking)),
            "import the backup's state",
            *changes.steps(),
        ]
        outline.add(f"Restore the stack {destination.stack.name}:", steps)
    with live_cluster(spec, token, destination.stack, destination.revealed) as cluster:
        seen = cluster.survey()
        refuse_errors(mismatches(cluster, seen, backup))
        recovery, etcd = None, cluster.etcd()
        journal = RestoreJournal.of(cluster, digest(backup.snapshot))
        if state_only:
            outline.lines.append("No node is touched.")
        elif journal.all_wiped and etcd.has_quorum:
            outline.lines.append("An earlier run has started etcd from it; this one only finishes.")
            recovery = Recovery(cluster, tokens, only_finishes=True)
        elif force or not is_serving(cluster, etcd):
            recovery = plan_recovery(
                cluster, tokens, seen, outline, etcd=etcd, force=force, journal=journal
            )
            outline.warnings.append("all that Kubernetes has stored since the backup is lost.")
        elif destination.state:
            outline.lines.append("The cluster still has quorum, so no node is touched.")
        else:
            raise Refused(_still_serving(etcd))
        command = shlex.join(["restore", str(backup.file), *(["--force"] if force else [])])
        yield Restoration(outline, cluster, backup, destination, recovery, journal, command)


def _description(backup: Backup) -> str:
    if (manifest := backup.manifest) is None:
        return f"{backup.file} is a sound etcd snapshot."
    return (
        f"{backup.file} is a sound backup of {manifest.cluster} from "
        f"{manifest.created:%Y-%m-%d %H:%M} UTC, with Talos {manifest.talos} "
        f"and Kubernetes {manifest.kubernetes}."
    )


def _still_serving(etcd: Etcd) -> Problem:
    return Problem(
        f"the cluster still has quorum ({etcd if etcd.has_quorum else 'Kubernetes answers'}).",
        "Rebuild a lost node with `just replace NODE`. "
        "To throw away all that happened since the backup, pass --force.",
    )
