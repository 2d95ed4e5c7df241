"""`backup`: etcd and the stack, in one file."""

import re
from pathlib import Path

from cluster.operations.actions.backup import back_up, healthy_etcd
from cluster.operations.actions.snapshots import FOLDER, KEPT
from cluster.operations.live import LiveCluster
from cluster.operations.procedure import Action, Procedure
from cluster.spec.problems import Problem, Refused

# A path has already lost the second slash of `s3://`. The other form is that of scp.
_REMOTE = re.compile(r"[A-Za-z][\w+.-]*:(/|$)|[^/@]+@[^/:]+:")


def check_folder(folder: Path | None) -> None:
    """Refuse a URL, which would become a local folder that passes for a copy elsewhere."""
    if folder and _REMOTE.match(str(folder)):
        # The value is not quoted back, since a URL may carry a password.
        remedy = "Name a local folder, and copy the file from there with the tool for that place."
        raise Refused(Problem("is a URL, and `backup` cannot upload.", remedy, key="--to"))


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
