"""What Proxmox has."""

import re
import ssl
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cluster.clients.proxmox import Proxmox, Unreachable, Untrusted
from cluster.clients.tls import trusting
from cluster.plan.observed import Guest, Host, Site, Storage
from cluster.spec.load import TLS_VERIFY, Spec
from cluster.spec.problems import Failed, Problem, Refused
from cluster.spec.tokens import PROXMOX_TOKEN, Token

GIB = 1 << 30

_UNAUTHORIZED, _FORBIDDEN = 401, 403
_ROLL_CALL_SECONDS = 3
_THICK_STORAGES = ("lvm", "iscsi", "iscsidirect")


def connect(spec: Spec, token: Token, url: str | None = None) -> Proxmox:
    """To `url`, or else to the first of the config's that answers."""
    return Proxmox(url or _answering_url(spec, token), token, _trust(spec))


def _answering_url(spec: Spec, token: Token) -> str:
    urls = spec.config.proxmox.urls
    if len(urls) == 1:
        return urls[0]

    def answers(url: str) -> bool:
        try:
            Proxmox(url, token, _trust(spec), _ROLL_CALL_SECONDS).get("version")
        except Failed as failure:
            return not isinstance(failure, Unreachable)
        return True

    with ThreadPoolExecutor(len(urls)) as pool:
        for url, answered in zip(urls, pool.map(answers, urls), strict=True):
            if answered:
                return url
    raise Unreachable(f"none of {', '.join(urls)} answers.")


def _trust(spec: Spec) -> ssl.SSLContext:
    return trusting(spec.proxmox_ca, spec.config.proxmox.tls_verify is not False)


def explain(spec: Spec, failure: Failed, key: str = PROXMOX_TOKEN) -> Refused:
    """A failed look at Proxmox, as a refusal that names the setting at fault."""
    source, status = spec.config_source, getattr(failure, "status", None)
    if isinstance(failure, Untrusted):
        remedy = (
            "Copy /etc/pve/pve-root-ca.pem beside the config and name it here, "
            "and make `url` use a name that the certificate has."
        )
        return Refused(source.problem(TLS_VERIFY, str(failure), remedy))
    if status == _UNAUTHORIZED:
        remedy = "It is mistyped, expired or deleted; see `just token`."
        return Refused(Problem("Proxmox rejects this token (401).", remedy, key=key))
    if status == _FORBIDDEN:
        return Refused(Problem(str(failure), "Grant what `just token` prints.", key=key))
    remedy = "Check the name and the port (usually 8006), and HTTPS_PROXY if it is set."
    return Refused(source.problem(("proxmox", "url"), str(failure), remedy))


def check_token(spec: Spec, key: str, token: Token, url: str | None = None) -> list[Problem]:
    """The add-ons start with a dead token too, and fail only when there is work to do."""
    try:
        connect(spec, token, url).get("version")
    except Failed as failure:
        return explain(spec, failure, key).problems
    return []


def check_plugin_trust(spec: Spec, token: Token, url: str) -> None:
    """The Proxmox plugin has no CA setting: it trusts only what this process does by default."""
    if spec.proxmox_ca is None:
        return
    try:
        Proxmox(url, token, trusting()).get("version")
    except Untrusted:
        raise Refused(
            spec.config_source.problem(
                TLS_VERIFY,
                "the Proxmox plugin reads no CA file but SSL_CERT_FILE, which lacks this CA.",
                "Run `just up`, or set SSL_CERT_FILE to the system's roots plus this CA.",
            )
        ) from None
    except Failed as failure:
        raise explain(spec, failure) from None


def major_version(proxmox: Proxmox) -> int:
    return int(proxmox.get("version")["release"].partition(".")[0])


def list_site(proxmox: Proxmox) -> Site:
    resources: list[dict[str, Any]] = proxmox.get("cluster", "resources")
    hosts = {
        each["node"]: Host(
            online=each.get("status") == "online",
            free_mib=(each.get("maxmem", 0) - each.get("mem", 0)) >> 20,
            memory_mib=each.get("maxmem", 0) >> 20,
        )
        for each in resources
        if each["type"] == "node"
    }
    guests = {}
    for each in resources:
        if each["type"] == "storage" and each.get("status") == "available":
            hosts[each["node"]].storages[each["storage"]] = Storage(
                content=frozenset(each.get("content", "").split(",")) - {""},
                shared=bool(each.get("shared")),
                thin=each.get("plugintype") not in _THICK_STORAGES,
                size_gib=each.get("maxdisk", 0) / GIB,
            )
        elif each["type"] in ("qemu", "lxc"):
            guests[int(each["vmid"])] = Guest(
                name=each.get("name", "?"),
                host=each["node"],
                status=each.get("status", "unknown"),
                tags=frozenset(re.findall(r"[^;, ]+", each.get("tags", ""))),
                memory_mib=each.get("maxmem", 0) >> 20,
                lock=each.get("lock"),
            )
    return Site(hosts, guests, url=proxmox.url)
