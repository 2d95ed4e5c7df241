"""The site's DHCP servers. A MAC keeps its lease for ever."""

from ipaddress import IPv4Address, IPv4Interface

from cluster.sandbox.layout import DhcpLayout


class Dhcp:
    def __init__(self, servers: tuple[DhcpLayout, ...]) -> None:
        self._servers = {(server.bridge, server.vlan): server for server in servers}
        self._leases: dict[tuple[str, int | None], dict[str, IPv4Address]] = {
            place: {mac.upper(): address for mac, address in server.reservations.items()}
            for place, server in self._servers.items()
        }

    def lease(self, bridge: str, vlan: int | None, mac: str) -> IPv4Interface | None:
        """None without a server, or once its pool has run out."""
        server = self._servers.get((bridge, vlan))
        if server is None:
            return None
        leases = self._leases[bridge, vlan]
        free = (address for address in server.pool if address not in leases.values())
        address = leases.get(mac) or next(free, None)
        if address is None:
            return None
        leases[mac] = address
        return IPv4Interface(f"{address}/{server.network.prefixlen}")
