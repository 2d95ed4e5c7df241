"""A handle on the built cluster. It goes by the state, so an edit that `up` refuses is no bar."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TypeVar

from cluster.clients import factory
from cluster.clients.kubernetes import Kubernetes
from cluster.clients.machine import Machine
from cluster.clients.private import private_file
from cluster.clients.proxmox import Proxmox
from cluster.clients.stack import PulumiStack
from cluster.clients.talosctl import TalosctlError
from cluster.clients.waiting import Clock, wait_for
from cluster.observe.proxmox import connect, list_site
from cluster.operations.lock import ClusterLock
from cluster.plan.images import Schematic
from cluster.plan.model import api_url
from cluster.plan.observed import Guest, Observed
from cluster.plan.records import ClusterRecord, NodeRecord
from cluster.render.machine_config import MachineConfig
from cluster.spec.config import Timeouts
from cluster.spec.load import Spec
from cluster.spec.members import Member, Role
from cluster.spec.problems import Refused
from cluster.spec.tokens import Token
from cluster.state.read import NO_CLUSTER, Resource, State, read_state

T = TypeVar("T")
U = TypeVar("U")

_AT_ONCE = 64
# A roll through sixty nodes can take more than a day.
_CERTIFICATE_LIFETIME = timedelta(days=7)


class Interrupted(Exception):
    """We were asked to stop. Not a Failed, which a wait would try again."""


@dataclass(frozen=True)
class Node:
    record: NodeRecord
    member: Member | None
    """None for a node that was taken out of the config."""

    @property
    def name(self) -> str:
        return self.record.name

    @property
    def is_control_plane(self) -> bool:
        return self.record.role is Role.CONTROL_PLANE

    @property
    def addresses(self) -> tuple[str, ...]:
        """Everywhere that it may answer, starting with where it was last seen."""
        return self.record.known_addresses


@dataclass
class LiveCluster:
    spec: Spec
    stack: PulumiStack
    resources: list[Resource]
    state: State
    record: ClusterRecord
    connect_proxmox: Callable[[], Proxmox]
    dial_talos: Callable[[str], Machine]
    dial_kubernetes: Callable[..., Kubernetes]
    """Takes one or more URLs."""
    register_schematic: Callable[[Schematic], None]
    clock: Clock = field(default_factory=Clock)
    say: Callable[[str], None] = lambda line: print(f"{line}\n", end="", flush=True)
    stop: threading.Event = field(default_factory=threading.Event)
    """Once set, every wait ends with Interrupted."""
    _last_answers: dict[str, str] = field(default_factory=dict, init=False)

    @functools.cached_property
    def nodes(self) -> dict[str, Node]:
        """Those that have or had a VM: control planes, then workers, each by name."""
        members = {member.name: member for member in self.spec.members}
        records = (node.record for node in Observed(self.state.stack).built.values())
        ordered = sorted(records, key=lambda record: (record.role, record.name))
        return {record.name: Node(record, members.get(record.name)) for record in ordered}

    @property
    def control_planes(self) -> list[Node]:
        return [node for node in self.nodes.values() if node.is_control_plane]

    @property
    def timeouts(self) -> Timeouts:
        return self.spec.config.timeouts

    @functools.cached_property
    def proxmox(self) -> Proxmox:
        return self.connect_proxmox()

    @functools.cached_property
    def kubernetes(self) -> Kubernetes:
        """Falls over between the control planes. The VIP would go down with one of them."""
        addresses = (address for node in self.control_planes for address in node.addresses)
        return self.dial_kubernetes(*map(api_url, addresses))

    @functools.cached_property
    def lock(self) -> ClusterLock:
        return ClusterLock(lambda: self.kubernetes if self.state.stack.api_answered else None)

    def talos(self, node: Node) -> Machine:
        """The node, where it answers now. Raises TalosctlError if it has two silent addresses."""
        if len(node.addresses) == 1:
            return self.dial_talos(node.addresses[0])
        last = self._last_answers.get(node.name)
        for address in sorted(node.addresses, key=lambda address: address != last):
            machine = self.dial_talos(address)
            # Either address may belong to another node by now.
            if _hostname(machine) == node.name:
                self._last_answers[node.name] = address
                return machine
        raise TalosctlError(f"no answer at {' or '.join(node.addresses)}")

    def vms(self) -> dict[str, Guest]:
        """The nodes' VMs as they are now, wherever they are. Only those with our id tag."""
        observed = Observed(self.state.stack, list_site(self.proxmox))
        return {name: vm for name in self.nodes if (vm := observed.own_vm(name))}

    def wait(
        self, awaited: str, check: Callable[[], object], seconds: float, sustained: float = 0
    ) -> None:
        """`wait_for`, except that it heeds `stop`. It checks at least once."""
        wait_for(awaited, check, seconds, sustained, Clock(self.clock.now, self.pause))

    def pause(self, seconds: float) -> None:
        self.check_stop()
        self.clock.sleep(seconds)

    def check_stop(self) -> None:
        if self.stop.is_set():
            raise Interrupted


@contextlib.contextmanager
def live_cluster(spec: Spec, token: Token, stack: PulumiStack) -> Iterator[LiveCluster]:
    """Reads the state, and dials nothing yet."""
    resources = stack.resources()
    state = read_state(resources)
    record, authorities = state.stack.record, state.authorities
    # An interrupted `restore` may have left no built node.
    has_cluster = state.stack.api_answered or Observed(state.stack).built
    if record is None or authorities is None or not has_cluster:
        raise Refused(NO_CLUSTER)
    kubeconfig = authorities.kubeconfig(record.issuer, _CERTIFICATE_LIFETIME)
    with private_file(authorities.talosconfig(lifetime=_CERTIFICATE_LIFETIME)) as talosconfig:
        yield LiveCluster(
            spec,
            stack,
            resources,
            state,
            record,
            connect_proxmox=lambda: connect(spec, token),
            dial_talos=lambda address: Machine(address, talosconfig),
            dial_kubernetes=lambda first=None, *others: Kubernetes(kubeconfig, first, others),
            register_schematic=lambda schematic: factory.register_schematic(
                spec.config.talos.factory, schematic, spec.trusted_roots
            ),
        )


def at_once(
    ask: Callable[[T], U], subjects: Iterable[T], stop: threading.Event | None = None
) -> list[U]:
    """So that dead nodes cost one deadline, and not one each. Ctrl-C sets `stop`."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        try:
            return list(pool.map(ask, subjects))
        except KeyboardInterrupt:
            if stop:
                stop.set()
            raise


def _hostname(machine: Machine) -> str | None:
    try:
        return MachineConfig(machine.machine_config()).hostname
    except TalosctlError:
        return None
