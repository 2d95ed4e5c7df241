"""What was seen of the stack, of Proxmox and of the nodes. The defaults are a blank site."""

from dataclasses import dataclass, field
from enum import Enum, auto

from cluster.plan.records import ClusterRecord, NodeRecord
from cluster.spec.versions import Version


@dataclass(frozen=True)
class Software:
    talos: Version
    schematic_id: str
    kubernetes: frozenset[Version]
    """The versions of the node's components, which differ during an upgrade."""


@dataclass(frozen=True)
class StackNode:
    record: NodeRecord
    vm_host: str | None = None
    """Where the state has the VM; None while it has no VM."""
    disk_gib: int | None = None
    installed: bool = False
    applied: Software | None = None
    """The versions in the config that the node last got from us."""


class Bootstrap(Enum):
    NOT_TRIED = auto()
    UNCERTAIN = auto()
    """A run stopped at the point where it may have sent the request."""
    RECORDED = auto()
    UNRECORDED = auto()
    """The cluster has worked, but the request's outcome never reached the state."""


@dataclass(frozen=True)
class Stack:
    record: ClusterRecord | None = None
    nodes: dict[str, StackNode] = field(default_factory=dict)
    images: frozenset[tuple[str, str]] = frozenset()
    """Host and volume of each download."""
    bootstrap: Bootstrap = Bootstrap.NOT_TRIED
    founder: str | None = None
    """The control plane that etcd was, or was about to be, started on."""
    api_answered: bool = False


@dataclass(frozen=True)
class Storage:
    content: frozenset[str]
    shared: bool = False


@dataclass(frozen=True)
class Host:
    online: bool
    free_mib: int = 0
    storages: dict[str, Storage] = field(default_factory=dict)
    bridges: frozenset[str] | None = None
    """Bridges and VNets; None when not asked."""


@dataclass(frozen=True)
class Guest:
    name: str
    host: str
    status: str
    tags: frozenset[str] = frozenset()


@dataclass(frozen=True)
class Site:
    hosts: dict[str, Host]
    guests: dict[int, Guest] = field(default_factory=dict)
    hidden_vmids: frozenset[int] = frozenset()
    """Ids that we want, held by guests that the token cannot see."""


@dataclass(frozen=True)
class LiveNode:
    software: Software
    runs_etcd: bool = False


@dataclass(frozen=True)
class Observed:
    stack: Stack = field(default_factory=Stack)
    site: Site | None = None
    """None for an offline plan."""
    nodes: dict[str, LiveNode] = field(default_factory=dict)
    """Those that answered with the cluster's certificates."""

    def own_vm(self, name: str) -> Guest | None:
        known, record = self.stack.nodes.get(name), self.stack.record
        guest = self.site.guests.get(known.record.vmid) if self.site and known else None
        return guest if guest and record and record.id_tag in guest.tags else None

    @property
    def built(self) -> dict[str, StackNode]:
        """The nodes that have or had a VM. What they were built with is binding."""
        return {
            name: node
            for name, node in self.stack.nodes.items()
            if node.vm_host or node.installed or self.own_vm(name)
        }
