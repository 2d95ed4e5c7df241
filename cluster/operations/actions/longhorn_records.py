"""Bringing Longhorn's records in line with a node that is gone, or whose disks are new.

None of this stops a repair: a broken Longhorn may be waiting for that very repair.
`talos-health` reports what is left over.
"""

import contextlib
from collections.abc import Callable, Collection, Iterator
from datetime import UTC, datetime
from typing import Any

from cluster.clients.kubernetes import Kubernetes, KubernetesError
from cluster.clients.waiting import NotYet
from cluster.operations.actions.longhorn import Longhorn, look_at_longhorn, path_of
from cluster.operations.actions.volume_loss import await_longhorn
from cluster.operations.live import LiveCluster
from cluster.spec.problems import Failed


def forget_node(cluster: LiveCluster, name: str) -> None:
    """Delete Longhorn's record and replicas of a node whose Node has been deleted.

    Longhorn tries this itself, but its own webhook refuses."""
    api = cluster.kubernetes

    def attempt() -> None:
        longhorn = look_at_longhorn(api)
        if (record := longhorn.records.get(name)) is None:
            return
        if not _drop_replicas(cluster, longhorn, longhorn.replicas_on([name])):
            return
        # The scheduler finds no disk to use on a node that is gone, so this can come last.
        api.patch(path_of("nodes", record), {"spec": {"allowScheduling": False}})
        api.delete(path_of("nodes", record))
        # A successor must not find the record, and then lose it.
        raise NotYet("its record is being deleted")

    with _not_fatal(cluster):
        seen = await_longhorn(cluster)
        # The webhook and the finalizers need a manager on some other node.
        if name in seen.records and any(map(seen.is_working, seen.records.keys() - {name})):
            _insist(cluster, f"Longhorn to forget {name}", attempt)


def adopt_rebuilt(cluster: LiveCluster, names: Collection[str]) -> None:
    """Have Longhorn take the new disks of replaced nodes whose record could not be deleted."""
    with _not_fatal(cluster):
        seen = await_longhorn(cluster)
        known = seen.records.keys() & seen.nodes.keys() & set(names)
        _adopt_disks(
            cluster, [n for n in known if _created(seen.records[n]) < _created(seen.nodes[n])]
        )


def adopt_restored(cluster: LiveCluster, emptied: Collection[str]) -> None:
    """Have Longhorn take the new disks after a restore, and forget the nodes that are gone.

    A restored etcd also knows nodes that were replaced or removed since the backup."""
    with _not_fatal(cluster):
        seen = await_longhorn(cluster)
        ours = seen.records.keys() & cluster.nodes.keys()
        _adopt_disks(cluster, [n for n in ours if n in emptied or seen.has_changed_disk(n)])
        for name in sorted(seen.records.keys() - ours - seen.nodes.keys()):
            forget_node(cluster, name)


def _adopt_disks(cluster: LiveCluster, names: Collection[str]) -> None:
    """Have Longhorn read these nodes' disks anew, and drop the replicas of their former disks.

    Longhorn records the UUID of whatever disk it finds, if it has none on record. So a disk that
    has survived keeps its replicas, and doing this twice does no harm."""
    if not names:
        return
    api, listed = cluster.kubernetes, ", ".join(sorted(names))

    def clear_uuids() -> None:
        longhorn = look_at_longhorn(api)
        for name in longhorn.records.keys() & set(names):
            blank = {disk: {"diskUUID": ""} for disk in longhorn.disks(name)}
            path = path_of("nodes", longhorn.records[name])
            api.patch(f"{path}/status", {"status": {"diskStatus": blank}})

    def drop_lost_replicas() -> None:
        longhorn = look_at_longhorn(api)
        for name in names:
            if not all(disk.get("diskUUID") for disk in longhorn.disks(name).values()):
                raise NotYet(f"its manager on {name} has not read every disk")
        lost = [each for each in longhorn.replicas_on(names) if longhorn.is_on_former_disk(each)]
        _drop_replicas(cluster, longhorn, lost)

    cluster.say(f"Having Longhorn read the disks of {listed} anew")
    _insist(cluster, f"Longhorn's records of {listed} to be reset", clear_uuids)
    _insist(cluster, f"Longhorn to take the disks of {listed}", drop_lost_replicas)


def _drop_replicas(cluster: LiveCluster, longhorn: Longhorn, lost: list[Any]) -> bool:
    """Delete the lost replicas, and return whether all could go.

    A volume's last replica stays, marked as failed. Without any replica, Longhorn would take the
    volume for a new one, and hand its pod an empty disk."""
    api, places = cluster.kubernetes, {each["spec"]["nodeID"] for each in lost}
    last = [each for each in lost if longhorn.is_last(each, places)]
    for replica in lost:
        _mark_failed(api, replica)
        if replica not in last:
            api.delete(path_of("replicas", replica))
    for volume in sorted({each["spec"]["volumeName"] for each in last}):
        cluster.say(
            f"Longhorn's volume {longhorn.label(volume)} has no working replica. Unless a node "
            "that is down has one, delete its claim, and restore it from a backup."
        )
    return not last


def _mark_failed(api: Kubernetes, replica: Any) -> None:
    """Mark the replica as failed, which Longhorn does not do while the volume is detached."""
    if not replica["spec"].get("failedAt"):
        now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
        api.patch(path_of("replicas", replica), {"spec": {"failedAt": now, "lastFailedAt": now}})


def _insist(cluster: LiveCluster, awaited: str, attempt: Callable[[], None]) -> None:
    """Retry until the attempt succeeds. A time-out quotes the reason that the webhook gave."""

    def quoting() -> None:
        try:
            attempt()
        except KubernetesError as error:
            raise NotYet(error.reason or str(error)) from None

    cluster.wait(awaited, quoting, cluster.timeouts.health)


@contextlib.contextmanager
def _not_fatal(cluster: LiveCluster) -> Iterator[None]:
    try:
        yield
    except Failed as failure:
        cluster.say(
            f"{failure}\nGoing on. `just talos-health` says what is left to do in Longhorn."
        )


def _created(manifest: Any) -> str:
    return str(manifest["metadata"]["creationTimestamp"])
