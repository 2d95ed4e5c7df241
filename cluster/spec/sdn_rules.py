"""What a managed SDN asks of the rest of config.yml."""

import re
from collections.abc import Iterator

from cluster.spec.config import CLUSTER_LINK, SDN, Config
from cluster.spec.members import Member, reserved_offsets
from cluster.spec.rules import Finding
from cluster.spec.sdn import LARGEST_TAG, SDN_ID, Sdn
from cluster.spec.source import KeyPath

_CIDR: KeyPath = ("network", "cidr")
_COMPUTE_HOSTS: KeyPath = ("proxmox", "nodes")


def check_sdn(config: Config, members: tuple[Member, ...]) -> Iterator[Finding]:
    if sdn := config.proxmox.network.cluster.sdn:
        yield from _identity(config, sdn)
        yield from _layout(config)
        yield from _hosts(config, sdn, members)


def _identity(config: Config, sdn: Sdn) -> Iterator[Finding]:
    if config.proxmox.network.cluster.vlan:
        yield Finding((*CLUSTER_LINK, "vlan"), "cannot be set together with `sdn`.", "Remove it.")
    if not re.fullmatch(SDN_ID, sdn.id_for(config.name)):
        yield Finding(
            (*SDN, "name"),
            f"is missing, and the cluster's name `{config.name}` cannot be an SDN id.",
            "Set it to 2 to 8 letters and digits, a letter first.",
            ((*SDN, "name"), ("name",)),
        )
    vrf_tag, tag = sdn.tags_for(config.name)
    reads = ((*SDN, "tag"), (*SDN, "vrf_tag"))
    if tag == vrf_tag:
        yield Finding((*SDN, "tag"), f"{tag} is also the `vrf_tag`.", "Pick another.", reads)
    elif tag > LARGEST_TAG:
        message = f"is missing, and `vrf_tag` + 1 is above {LARGEST_TAG}."
        yield Finding((*SDN, "tag"), message, "Set it, or lower `vrf_tag`.", reads)


def _layout(config: Config) -> Iterator[Finding]:
    network, vip = config.network, config.proxmox.network.cluster.kubeapi_vip
    base = network.cidr.network_address
    if not network.dns:
        yield Finding(
            ("network", "dns"),
            "is missing, and the overlay has neither DHCP nor a name server.",
            "List name servers that the exit nodes can reach.",
        )
    if network.gateway and int(network.gateway) != int(base) + 1:
        yield Finding(
            ("network", "gateway"),
            "must be the first address of `network.cidr` on a managed SDN.",
            "Remove it.",
            (("network", "gateway"), _CIDR),
        )
    for pool, offsets in reserved_offsets(config).items():
        if vip and vip in network.cidr and int(vip) - int(base) in offsets:
            path = (*CLUSTER_LINK, "kubeapi_vip")
            yield Finding(
                path,
                f"{vip} is in the block that is reserved for `{pool}`, "
                f"offsets {offsets[0]} to {offsets[-1]} of {network.cidr}.",
                f"Use an offset from 2 to 9, like {base + 2}.",
                (path, _CIDR),
            )


def _hosts(config: Config, sdn: Sdn, members: tuple[Member, ...]) -> Iterator[Finding]:
    compute, zone = config.proxmox.nodes, (*SDN, "nodes")
    named: list[tuple[KeyPath, str | None]] = [
        *(((*_COMPUTE_HOSTS, index), host) for index, host in enumerate(compute)),
        *(((*SDN, "exit_nodes", index), host) for index, host in enumerate(sdn.exit_nodes)),
        *((member.where("host"), member.settings.host) for member in members if not compute),
    ]
    for path, host in named:
        if host and sdn.nodes and host not in sdn.nodes:
            yield Finding(
                path,
                f"{host} is outside the SDN zone, which has {', '.join(sdn.nodes)}.",
                "Add it to `sdn.nodes`, or do without it.",
                (path, zone),
            )
    exits, primary = sdn.exits_among(compute), (*SDN, "primary_exit_node")
    if exits and sdn.primary_exit_node not in (None, *exits):
        yield Finding(
            primary,
            f"{sdn.primary_exit_node} is not an exit node.",
            f"Pick one of {', '.join(exits)}.",
            (primary, (*SDN, "exit_nodes"), zone, _COMPUTE_HOSTS),
        )
