"""Who holds the cluster's lock, which is kept in two places.

A marker is an empty stack beside the cluster's own. Every run that shares the state sees it, also
while there is no Kubernetes. The Lease is for runs that use another copy of the state, and for
releases that know no marker.
"""

import getpass
import hashlib
import os
import re
import socket
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import psutil

from cluster.clients.backend import ListedStack
from cluster.clients.kubernetes import Kubernetes, KubernetesError
from cluster.clients.stack import short_name
from cluster.plan.model import api_url
from cluster.spec.members import Role
from cluster.spec.problems import Problem
from cluster.state.stack_state import StackState

LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
LEASE_NAME = "talos-proxmox"
LEASE = f"{LEASES}/{LEASE_NAME}"
PROCESS_ANNOTATION = "talos-proxmox/process"
LIFETIME = timedelta(minutes=5)
"""How long the lock outlasts its last renewal."""

MARKER_VARIABLE = "TALOS_PROXMOX_LOCK"
"""This variable names the marker of the recipe that started this process."""

_DELETE_LEASE = f"kubectl delete lease -n kube-system {LEASE_NAME}"
_MARKER = re.compile(
    r"(?P<stack>.+)\.lock\.(?P<recipe>[\w-]*)\.(?P<user>[\w-]*)\.(?P<host>[\w-]*)"
    r"\.(?P<pid>\d{1,7})\.(?P<machine>[0-9a-f]{6})(?P<since>[0-9a-f]{8})"
)
# A stack's name has at most 100 characters, and a marker's must fit.
_STACK_LENGTH, _RECIPE_LENGTH, _USER_LENGTH, _HOST_LENGTH = 22, 17, 12, 17


@dataclass(frozen=True)
class Holder:
    identity: str
    marker: str | None = None
    """The name of the holder's marker, or None if only the Lease names the holder."""

    @property
    def remedy(self) -> str:
        commands = [f"pulumi stack rm --yes {self.marker}"] if self.marker else []
        wait = f"Wait for that run. If it has died, the lock expires within {LIFETIME.seconds} s"
        return "\n".join([f"{wait}; or run:", *commands, _DELETE_LEASE])

    @property
    def problem(self) -> Problem:
        return Problem(f"{self.identity} holds the cluster's lock.", self.remedy)


@dataclass(frozen=True)
class Marker:
    name: str
    holder: Holder
    is_live: bool


def identity(recipe: str) -> str:
    return _identity(_user(), socket.gethostname(), recipe, os.getpid())


def new_marker_name(stack: str, recipe: str, now: datetime) -> str:
    """Return a marker name that says who holds the lock, so that listing the stacks tells all."""
    words = (
        recipe.partition(" ")[0][:_RECIPE_LENGTH],
        _user()[:_USER_LENGTH],
        socket.gethostname().partition(".")[0][:_HOST_LENGTH],
    )
    who = ".".join(re.sub(r"[^\w-]", "_", word, flags=re.ASCII) for word in words)
    owner = stack.removesuffix(short_name(stack))
    run = f"{os.getpid()}.{_digest(this_machine())}{int(now.timestamp()):08x}"
    return f"{owner}{_abridged(stack)}.lock.{who}.{run}"


def markers(stacks: list[ListedStack], stack: str, now: datetime) -> Iterator[Marker]:
    """Yield the markers of this stack, those of dead runs too."""
    for listed in stacks:
        found = _MARKER.fullmatch(short_name(listed.name))
        if found and found["stack"] == _abridged(stack):
            pid = int(found["pid"])
            renewed = listed.updated or datetime.fromtimestamp(int(found["since"], 16), UTC)
            has_expired = renewed + LIFETIME < now and not listed.is_updating
            has_died = found["machine"] == _digest(this_machine()) and not is_alive(pid)
            who = _identity(found["user"], found["host"], found["recipe"], pid)
            yield Marker(
                short_name(listed.name), Holder(who, listed.name), not (has_expired or has_died)
            )


def lease_holder(lease: Any, now: datetime) -> Holder | None:
    """Return who holds the Lease.

    Nobody does if it is free, has expired, or names a dead process of this machine."""
    spec = lease["spec"] if lease else {}
    if not (spec.get("holderIdentity") and spec.get("renewTime")):
        return None
    lifetime = timedelta(seconds=spec.get("leaseDurationSeconds", LIFETIME.seconds))
    if datetime.fromisoformat(spec["renewTime"]) + lifetime < now:
        return None
    process = lease["metadata"].get("annotations", {}).get(PROCESS_ANNOTATION, "")
    machine, _, pid = process.rpartition(" ")
    if machine == this_machine() and pid.isdecimal() and not is_alive(int(pid)):
        return None
    return Holder(str(spec["holderIdentity"]))


def ask_lease_holder(api: Kubernetes | None, now: datetime) -> Holder | None:
    """Ask Kubernetes who holds the Lease.

    If Kubernetes is down, nobody does, or a dead cluster could not be repaired."""
    try:
        return lease_holder(api.find(LEASE), now) if api else None
    except KubernetesError:
        return None


def kubernetes_of(state: StackState) -> Kubernetes | None:
    """Return a client for the control planes, or None if the API has never answered."""
    stack = state.stack
    if not (stack.api_answered and stack.record and state.authorities):
        return None
    records = (node.record for node in stack.nodes.values())
    urls = [api_url(a) for r in records if r.role is Role.CONTROL_PLANE for a in r.known_addresses]
    kubeconfig = state.authorities.kubeconfig(stack.record.issuer, timedelta(days=7))
    return Kubernetes(kubeconfig, urls[0], urls[1:]) if urls else None


def this_machine() -> str:
    """Name the space in which a pid has meaning. Containers may share a host name."""
    try:
        started = psutil.Process(1).create_time()
    except psutil.Error:
        started = psutil.boot_time()
    return f"{socket.gethostname()}/{started:.0f}"


def is_alive(pid: int) -> bool:
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return not isinstance(error, psutil.NoSuchProcess)


def _identity(user: str, host: str, recipe: str, pid: int) -> str:
    return f"{user}@{host} (just {recipe}, pid {pid})"


def _abridged(stack: str) -> str:
    name = short_name(stack)
    return name if len(name) <= _STACK_LENGTH else f"{name[: _STACK_LENGTH - 6]}{_digest(name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:6]


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return str(os.getuid())
