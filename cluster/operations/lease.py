"""Our hold on the Lease, the part of the lock that is kept in Kubernetes."""

import os
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from cluster.clients.kubernetes import CONFLICT, Kubernetes, KubernetesError
from cluster.observe import locks
from cluster.observe.locks import Holder

_ATTEMPTS = 3


class LeaseTaken(Exception):
    def __init__(self, holder: Holder) -> None:
        self.holder = holder


@dataclass
class LeaseHold:
    identity: str
    since: datetime
    was_taken: bool = False
    etcd_goes_back: bool = False
    """This run restores etcd, and with it the Lease of the snapshot's time."""

    def keep(self, api: Kubernetes, now: datetime) -> None:
        """Take the Lease or renew it. Raise LeaseTaken if it is not ours to have."""
        for attempts_left in reversed(range(_ATTEMPTS)):
            try:
                self._keep(api, now)
            except KubernetesError as error:
                # Whoever came between shows in the next reading. It may be a retry of our own.
                if error.status != CONFLICT or not attempts_left:
                    raise
            else:
                self.was_taken = True
                return

    def release(self, api: Kubernetes) -> None:
        lease = api.find(locks.LEASE)
        if self._is_ours(lease):
            _update(api, lease, {"holderIdentity": None})

    def _keep(self, api: Kubernetes, now: datetime) -> None:
        lease, time = api.find(locks.LEASE), now.strftime("%Y-%m-%dT%H:%M:%S.%fZ")
        if self._is_ours(lease):
            _update(api, lease, {"renewTime": time})
            return
        holder = locks.lease_holder(lease, now)
        if not self._is_restored(lease) and (holder or self.was_taken):
            # Without a holder, it was deleted, or another run has come and gone.
            raise LeaseTaken(holder or Holder("nobody"))
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": locks.LIFETIME.seconds,
            "acquireTime": time,
            "renewTime": time,
        }
        annotations = {locks.PROCESS_ANNOTATION: f"{locks.this_machine()} {os.getpid()}"}
        if lease:
            _update(api, lease, spec, annotations=annotations)
        else:
            metadata = {"name": locks.LEASE_NAME, "annotations": annotations}
            api.post(locks.LEASES, {"metadata": metadata, "spec": spec})

    def _is_ours(self, lease: Any) -> bool:
        return bool(lease) and lease["spec"].get("holderIdentity") == self.identity

    def _is_restored(self, lease: Any) -> bool:
        renewed = lease["spec"].get("renewTime") if lease else None
        return self.etcd_goes_back and not (
            renewed and datetime.fromisoformat(renewed) > self.since
        )


def _update(api: Kubernetes, lease: Any, spec: dict[str, Any], **metadata: object) -> None:
    # With the version that we read, the write fails if anyone came between.
    metadata["resourceVersion"] = lease["metadata"]["resourceVersion"]
    api.patch(locks.LEASE, {"metadata": metadata, "spec": spec})
