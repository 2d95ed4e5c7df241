"""The nodes' further networks: IPv6 beside IPv4, and a NIC for storage traffic."""

from ipaddress import IPv6Address, IPv6Interface, IPv6Network
from typing import Annotated

from pydantic import Field

from cluster.spec import fields
from cluster.spec.fields import Model


def _address(text: str) -> IPv6Address:
    try:
        return IPv6Address(text.replace("%", "!"))
    except ValueError:
        remedy = "Write it like `fd00:10::1`, without a prefix length."
        raise fields.invalid(f"{text!r} is not an IPv6 address.", remedy) from None


def _network(text: str) -> IPv6Network:
    try:
        interface = IPv6Interface(text.replace("%", "!"))
    except ValueError:
        interface = None
    if interface is None or "/" not in text:
        raise fields.invalid(f"{text!r} is not an IPv6 network.", "Write it like `fd00:10::/64`.")
    if interface.ip != interface.network.network_address:
        remedy = f"Write `{interface.network}`."
        raise fields.invalid(f"{text} is an address, not a network.", remedy)
    return interface.network


Address6 = Annotated[IPv6Address, fields.from_text(_address, "fd00:10::1")]
Network6 = Annotated[IPv6Network, fields.from_text(_network, "fd00:10::/64")]
Mtu = Annotated[int, Field(ge=576, le=65520)]


class Ipv6(Model):
    cidr: Network6 = Field(
        description="The nodes' subnet. Each node is at the same offset as in `network.cidr`."
    )
    gateway: Address6 | None = Field(None, description="The default route; by default none.")
    pod_cidr: Network6 = Field(
        IPv6Network("fd00:10:244::/56"), description="The pods' range; each node takes a /64."
    )
    service_cidr: Network6 = Field(
        IPv6Network("fd00:10:96::/112"), description="The Services' range, /108 or smaller."
    )


class StorageLink(Model):
    bridge: fields.ProxmoxId = Field(description="The bridge that carries the storage network.")
    vlan: int | None = Field(None, ge=1, le=4094, description="A VLAN tag, from 1 to 4094.")
    cidr: fields.Network = Field(
        description="Its subnet. Each node is at the same offset as in `network.cidr`."
    )
    mtu: Mtu | None = Field(None, description="Like `9000`; the bridge must carry it.")
