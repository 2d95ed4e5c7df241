"""etcd snapshots. They hold every Secret of the cluster."""

import hashlib
from datetime import UTC, datetime
from pathlib import Path

from cluster.clients.talosctl import TalosctlError
from cluster.observe.etcd import Etcd
from cluster.operations.live import LiveCluster
from cluster.plan.records import ClusterRecord
from cluster.spec.problems import Failed

# The dot keeps it out of the sandbox's copy of the project.
FOLDER = Path(".backups")
KEPT = 10

_ENDS_ETCD = ("restore", "destroy")
_DIGEST_BYTES, _SECTOR_BYTES, _CHUNK_BYTES = 32, 512, 1 << 20


def backup_folder(record: ClusterRecord) -> Path:
    """This cluster's own, readable by the user alone."""
    folder = FOLDER / f"{record.name}-{record.id}"
    for each in (FOLDER, folder):
        each.mkdir(mode=0o700, exist_ok=True)
    return folder


def timestamp() -> str:
    """For file names that sort by age."""
    return datetime.now(UTC).strftime("%Y%m%dT%H%M%SZ")


def prune(folder: Path, pattern: str, keep: int = KEPT) -> None:
    """Keep the last files by name."""
    for file in sorted(folder.glob(pattern), reverse=True)[keep:]:
        file.unlink(missing_ok=True)


def snapshot_before(cluster: LiveCluster, etcd: Etcd, recipe: str) -> Path:
    """Save etcd. Old snapshots are pruned, except the last one of an etcd that a recipe ended."""
    folder = backup_folder(cluster.record)
    label = f"wiped-by-{recipe}" if recipe in _ENDS_ETCD else f"before-{recipe}"
    file = folder / f"etcd-{timestamp()}-{label}.snapshot"
    take_snapshot(cluster, etcd, file)
    prune(folder, "etcd-*-before-*.snapshot")
    cluster.say(f"Saved and verified an etcd snapshot: {file}")
    return file


def take_snapshot(cluster: LiveCluster, etcd: Etcd, file: Path) -> None:
    """From a healthy member. `file` appears only once it is sound, with mode 0600."""
    draft = file.with_name(f".{file.name}")
    causes = []
    for name in sorted(etcd.healthy):
        try:
            cluster.talos(cluster.nodes[name]).save_snapshot(draft)
            if damage := snapshot_damage(draft):
                raise TalosctlError(f"its snapshot {damage}")
            draft.chmod(0o600)
            draft.replace(file)
            return
        except TalosctlError as error:
            causes.append(f"{name}: {error}")
        finally:
            for leftover in (draft, draft.with_name(f"{draft.name}.part")):
                leftover.unlink(missing_ok=True)
    raise Failed(f"Could not take an etcd snapshot: {'; '.join(causes) or etcd}.")


def snapshot_damage(file: Path) -> str | None:
    """What is wrong with it, to follow "the snapshot". Talos checks only after the wipe."""
    if not file.is_file():
        return "is missing"
    left = file.stat().st_size - _DIGEST_BYTES
    if left <= 0 or left % _SECTOR_BYTES:
        return "is cut short, or is no etcd snapshot"
    digest = hashlib.sha256()
    with file.open("rb") as stream:
        while chunk := stream.read(min(left, _CHUNK_BYTES)):
            digest.update(chunk)
            left -= len(chunk)
        return None if stream.read() == digest.digest() else "does not match its checksum"
