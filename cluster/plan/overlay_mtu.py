"""The overlay's MTU. A VM takes a new one only by a power cycle, so until all have had one the
zone keeps the larger value and the CNI the smaller."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from cluster.plan.observed import Observed, Stack
from cluster.plan.overlay import SiteSdn
from cluster.spec.config import SDN
from cluster.spec.freeform import at
from cluster.spec.load import Spec
from cluster.spec.problems import Problem

HOTPLUG = "disk,usb"
"""Without `network`, Proxmox keeps a NIC's new MTU pending. With it, it unplugs the NIC."""

VXLAN_BYTES = {4: 50, 6: 70}
"""What a tunnel over each version of IP adds to a packet."""
ETHERNET_MTU = 1500
_NIC_RANGE = range(576, 65521)


@dataclass(frozen=True)
class Mtus:
    wanted: int
    zone: int
    cni: int
    lagging: frozenset[str] = field(default_factory=frozenset)
    """The nodes that run with another."""
    editable: frozenset[str] = field(default_factory=frozenset)
    """The nodes whose NIC can be edited without being unplugged."""

    def inside(self, node: str) -> int | None:
        """Talos cannot exceed what the NIC was started with, and left alone it takes that."""
        return None if node in self.lagging else self.wanted


def usual_mtu(sdn: SiteSdn | None) -> int:
    """What Proxmox gives a zone that has none."""
    return min(sdn.underlay_mtus.values() if sdn else (), default=ETHERNET_MTU) - VXLAN_BYTES[4]


def plan_mtus(chosen: int | None, standing: int, observed: Observed) -> Mtus:
    wanted = chosen or standing
    options = {name: vm.options for name in observed.built if (vm := observed.own_vm(name))}
    running = {
        name: int(found[1])
        for name, each in options.items()
        if (found := re.search(r"\bmtu=(\d+)", each.get("net0", "")))
    }
    largest, smallest = max([wanted, *running.values()]), min([wanted, *running.values()])
    if running.keys() != observed.built.keys():
        # A VM that is down may come back with any MTU that the cluster has had.
        largest = max(largest, standing)
        smallest = min(smallest, _installed(observed.stack) or standing)
    return Mtus(
        wanted,
        zone=largest,
        cni=smallest,
        lagging=frozenset(name for name, mtu in running.items() if mtu != wanted),
        editable=frozenset(
            name for name, each in options.items() if each.get("hotplug") == HOTPLUG
        ),
    )


def _installed(stack: Stack) -> int | None:
    """The link's MTU as the CNI was last told it. Calico is told what its own VXLAN leaves."""
    if cilium := stack.charts.get("cilium"):
        return int(cilium.values.get("MTU") or 0)
    calico = stack.charts.get("calico")
    mtu = calico and at(calico.values, "installation.calicoNetwork.mtu")
    version = 6 if stack.record and stack.record.ipv6_pod_cidr else 4
    return int(mtu) + VXLAN_BYTES[version] if mtu else None


def check_mtus(spec: Spec, mtus: Mtus, sdn: SiteSdn) -> Iterator[Problem]:
    source, path, wanted = spec.config_source, (*SDN, "mtu"), mtus.wanted
    if wanted not in _NIC_RANGE:
        remedy = f"Use {_NIC_RANGE[0]} to {_NIC_RANGE[-1]}: the hosts' MTU less {VXLAN_BYTES[4]}."
        yield source.problem(path, f"Proxmox starts no VM with an MTU of {wanted}.", remedy)
    elif sdn.underlay_mtus and wanted > usual_mtu(sdn):
        yield source.problem(
            path,
            f"{wanted} is more than the hosts' links carry, so large packets will be lost.",
            f"Use {usual_mtu(sdn)} at most, or raise their MTU to {wanted + VXLAN_BYTES[4]}.",
            warning=True,
        )
    if stuck := sorted(mtus.lagging - mtus.editable):
        yield source.problem(
            path,
            f"cannot change while Proxmox would unplug the live NIC of {', '.join(stuck)} for it.",
            f"Run on their hosts first: qm set VMID --hotplug {HOTPLUG}",
        )
    elif mtus.lagging:
        yield source.problem(
            path,
            f"{wanted} is pending until these restart: {', '.join(sorted(mtus.lagging))}.",
            "Run `just restart` when it suits you, after this run, and then `just up` once more.",
            warning=True,
        )
