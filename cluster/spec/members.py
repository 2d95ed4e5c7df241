"""Pools, expanded into nodes that carry all of their settings."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from ipaddress import IPv4Address

from cluster.spec.config import Config, Node, Pool, Settings
from cluster.spec.freeform import merged
from cluster.spec.source import KeyPath

_CONTROL_PLANE_OFFSET = 10
_POOL_BLOCK = 50


class Role(StrEnum):
    CONTROL_PLANE = "controlplane"
    WORKER = "worker"


@dataclass(frozen=True)
class Member:
    name: str
    role: Role
    pool: str
    settings: Node
    """The node's own settings over its pool's."""
    mac: str
    storage: str
    cidata_storage: str
    own_keys: frozenset[str]
    path: KeyPath
    """The node's entry, or the `count` that made it."""
    pool_path: KeyPath

    @property
    def counted(self) -> bool:
        return self.path[len(self.pool_path)] == "count"

    def where(self, key: str) -> KeyPath:
        """The place that gives this node its value for `key`."""
        if key in self.own_keys:
            return (*self.path, key)
        if key == "storage" and self.settings.storage is None:
            return ("proxmox", "storage")
        return (*self.pool_path, key) if key in Settings.by_key() else self.path


def pools(config: Config) -> Iterator[tuple[KeyPath, Pool]]:
    yield ("controlplane",), config.controlplane
    for name, pool in config.workers.items():
        yield ("workers", name), pool


def expand(config: Config) -> tuple[Member, ...]:
    """Every node, in the order of the file."""
    members = []
    for position, (pool_path, pool) in enumerate(pools(config)):
        listed = pool.nodes or _counted(config, str(pool_path[-1]), pool, _block(position).start)
        for name, node in listed.items():
            settings = _inherit(pool, node)
            storage = settings.storage or config.proxmox.storage
            given = node.model_fields_set if pool.nodes else set()
            members.append(
                Member(
                    name=name,
                    role=Role.WORKER if position else Role.CONTROL_PLANE,
                    pool=str(pool_path[-1]),
                    settings=settings,
                    mac=node.mac or _derived_mac(config.name, name),
                    storage=storage,
                    cidata_storage=config.proxmox.cidata_storage or storage,
                    own_keys=frozenset(Node.model_fields[key].alias or key for key in given),
                    path=(*pool_path, "nodes", name) if pool.nodes else (*pool_path, "count"),
                    pool_path=pool_path,
                )
            )
    return tuple(members)


def reserved_offsets(config: Config) -> dict[str, range]:
    """By pool, where in `network.cidr` its counted nodes go."""
    return {str(path[-1]): _block(position) for position, (path, _) in enumerate(pools(config))}


def external_mac(cluster: str, node: str) -> str:
    return _derived_mac(cluster, node, nic=1)


def storage_mac(cluster: str, node: str) -> str:
    return _derived_mac(cluster, node, nic=2)


def offset_of(config: Config, member: Member) -> int:
    return int(member.settings.ip or 0) - int(config.network.cidr.network_address)


def _block(position: int) -> range:
    first = _CONTROL_PLANE_OFFSET + _POOL_BLOCK * position
    return range(first, first + _POOL_BLOCK)


def _counted(config: Config, pool_name: str, pool: Pool, offset: int) -> dict[str, Node]:
    first = int(config.network.cidr.network_address) + offset
    return {
        f"{config.name}-{pool_name}-{number:02}": Node.model_construct(
            ip=IPv4Address((first + number) % (1 << 32))
        )
        for number in range(1, (pool.count or 0) + 1)
    }


def _inherit(pool: Pool, node: Node) -> Node:
    inherited = Settings.model_fields.keys() - node.model_fields_set - {"patches"}
    from_pool = {name: getattr(pool, name) for name in inherited}
    combined = {"labels": pool.labels | node.labels, "vm": merged(pool.vm, node.vm)}
    return node.model_copy(update=from_pool | combined)


def _derived_mac(cluster: str, node: str, nic: int = 0) -> str:
    digest = hashlib.sha256(f"{cluster}/{node}/{nic}".encode()).digest()
    return (b"\x02" + digest[:5]).hex(":").upper()
