"""A node's routing tables, as the kernel keeps them."""

from dataclasses import dataclass, field
from ipaddress import ip_interface

from cluster.sandbox.talos.config import Document

DEFAULT_METRIC = 1024
MAIN_TABLE = "main"


@dataclass(frozen=True)
class Route:
    mac: str
    destination: str = ""
    """Empty for a default route."""
    gateway: str = ""
    metric: int = DEFAULT_METRIC
    table: str = MAIN_TABLE

    @classmethod
    def from_config(cls, mac: str, entry: Document) -> "Route":
        destination = entry.get("destination") or entry.get("network") or ""
        return cls(
            mac,
            "" if destination.endswith("/0") else destination,
            entry.get("gateway") or "",
            entry.get("metric") or DEFAULT_METRIC,
            str(entry.get("table") or MAIN_TABLE),
        )

    @property
    def family(self) -> int:
        return ip_interface(self.destination or self.gateway or "0.0.0.0").version

    @property
    def slot(self) -> tuple[str, int, str, int]:
        """Talos adds routes exclusively, so the kernel takes only one with these values."""
        return self.table, self.family, self.destination, self.metric


@dataclass
class Routes:
    installed: list[Route] = field(default_factory=list)
    refused: list[Route] = field(default_factory=list)

    def add(self, route: Route) -> None:
        if route not in self.installed:
            is_taken = any(each.slot == route.slot for each in self.installed)
            (self.refused if is_taken else self.installed).append(route)

    def default_gateway(self, family: int = 4, table: str = MAIN_TABLE) -> str | None:
        defaults = [each for each in self.installed if each.slot[:3] == (table, family, "")]
        return min(defaults, key=lambda each: each.metric).gateway if defaults else None
