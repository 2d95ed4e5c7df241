"""The `sdn` block: an EVPN network that we make for the cluster."""

import hashlib
from typing import Annotated, Literal

from pydantic import Field

from cluster.spec import fields
from cluster.spec.fields import Model

SDN_ID = r"[A-Za-z][A-Za-z0-9]{1,7}"
LARGEST_TAG = (1 << 24) - 1

_FIRST_DERIVED_TAG = 10_000
_DERIVED_PAIRS = 8_000_000

SdnId = Annotated[
    str,
    fields.matching(SDN_ID, "an SDN id", "2 to 8 letters and digits, a letter first", "prod"),
]
ControllerId = Annotated[
    str,
    fields.matching(
        r"[A-Za-z][\w-]{0,62}[A-Za-z0-9]",
        "a controller id",
        "2 to 64 letters, digits, `-` and `_`, a letter first",
        "evpnctl",
    ),
]


class Sdn(Model):
    name: SdnId | None = Field(
        None, description="The zone's and the VNet's id; by default the cluster's name."
    )
    zone: Literal["evpn"] = Field("evpn", description="The zone's type.")
    controller: ControllerId = Field(
        "evpnctl", description="The EVPN controller, which is made if it is missing."
    )
    asn: int = Field(
        65000, ge=0, le=(1 << 32) - 1, description="A new controller's AS number, below 2^32."
    )
    vrf_tag: int | None = Field(
        None, ge=1, le=LARGEST_TAG, description="The VRF's VXLAN id; by default from the name."
    )
    tag: int | None = Field(
        None, ge=1, le=LARGEST_TAG, description="The VNet's VXLAN id; by default `vrf_tag` + 1."
    )
    exit_nodes: tuple[fields.HostName, ...] = Field(
        (), description="A list of the hosts that route out of the overlay."
    )
    primary_exit_node: fields.HostName | None = Field(
        None, description="The preferred exit node; by default the first."
    )
    mtu: int | None = Field(
        None, ge=1, description="The overlay's MTU; by default 50 less than the hosts'."
    )
    nodes: tuple[fields.HostName, ...] = Field(
        (), description="A list of the hosts in the zone; by default all."
    )

    def id_for(self, cluster: str) -> str:
        return self.name or cluster

    def tags_for(self, cluster: str) -> tuple[int, int]:
        """The VRF's and the VNet's."""
        digest = int.from_bytes(hashlib.sha256(cluster.encode()).digest())
        vrf_tag = self.vrf_tag or _FIRST_DERIVED_TAG + 2 * (digest % _DERIVED_PAIRS)
        return vrf_tag, self.tag or vrf_tag + 1

    def exits_among(self, compute_hosts: tuple[str, ...]) -> tuple[str, ...]:
        """Empty if the config names no hosts, which stands for all."""
        return self.exit_nodes or self.nodes or compute_hosts
