"""The SDN objects that make up a cluster's overlay, and how they differ from Proxmox's."""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from ipaddress import IPv4Network

from pydantic import BaseModel, ConfigDict


@dataclass(frozen=True)
class SdnObject:
    kind: str
    name: str
    settings: dict[str, str]
    """As they will be once applied; for a deleted object, as they were."""
    state: str | None = None
    """`new`, `changed` or `deleted`, until it is applied."""
    pending_keys: frozenset[str] = frozenset()

    def __str__(self) -> str:
        return f"{self.kind} {self.name}"


@dataclass(frozen=True)
class SiteSdn:
    objects: tuple[SdnObject, ...] = ()
    host_addresses: dict[str, str] = field(default_factory=dict)
    underlay_mtus: dict[str, int] = field(default_factory=dict)
    """By host, where it could be told."""
    missing_bridges: dict[str, str] = field(default_factory=dict)
    """The online hosts that have not built the cluster's bridge, each with the reason."""


def find(objects: Sequence[SdnObject], kind: str, name: str) -> SdnObject | None:
    return next((each for each in objects if (each.kind, each.name) == (kind, name)), None)


class OverlayClaim(BaseModel):
    """Enough to tell our objects from others', whatever became of the run that made them."""

    model_config = ConfigDict(frozen=True)

    id_tag: str
    name: str
    controller: str
    cidr: IPv4Network

    @property
    def subnet_id(self) -> str:
        return f"{self.name}-{self.cidr.network_address}-{self.cidr.prefixlen}"

    @property
    def router_mac(self) -> str:
        """A zone has no comment, so its gateway's MAC is what marks it as ours."""
        return (b"\x02" + hashlib.sha256(self.id_tag.encode()).digest()[:5]).hex(":").upper()

    def own(self, objects: Sequence[SdnObject]) -> list[SdnObject]:
        """In the order in which they can be deleted. The controller is everyone's."""
        zones = [o for o in objects if o.settings.get("mac", "").upper() == self.router_mac]
        vnets = [o for o in objects if self.id_tag in o.settings.get("alias", "").split()]
        subnet = find(objects, "subnet", self.subnet_id)
        is_ours = subnet and any(vnet.name == subnet.settings["vnet"] for vnet in vnets)
        return [*([subnet] if subnet and is_ours else []), *vnets, *zones]

    def others_pending(self, objects: Sequence[SdnObject], resuming: bool) -> list[SdnObject]:
        """What an apply of ours would also put into force."""
        ours = self.own(objects)
        controller = find(objects, "controller", self.controller)
        if resuming and controller and controller.state == "new":
            ours.append(controller)
        return [each for each in objects if each.state and each not in ours]


class Overlay(OverlayClaim):
    cluster: str
    asn: int
    vrf_tag: int
    tag: int
    exit_nodes: tuple[str, ...] = ()
    primary_exit_node: str = ""
    nodes: tuple[str, ...] = ()
    mtu: int | None = None

    @property
    def claim(self) -> OverlayClaim:
        return OverlayClaim.model_validate(self.model_dump())

    def objects(self) -> Iterator[SdnObject]:
        """In the order in which they can be made. What the config leaves out stays as it is."""
        zone = {
            "type": "evpn",
            "controller": self.controller,
            "vrf-vxlan": self.vrf_tag,
            "mac": self.router_mac,
            "exitnodes": ",".join(sorted(set(self.exit_nodes))),
            # SNAT needs the replies to come back through the host that they left by.
            "exitnodes-primary": self.primary_exit_node,
            "advertise-subnets": 1,
            # Or the hosts would go on answering for the VIP's former holder.
            "disable-arp-nd-suppression": 1,
            "nodes": ",".join(sorted(set(self.nodes))),
            "mtu": self.mtu,
        }
        yield SdnObject("zone", self.name, {k: str(v) for k, v in zone.items() if v})
        alias = f"talos-proxmox {self.cluster} {self.id_tag}"
        yield SdnObject(
            "vnet", self.name, {"zone": self.name, "tag": str(self.tag), "alias": alias}
        )
        subnet = {"type": "subnet", "vnet": self.name, "gateway": str(self.cidr[1]), "snat": "1"}
        yield SdnObject("subnet", self.subnet_id, subnet)

    def differences(self, objects: Sequence[SdnObject]) -> Iterator[SdnObject]:
        """Whole where Proxmox lacks the object; else with the settings that it lacks."""
        for wanted in self.objects():
            found = find(objects, wanted.kind, wanted.name)
            if found is None or found.state == "deleted":
                yield SdnObject(wanted.kind, wanted.name, wanted.settings, "new")
            elif lacking := dict(wanted.settings.items() - found.settings.items()):
                yield SdnObject(wanted.kind, wanted.name, lacking, "changed")

    def needs_applying(self, objects: Sequence[SdnObject]) -> bool:
        return any(self.differences(objects)) or any(each.state for each in self.own(objects))


def describe_pending(objects: Sequence[SdnObject]) -> tuple[str, str]:
    listed = ", ".join(f"{each} ({each.state})" for each in objects)
    return (
        f"someone else has pending changes, which applying our SDN would apply too: {listed}.",
        "Have them applied or undone, under Datacenter > SDN or the host's System > Network, "
        "and run this again.",
    )
