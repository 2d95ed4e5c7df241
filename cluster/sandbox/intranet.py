"""The servers that a site has of its own, and whether it has a way out."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from urllib.parse import urlsplit

from cluster.sandbox.pki import KeyPair


@dataclass(frozen=True)
class Intranet:
    air_gapped: bool = False
    servers: frozenset[str] = frozenset()
    """Names of registries, chart mirrors and time servers. Private addresses are inside anyway."""
    factory_url: str | None = None
    authority: KeyPair | None = None
    """The private CA of all these servers. Without one, the public roots vouch for them."""
    stands_for: bytes = b""
    """PEM roots that count as `authority` on a node: those of the real site."""
    logins: Mapping[str, tuple[str, str]] = field(default_factory=dict, repr=False)
    """The user and password that a registry demands, by `host[:port]`."""

    def has(self, host: str) -> bool:
        if host in self.servers or host == urlsplit(self.factory_url or "").hostname:
            return True
        return is_address(host) and not ip_address(host).is_global


def is_address(host: str) -> bool:
    try:
        ip_address(host)
    except ValueError:
        return False
    return True
