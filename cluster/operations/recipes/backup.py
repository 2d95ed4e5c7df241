"""`backup`: etcd and the stack, in one file."""

from pathlib import Path

from cluster.operations.actions.backup import back_up, healthy_etcd
from cluster.operations.actions.snapshots import FOLDER, KEPT
from cluster.operations.live import LiveCluster
from cluster.operations.procedure import Action, Procedure


def plan_backup(cluster: LiveCluster, folder: Path | None = None, keep: int = KEPT) -> Procedure:
    """Return a procedure that neither asks nor locks, since it only reads the cluster."""
    etcd = healthy_etcd(cluster)
    line = (
        f"Backing up etcd from {min(etcd.healthy)}, and the stack, "
        f"into {folder or FOLDER}. The last {keep} backups are kept."
    )
    saving = Action(lambda: print(f"Wrote {back_up(cluster, etcd, folder, keep)}"), [line])
    return Procedure(
        "backup",
        cluster,
        [saving],
        [f"{etcd}."] if etcd.troubles else [],
        question=None,
        locks=False,
        arguments=[
            *(["--to", str(folder)] if folder else []),
            *([f"--keep={keep}"] if keep != KEPT else []),
        ],
    )
