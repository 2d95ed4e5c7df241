"""A first cluster: where its nodes go, and the config.yml that says so."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network

import yaml

_CONTROL_PLANE_GIB = 4
_WORKER_GIB = (8, 4, 2)
_HOST_RESERVE_GIB = 2


@dataclass(frozen=True)
class Storages:
    disks: str
    images: str
    needs_import: bool
    """`images` lacks the content type, and the user has agreed to add it."""


@dataclass(frozen=True)
class Subnet:
    attachment: str
    """`bridge` or `vnet`."""
    link: str
    vlan: int | None
    cidr: IPv4Network
    gateway: IPv4Address
    dns: Sequence[IPv4Address]


@dataclass(frozen=True)
class Pool:
    hosts: Sequence[str]
    """That of each node."""
    cores: int
    memory_gib: int
    disk_gib: int


@dataclass(frozen=True)
class Proposal:
    name: str
    storages: Storages
    subnet: Subnet
    vip: IPv4Address
    control_planes: Pool
    workers: Pool
    identities: Sequence[tuple[int, IPv4Address]]
    """The VMID and the address of each control plane, and then of each worker."""


def spread(
    free_mib: Mapping[str, int], control_planes: int, workers: int, most_cores: int
) -> tuple[Pool, Pool]:
    """Both pools go round the hosts, roomiest first. Workers shrink until they fit."""
    roomiest = sorted(free_mib, key=lambda host: (-free_mib[host], host))
    turns = [roomiest[turn % len(roomiest)] for turn in range(control_planes + workers)]
    first, second = sorted(turns[:control_planes]), sorted(turns[control_planes:])

    def fits(worker_gib: int) -> bool:
        return all(
            count * worker_gib + first.count(host) * _CONTROL_PLANE_GIB + _HOST_RESERVE_GIB
            <= free_mib[host] / 1024
            for host, count in Counter(second).items()
        )

    return (
        Pool(first, min(2, most_cores), _CONTROL_PLANE_GIB, 32),
        Pool(second, min(4, most_cores), next(filter(fits, _WORKER_GIB), _WORKER_GIB[-1]), 50),
    )


def config_text(proposal: Proposal, url: str, tls_verify: bool | str, schema: str) -> str:
    subnet, storages = proposal.subnet, proposal.storages
    count = len(proposal.control_planes.hosts)
    lines = [
        f"# yaml-language-server: $schema={schema}",
        "# `./just check` validates this file, and `./just demo` rehearses it.",
        "# Names, storages and the subnet are fixed once the cluster is built.",
        f"name: {_text(proposal.name)}",
        "",
        "proxmox:",
        f"  url: {_text(url)}  # Pods must be able to reach it too.",
        *_trust_lines(tls_verify),
        f"  storage: {_text(storages.disks)}  # Boot disks and volumes.",
        f"  iso_storage: {_text(storages.images)}  # Talos images.",
        "  network:",
        "    cluster:",
        f"      {subnet.attachment}: {_text(subnet.link)}",
        *([f"      vlan: {subnet.vlan}"] if subnet.vlan else []),
        f"      kubeapi_vip: {proposal.vip}  # The Kubernetes API.",
        "",
        "# Keep the VIP and the nodes' addresses out of any DHCP range.",
        "network:",
        f"  cidr: {subnet.cidr}",
        f"  gateway: {subnet.gateway}",
        f"  dns: [{', '.join(map(str, subnet.dns))}]",
        "",
        "controlplane:",
        *_pool_lines("  ", "cp", proposal.control_planes, proposal.identities[:count]),
    ]
    if proposal.workers.hosts:
        lines += [
            "",
            "# To grow, add a node or a pool and run `./just up`.",
            "workers:",
            "  general:",
        ]
        lines += _pool_lines("    ", "worker", proposal.workers, proposal.identities[count:])
    return "\n".join([*lines, ""])


def _trust_lines(tls_verify: bool | str) -> list[str]:
    if isinstance(tls_verify, str):
        return [f"  tls_verify: {_text(tls_verify)}  # The API is verified against this file."]
    return [] if tls_verify else ["  tls_verify: false  # Anyone in between can read the tokens."]


def _pool_lines(
    indent: str, prefix: str, pool: Pool, identities: Iterable[tuple[int, IPv4Address]]
) -> list[str]:
    nodes = (
        f"  {prefix}-{number}: {{host: {_text(host)}, vmid: {vmid}, ip: {address}}}"
        for number, (host, (vmid, address)) in enumerate(
            zip(pool.hosts, identities, strict=True), 1
        )
    )
    sizes = (f"cores: {pool.cores}", f"memory: {pool.memory_gib}GiB", f"disk: {pool.disk_gib}GiB")
    return [indent + line for line in (*sizes, "nodes:", *nodes)]


def _text(value: str) -> str:
    """Quoted where YAML would take it for anything but this text."""
    is_plain = yaml.safe_dump([value], default_flow_style=False) == f"- {value}\n"
    return value if is_plain else json.dumps(value)
