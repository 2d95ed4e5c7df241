"""One disruptive recipe at a time: a Lease that names its holder, and expires."""

import contextlib
import getpass
import os
import socket
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import psutil

from cluster.clients.kubernetes import CONFLICT, Kubernetes, KubernetesError
from cluster.clients.stack import PulumiStack
from cluster.spec.load import Spec
from cluster.spec.problems import Failed, Problem, Refused
from cluster.spec.tokens import Token

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
NAME = "talos-proxmox"
LEASE_SECONDS = 300

_LEASE = f"{LEASES}/{NAME}"
_RENEW_SECONDS = 30
_PROCESS = "talos-proxmox/process"


class LockLost(Exception):
    """Someone else holds it now. Not a Failed, which a wait would try again."""


def _now() -> datetime:
    return datetime.now(UTC)


@dataclass
class Lock:
    api: Kubernetes
    recipe: str
    now: Callable[[], datetime] = _now

    @property
    def identity(self) -> str:
        return f"{_user()}@{socket.gethostname()} (just {self.recipe}, pid {os.getpid()})"

    def check_free(self) -> None:
        """Raise Refused if it is held. Changes nothing."""
        self._refuse_if_held(self.api.find(_LEASE))

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Renews it in the background. Call `renew` before each step that must not race."""
        self._take()
        done = threading.Event()
        renewer = threading.Thread(target=self._keep, args=(done,), daemon=True)
        renewer.start()
        try:
            yield
        finally:
            done.set()
            renewer.join()
            # If the API is away, the lease runs out by itself.
            with contextlib.suppress(Failed, LockLost):
                self._update(self._ours(), {"holderIdentity": None})

    def renew(self) -> None:
        self._update(self._ours(), {"renewTime": self._time()})

    def _keep(self, done: threading.Event) -> None:
        while not done.wait(_RENEW_SECONDS):
            with contextlib.suppress(Failed, LockLost):
                self.renew()

    def _take(self) -> None:
        lease = self.api.find(_LEASE)
        self._refuse_if_held(lease)
        spec = {
            "holderIdentity": self.identity,
            "leaseDurationSeconds": LEASE_SECONDS,
            "acquireTime": self._time(),
            "renewTime": self._time(),
        }
        annotations = {_PROCESS: f"{_machine()} {os.getpid()}"}
        try:
            if lease:
                self._update(lease, spec, annotations=annotations)
            else:
                metadata = {"name": NAME, "annotations": annotations}
                self.api.post(LEASES, {"metadata": metadata, "spec": spec})
        except KubernetesError as error:
            if error.status != CONFLICT:
                raise
            problem = Problem("someone took the cluster's lock just now.", "Wait for their run.")
            raise Refused(problem) from None

    def _ours(self) -> Any:
        lease = self.api.find(_LEASE)
        holder = lease["spec"].get("holderIdentity") if lease else None
        if holder != self.identity:
            raise LockLost(f"The cluster's lock has passed to {holder or 'nobody'}.")
        return lease

    def _update(self, lease: Any, spec: dict[str, Any], **metadata: object) -> None:
        # With the version that we read, the write fails if anyone came between.
        metadata["resourceVersion"] = lease["metadata"]["resourceVersion"]
        self.api.patch(_LEASE, {"metadata": metadata, "spec": spec})

    def _refuse_if_held(self, lease: Any) -> None:
        if holder := lock_holder(lease, self.now()):
            remedy = (
                f"Wait for that run. If it has died, the lock expires within {LEASE_SECONDS} s; "
                f"or run: kubectl delete lease -n kube-system {NAME}"
            )
            raise Refused(Problem(f"{holder} holds the cluster's lock.", remedy))

    def _time(self) -> str:
        return self.now().strftime("%Y-%m-%dT%H:%M:%S.%fZ")


@dataclass
class ClusterLock:
    """The one lock of `up`, `destroy` and every recipe."""

    kubernetes: Callable[[], Kubernetes | None]
    """Returns None while the cluster has no Kubernetes."""
    _lease: Lock | None = None

    def check_free(self) -> None:
        """Raise Refused if another run holds the lock. This changes nothing."""
        if self._lease is None and (api := self._answering()):
            Lock(api, "").check_free()

    @contextlib.contextmanager
    def held(self, recipe: str) -> Iterator[None]:
        """Take the lock or raise Refused. A run that holds it already just goes on."""
        if self._lease or not (api := self._answering()):
            yield
            return
        lease = Lock(api, recipe)
        with lease.held():
            self._lease = lease
            try:
                yield
            finally:
                self._lease = None

    def renew(self) -> None:
        """Raise LockLost if the lock has passed on. Call this before each harmful step."""
        if self._lease:
            self._lease.api = self.kubernetes() or self._lease.api
            self._lease.renew()

    def _answering(self) -> Kubernetes | None:
        """Return None for a Kubernetes that is down, since a dead cluster must be repairable."""
        with contextlib.suppress(KubernetesError):
            if api := self.kubernetes():
                api.find(_LEASE)
                return api
        return None


def lock_of(spec: Spec, token: Token, stack: PulumiStack) -> ClusterLock:
    """Return the lock for a run that has no `LiveCluster`. The cluster need not be built."""
    return ClusterLock(lambda: None)


def current_holder(api: Kubernetes) -> str | None:
    return lock_holder(api.find(_LEASE), _now())


def lock_holder(lease: Any, now: datetime) -> str | None:
    """None if it is free, has expired, or belongs to a process of this machine that is gone."""
    spec = lease["spec"] if lease else {}
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return None
    lifetime = timedelta(seconds=spec.get("leaseDurationSeconds", LEASE_SECONDS))
    if datetime.fromisoformat(spec["renewTime"]) + lifetime < now:
        return None
    machine, _, pid = lease["metadata"].get("annotations", {}).get(_PROCESS, "").rpartition(" ")
    if machine == _machine() and pid.isdecimal() and not _is_alive(int(pid)):
        return None
    return str(spec["holderIdentity"])


def _machine() -> str:
    """Within which a pid has meaning. Containers may share a host name, but not a first process."""
    try:
        started = psutil.Process(1).create_time()
    except psutil.Error:
        started = psutil.boot_time()
    return f"{socket.gethostname()}/{started:.0f}"


def _is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
