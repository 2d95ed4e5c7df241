"""A restored etcd holds the add-ons of its time, and the state must not claim newer ones."""

from cluster.clients.stack import Export, resources_in
from cluster.operations.actions import pulumi
from cluster.operations.actions.store_state import edit_state
from cluster.operations.backup_file import Backup
from cluster.operations.live import LiveCluster
from cluster.state.edit import is_ours
from cluster.state.read import DEFINITIONS_TYPE, Resource


def outdate_addons(cluster: LiveCluster, backup: Backup) -> None:
    """Have the next `up` apply again those that have changed since the backup."""
    then = _stamps(resources_in(backup.state())) if backup.manifest else {}
    changed = {urn for urn, stamp in _stamps(cluster.resources).items() if then.get(urn) != stamp}
    if not changed:
        return
    # The refresh forgets those that etcd lacks.
    arguments = ["refresh", *pulumi.UNASKED, *(f"--target={u}" for u in sorted(changed))]
    if pulumi.run_pulumi(cluster.stack, cluster.spec, arguments):
        # Its stored kubeconfig may have expired, which only the `up` can mend.
        cluster.say("Going on without that refresh.")

    def mark(export: Export) -> Export:
        for resource in resources_in(export):
            if resource["urn"] in changed:
                # Pulumi updates a resource that has this, even if it sees no difference.
                resource["initErrors"] = ["etcd was restored to a time before its last change"]
        return export

    edit_state(cluster.stack, cluster.record, "restore", mark)


def _stamps(resources: list[Resource]) -> dict[str, str]:
    return {
        each["urn"]: each.get("modified", "")
        for each in resources
        if each["type"].startswith(("kubernetes:", DEFINITIONS_TYPE)) and is_ours(each)
    }
