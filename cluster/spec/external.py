"""The `external` block: a second NIC, on a subnet that is routed without NAT."""

import hashlib
from dataclasses import dataclass
from ipaddress import IPv4Address
from typing import Annotated

from pydantic import Field, InstanceOf

from cluster.spec import fields
from cluster.spec.fields import Model

_EXAMPLE_RANGE = "203.0.113.20-203.0.113.29"


@dataclass(frozen=True)
class AddressRange:
    first: IPv4Address
    last: IPv4Address

    def __contains__(self, address: IPv4Address) -> bool:
        return self.first <= address <= self.last

    def __str__(self) -> str:
        return f"{self.first}-{self.last}"


def _range(text: str) -> AddressRange:
    try:
        first, last = (IPv4Address(end.strip()) for end in text.split("-"))
    except ValueError:
        remedy = f"Write it like `{_EXAMPLE_RANGE}`."
        raise fields.invalid(f"{text!r} is not a range of IPv4 addresses.", remedy) from None
    if first > last:
        raise fields.invalid(f"{text} ends before it starts.", f"Write `{last}-{first}`.")
    return AddressRange(first, last)


Range = Annotated[InstanceOf[AddressRange], fields.from_text(_range, _EXAMPLE_RANGE)]


class External(Model):
    bridge: fields.ProxmoxId = Field(description="The bridge that carries the subnet.")
    vlan: int | None = Field(None, ge=1, le=4094, description="A VLAN tag, from 1 to 4094.")
    cidr: fields.Network = Field(description="The routed subnet, like `203.0.113.0/24`.")
    gateway: fields.Address = Field(description="The subnet's router, like `203.0.113.1`.")
    anchor_cidr: fields.Network = Field(
        description="Where each NIC's link-local address comes from, like `169.254.32.0/20`."
    )
    kubeapi_vip: fields.Address | None = Field(
        None, description="The Kubernetes API's shared address, if it is to be on this subnet."
    )
    ingress_pool: Range | None = Field(
        None, description=f"The addresses for load balancers, like `{_EXAMPLE_RANGE}`."
    )

    def anchor(self, cluster: str, node: str) -> IPv4Address:
        """Talos ignores a link that has no address, and the subnet's are too scarce to spend."""
        number = int.from_bytes(hashlib.sha256(f"{cluster}/{node}".encode()).digest()[:4])
        size = self.anchor_cidr.num_addresses
        return self.anchor_cidr[1 + number % (size - 2) if size > 2 else number % size]
