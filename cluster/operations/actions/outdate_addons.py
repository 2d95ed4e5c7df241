"""A restored etcd holds the add-ons of its time, and the state must not claim newer ones."""

from cluster.operations.actions import pulumi
from cluster.operations.actions.store_state import edit_state
from cluster.operations.backup_file import Backup
from cluster.operations.live import LiveCluster
from cluster.state.stack_state import StackState


def outdate_addons(cluster: LiveCluster, backup: Backup) -> None:
    """Have the next `up` apply again the add-ons that have changed since the backup."""
    then = StackState(backup.state()).addon_stamps if backup.manifest else {}
    changed = {urn for urn, stamp in cluster.state.addon_stamps.items() if then.get(urn) != stamp}
    if not changed:
        return
    # The refresh forgets those that etcd lacks.
    arguments = ["refresh", *pulumi.UNASKED, *(f"--target={u}" for u in sorted(changed))]
    if pulumi.run_pulumi(cluster.stack, cluster.spec, arguments):
        # Its stored kubeconfig may have expired, which only the `up` can mend.
        cluster.say("Going on without that refresh.")
    reason = "etcd was restored to a time before its last change"
    edit_state(cluster.stack, cluster.record, "restore", lambda s: s.with_outdated(changed, reason))
