"""What Proxmox HA has been told: its resources, and the rules or groups that place them."""

from collections.abc import Callable
from dataclasses import dataclass, field

from cluster.sandbox.proxmox.parameters import split_list

Settings = dict[str, str]


@dataclass
class HaResource:
    settings: Settings
    trouble: str | None = None
    """`error` after a failed start, or `recovery` while no host may take it."""

    @property
    def wanted(self) -> str:
        return self.settings["state"]

    @property
    def state(self) -> str:
        return self.trouble or self.wanted


@dataclass
class HighAvailability:
    resources: dict[int, HaResource] = field(default_factory=dict)
    rules: dict[str, Settings] = field(default_factory=dict)
    groups: dict[str, Settings] = field(default_factory=dict)
    wake: Callable[[], None] = lambda: None
    """Has the manager look at the cluster again, a little later."""

    def manages(self, vmid: int) -> bool:
        return vmid in self.resources and self.resources[vmid].wanted != "ignored"

    def request(self, vmid: int, state: str) -> None:
        resource = self.resources[vmid]
        resource.settings["state"] = state
        if state == "disabled":
            resource.trouble = None
        self.wake()

    def rules_of(self, vmid: int, rule_type: str) -> list[Settings]:
        return [
            rule
            for rule in self.rules.values()
            if rule["type"] == rule_type and rule.get("disable") != "1" and vmid in members(rule)
        ]

    def forget(self, vmid: int) -> None:
        self.resources.pop(vmid, None)
        for name, rule in list(self.rules.items()):
            rule["resources"] = ",".join(f"vm:{kept}" for kept in members(rule) if kept != vmid)
            if not rule["resources"]:
                del self.rules[name]


def members(rule: Settings) -> list[int]:
    return [int(sid.removeprefix("vm:")) for sid in split_list(rule["resources"])]


def priorities(placement: Settings) -> dict[str, int]:
    """Of the hosts in a group or a node-affinity rule."""
    entries = (entry.partition(":") for entry in split_list(placement["nodes"]))
    return {host: int(priority or 0) for host, _, priority in entries}
