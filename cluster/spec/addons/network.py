"""The CNIs, and whatever announces load-balancer addresses."""

from typing import Literal

from pydantic import Field

from cluster.spec.addons.base import Addon
from cluster.spec.addons.bgp import Bgp
from cluster.spec.addons.ranges import Pool

CniName = Literal["cilium", "calico", "none"]


class Announcer(Addon):
    pool: Pool = Field((), description="Addresses for LoadBalancer Services: ranges or CIDRs.")


class Cni(Announcer):
    bgp: Bgp | None = Field(None, description="The nodes' `asn`, and their `peers`.")


class Cilium(Cni):
    charts = ("cilium",)
    upstream = "https://helm.cilium.io"


class Calico(Cni):
    charts = ("crd.projectcalico.org.v1", "tigera-operator")
    upstream = "https://docs.tigera.io/calico/charts"

    mesh: bool = Field(True, description="Whether the nodes also peer with each other.")
    nat: bool = Field(
        True, description="Whether pods leave the cluster under their node's address."
    )


class Metallb(Announcer):
    charts = ("metallb",)
    upstream = "https://metallb.github.io/metallb"
