"""Rules for the nodes' hardware, boot method and further networks."""

import itertools
from collections.abc import Iterator

from cluster.spec.config import STORAGE_LINK, Config
from cluster.spec.members import Member, offset_of, pools
from cluster.spec.rules import Finding
from cluster.spec.source import KeyPath
from cluster.spec.vm_arguments import barred

_IPV6: KeyPath = ("network", "ipv6")
_LEAST_IPV6_MTU = 1280


def check_machines(config: Config, members: tuple[Member, ...]) -> Iterator[Finding]:
    for member in members:
        yield from _hardware(config, member)
    yield from _raw_arguments(config)
    yield from _boot(config)
    yield from _ipv6(config, members)
    yield from _storage_link(config, members)
    yield from _logins(config)


def _hardware(config: Config, member: Member) -> Iterator[Finding]:
    settings, floor = member.settings, member.where("memory_floor")
    if settings.memory_floor_mib and settings.memory_floor_mib > settings.memory_mib:
        message = f"is more than the {settings.memory_mib / 1024:g}GiB of {member.name}."
        yield Finding(
            floor, message, "Lower it, or raise `memory`.", (floor, member.where("memory"))
        )
    elif settings.pci and (settings.memory_floor_mib or settings.memory_mib) < settings.memory_mib:
        yield Finding(
            member.where("pci"),
            f"passthrough disables ballooning: {member.name} holds all of its memory at all times.",
            "Count all of it against the host, and set its `memory_floor` to its `memory`.",
            warning=True,
        )
    if settings.encryption == "tpm" and not config.talos.secure_boot:
        path = member.where("encryption")
        yield Finding(
            path,
            "`tpm` needs SecureBoot: only a signed image has the key that the TPM seals to.",
            "Set `talos.secure_boot: true`, or use `node-id`.",
            (path, ("talos", "secure_boot")),
        )


def _raw_arguments(config: Config) -> Iterator[Finding]:
    for pool_path, pool in pools(config):
        nodes = (((*pool_path, "nodes", name), node) for name, node in (pool.nodes or {}).items())
        for path, owner in [(pool_path, pool), *nodes]:
            for keys, reason in barred(owner.vm):
                yield Finding((*path, "vm", *keys), reason, "Remove it.")


def _boot(config: Config) -> Iterator[Finding]:
    talos, network = config.talos, config.network
    if talos.secure_boot and talos.boot == "disk":
        message = "cannot be `disk` with SecureBoot: only the ISO enrols the keys."
        yield Finding(("talos", "boot"), message, "Remove it.")
    if config.proxmox.network.cluster.sdn:
        no_dhcp = "needs DHCP, which a managed SDN does not have."
        if talos.platform == "metal":
            yield Finding(("talos", "platform"), no_dhcp, "Use `nocloud`.")
        if network.dhcp:
            yield Finding(("network", "dhcp"), no_dhcp, "Remove it.")
        if network.mtu:
            yield Finding(("network", "mtu"), "does not go with `sdn`.", "Set `sdn.mtu`.")


def _ipv6(config: Config, members: tuple[Member, ...]) -> Iterator[Finding]:
    if (ipv6 := config.network.ipv6) is None:
        return
    lengths = {
        "cidr": range(129 - config.network.cidr.num_addresses.bit_length() + 1),
        "pod_cidr": range(48, 65 - (len(members) - 1).bit_length()),
        "service_cidr": range(108, 125),
    }
    for key, allowed in lengths.items():
        if getattr(ipv6, key).prefixlen not in allowed:
            remedy = f"Use a prefix length from /{allowed[0]} to /{allowed[-1]}."
            yield Finding((*_IPV6, key), "is too large or too small.", remedy)
    for first, second in itertools.combinations(lengths, 2):
        if getattr(ipv6, first).overlaps(getattr(ipv6, second)):
            yield Finding((*_IPV6, second), f"overlaps `{first}`.", "Use another range.", (_IPV6,))
    if gateway := ipv6.gateway:
        offset = int(gateway) - int(ipv6.cidr.network_address)
        if not (gateway in ipv6.cidr or gateway.is_link_local):
            remedy = f"Use an address in {ipv6.cidr}, or a link-local one."
            yield Finding((*_IPV6, "gateway"), "is out of the nodes' reach.", remedy, (_IPV6,))
        for member in filter(lambda each: offset_of(config, each) == offset, members):
            message = f"is the address that {member.name} gets."
            yield Finding((*_IPV6, "gateway"), message, "Move one of them.", (_IPV6,))
    if (config.network.mtu or _LEAST_IPV6_MTU) < _LEAST_IPV6_MTU:
        yield Finding(
            ("network", "mtu"), "is too small for IPv6.", f"Use {_LEAST_IPV6_MTU} or more."
        )


def _storage_link(config: Config, members: tuple[Member, ...]) -> Iterator[Finding]:
    links, network, path = config.proxmox.network, config.network, (*STORAGE_LINK, "cidr")
    if links.storage is None:
        return
    cidr = links.storage.cidr
    others = [network.cidr, network.pod_cidr, network.service_cidr]
    for other in filter(
        cidr.overlaps, [*others, *([links.external.cidr] if links.external else [])]
    ):
        yield Finding(path, f"overlaps {other}.", "Use a range of its own.", (path, ("network",)))
    for member in members:
        if member.settings.ip and offset_of(config, member) >= cidr.num_addresses - 1:
            message = f"has no room for {member.name}, at offset {offset_of(config, member)}."
            remedy = "Make it as large as `network.cidr`."
            yield Finding(path, message, remedy, (path, ("network",), member.where("ip")))


def _logins(config: Config) -> Iterator[Finding]:
    by_host: dict[str, str] = {}
    for name, mirror in config.talos.mirrors.items():
        if mirror.login and by_host.setdefault(mirror.host, mirror.login) != mirror.login:
            message = (
                f"{mirror.host} has `{by_host[mirror.host]}` already; Talos keeps one per host."
            )
            yield Finding(("talos", "mirrors", name, "login"), message, "Use the same for both.")
