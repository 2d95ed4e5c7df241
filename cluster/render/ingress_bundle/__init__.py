"""The files that turn a Debian or Ubuntu host into the cluster's ingress."""

import base64
import shlex
from dataclasses import dataclass, field
from importlib import resources
from ipaddress import IPv4Network

from cluster.render.addons.haproxy import NAME
from cluster.render.ingress_bundle.bird import bird_config
from cluster.render.ingress_bundle.unit import unit_file
from cluster.render.kubeconfig import kubeconfig_text
from cluster.spec.addons.haproxy import Haproxy

UNIT, BIRD, KUBECONFIG, SCRIPT = "haproxy-ingress.service", "bird.conf", "kubeconfig", "install.sh"
MODES = {UNIT: 0o644, BIRD: 0o644, KUBECONFIG: 0o600, SCRIPT: 0o755}
MARK = "# Written by `just ingress-bundle`. Edit the cluster's config, not this file.\n"
"""Tells our files from those that must not be overwritten."""


@dataclass(frozen=True)
class Account:
    cluster: str
    server: str
    authority: str
    """In PEM."""
    token: str = field(repr=False)


def bundle(haproxy: Haproxy, pods: IPv4Network, account: Account) -> dict[str, str]:
    files = {UNIT: MARK + unit_file(haproxy), KUBECONFIG: MARK + _kubeconfig(account)}
    if haproxy.bgp and haproxy.address:
        files[BIRD] = MARK + bird_config(haproxy.address, haproxy.bgp, pods)
    return files | {SCRIPT: _script(haproxy, account.cluster, BIRD in files)}


def _kubeconfig(account: Account) -> str:
    authority = base64.b64encode(account.authority.encode()).decode()
    identity = {"token": account.token}
    return kubeconfig_text(account.cluster, account.server, authority, NAME, identity)


def _script(haproxy: Haproxy, cluster: str, with_bird: bool) -> str:
    settings = {
        "cluster": cluster,
        "address": str(haproxy.address),
        "version": haproxy.version,
        "series": haproxy.series,
        "archive": haproxy.archive,
        "archive_url": haproxy.archive_url,
        "with_bird": str(with_bird).lower(),
        "mark": MARK.strip(),
    }
    assignments = "".join(f"{name}={shlex.quote(value)}\n" for name, value in settings.items())
    shebang, body = resources.files(__name__).joinpath(SCRIPT).read_text().split("\n", 1)
    return f"{shebang}\n{MARK}{assignments}\n{body}"
