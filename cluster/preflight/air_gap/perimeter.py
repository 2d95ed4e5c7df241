"""Whether a host lies inside the site, judged by its name alone: nothing is looked up."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

from cluster.spec.load import Spec
from cluster.spec.problems import Problem
from cluster.spec.source import KeyPath

_PRIVATE_DOMAINS = """
    corp home home.arpa internal intranet lab lan local localdomain localhost private svc test
""".split()  # noqa: SIM905
_PUBLIC_DOMAINS = """
    amazonaws.com apple.com azurecr.io bitnami.com cilium.io cloudflare.com docker.com docker.io
    ecr.aws fluxcd.io gcr.io ghcr.io github.com github.io githubusercontent.com gitlab.com
    google.com googleapis.com helm.sh jetstack.io k8s.io longhorn.io microsoft.com nist.gov
    ntp.org nvcr.io nvidia.com pkg.dev quay.io siderolabs.com siderolabs.io sigstore.dev
    talos.dev tigera.io ubuntu.com windows.com
""".split()  # noqa: SIM905
_SITE_PREFIX = 16


@dataclass(frozen=True)
class Connection:
    host: str
    key: KeyPath
    action: str
    """What is done with the host, like "nodes take the time from"."""
    remedy: str
    is_certain: bool = True


class Perimeter:
    def __init__(self, spec: Spec, search_domains: Iterable[str] = ()) -> None:
        network = spec.config.network
        self._source = spec.config_source
        self._named = {
            host_of(each) for each in (*spec.config.proxmox.urls, network.endpoint or "")
        }
        self._domains = {
            *_PRIVATE_DOMAINS,
            *network.search_domains,
            *search_domains,
            *map(_organization, self._named),
        }
        # A campus may use public addresses inside.
        self._network = network.cidr.supernet(max(network.cidr.prefixlen - _SITE_PREFIX, 0))

    def contains(self, host: str) -> bool | None:
        """Return whether the host lies inside the site, or None if its name does not tell."""
        if host in self._named:
            return True
        try:
            address = ip_address(host)
        except ValueError:
            if _is_under(host, _PUBLIC_DOMAINS):
                return False
            return True if "." not in host or _is_under(host, self._domains) else None
        return not address.is_global or address in self._network

    def judge(self, connection: Connection) -> Iterator[Problem]:
        """Yield an error if the connection surely leaves the site, and a warning if it may."""
        inside, remedy = self.contains(connection.host), connection.remedy
        if inside:
            return
        where = "is on the internet" if inside is False else "may be on the internet"
        if inside is None:
            remedy += " If it is your own, add its domain to `network.search_domains`."
        message = f"{connection.action} {connection.host}, which {where}."
        is_warning = inside is None or not connection.is_certain
        yield self._source.problem(connection.key, message, remedy, is_warning)


def host_of(address: str) -> str:
    """Return the host of a URL or of a name with a port. It never raises or keeps a password."""
    authority = re.split(r"[/?#]", re.sub(r"^[\w+.-]+://", "", address))[0].rpartition("@")[2]
    if authority.startswith("["):
        return authority[1:].partition("]")[0]
    host = authority if authority.count(":") > 1 else authority.partition(":")[0]
    return host.lower().rstrip(".")


def texts_in(tree: Any, path: KeyPath = ()) -> Iterator[tuple[KeyPath, str]]:
    if isinstance(tree, dict | list | tuple):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from texts_in(value, (*path, key))
    elif isinstance(tree, str) and tree:
        yield path, str(tree)


def _is_under(host: str, domains: Iterable[str]) -> bool:
    return any(f".{host}".endswith(f".{domain}") for domain in domains)


def _organization(host: str) -> str:
    """Return the organization's domain, like example.com or example.co.uk, of a host under it."""
    labels = 3 if re.search(r"\.(ac|co|com|edu|gov|net|org)\.[a-z]{2}$", host) else 2
    return ".".join(host.split(".")[-labels:])
