"""The SDN configuration as it is edited, as it was last applied, and as each host has loaded it."""

import copy
from collections.abc import Sequence

from cluster.sandbox.layout import VXLAN_OVERHEAD, BridgeLayout, VnetLayout
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import split_list

Section = dict[str, str]
Sections = dict[str, dict[str, Section]]
"""By kind and id."""

KINDS = ("controller", "zone", "vnet", "subnet")
SITE_ZONE = "zone1"
"""The zone of the VNets that the site starts with."""


class Sdn:
    def __init__(self, vnets: Sequence[VnetLayout]) -> None:
        self.edited: Sections = {kind: {} for kind in KINDS}
        for vnet in vnets:
            self.edited["zone"][SITE_ZONE] = {"type": "simple"}
            aware = {"vlanaware": "1"} if vnet.vlan_aware else {}
            self.edited["vnet"][vnet.name] = {"type": "vnet", "zone": SITE_ZONE, **aware}
        self.applied = copy.deepcopy(self.edited)
        self.version = 0
        self.failing_hosts: set[str] = set()
        """Those whose network reloads fail."""

    def commit(self) -> None:
        self.applied = copy.deepcopy(self.edited)
        self.version += 1

    def section(self, kind: str, name: str) -> Section:
        if name not in self.edited[kind]:
            raise ProxmoxError(f"sdn {kind} '{name}' does not exist")
        return self.edited[kind][name]

    def vnets_on(self, host: str) -> dict[str, Section]:
        """As applied, whether or not the host has built them."""
        return {
            name: vnet
            for name, vnet in self.applied["vnet"].items()
            if host in split_list(self.applied["zone"][vnet["zone"]].get("nodes", host))
        }

    def bridges_on(self, host: str, underlay_mtu: int) -> dict[str, BridgeLayout]:
        def mtu(zone: Section) -> int:
            is_tunnel = zone["type"] in ("evpn", "vxlan")
            usual = underlay_mtu - VXLAN_OVERHEAD if is_tunnel else BridgeLayout.mtu
            return int(zone.get("mtu", usual))

        return {
            name: BridgeLayout(
                name, (), vnet.get("vlanaware") == "1", mtu=mtu(self.applied["zone"][vnet["zone"]])
            )
            for name, vnet in self.vnets_on(host).items()
        }

    def differences(self, kind: str, name: str) -> tuple[Section, str | None, Section]:
        """What stands, the state, and what is pending."""
        old, new = self.applied[kind].get(name), self.edited[kind].get(name)
        if old is None:
            assert new is not None
            known = {key: value for key, value in new.items() if key in ("type", "vnet")}
            return known, "new", {key: new[key] for key in new if key not in known}
        if new is None:
            return old, "deleted", {}
        changed = {
            key: new.get(key, "deleted") for key in old | new if old.get(key) != new.get(key)
        }
        return old, "changed" if changed else None, changed
