"""The systemd unit of the controller, which starts HAProxy itself."""

import re

from cluster.render.addons.haproxy import NAME, watched_namespaces
from cluster.spec.addons.haproxy import Haproxy

_ESCAPES = {"\\": "\\\\", '"': '\\"', "%": "%%", "$": "$$"}


def unit_file(haproxy: Haproxy) -> str:
    arguments = " \\\n    ".join(map(_quoted, _arguments(haproxy)))
    # No ExecReload: SIGHUP would end the controller, which reloads HAProxy by itself.
    return f"""\
[Unit]
Description=HAProxy ingress controller for Kubernetes
Wants=network-online.target
After=network-online.target bird.service haproxy.service
Conflicts=haproxy.service
# The controller exits while the Kubernetes API is away, however long that takes.
StartLimitIntervalSec=0

[Service]
ExecStart=/usr/local/bin/haproxy-ingress-controller \\
    --kubeconfig=${{CREDENTIALS_DIRECTORY}}/kubeconfig \\
    {arguments}
Restart=always
RestartSec=5
KillMode=mixed
LimitNOFILE=65536
LoadCredential=kubeconfig:/etc/haproxy-ingress/kubeconfig
DynamicUser=yes
StateDirectory=haproxy-ingress
StateDirectoryMode=0700
RuntimeDirectory=haproxy-ingress
RuntimeDirectoryMode=0700
AmbientCapabilities=CAP_NET_BIND_SERVICE
CapabilityBoundingSet=CAP_NET_BIND_SERVICE

[Install]
WantedBy=multi-user.target
"""


def _arguments(haproxy: Haproxy) -> list[str]:
    """The user's come last, since the last of a repeated flag wins."""
    return [
        "--external",
        "--program=/usr/sbin/haproxy",
        "--config-dir=/var/lib/haproxy-ingress",
        "--runtime-dir=/run/haproxy-ingress",
        f"--configmap={NAME}/{NAME}",
        f"--publish-service={NAME}/{NAME}",
        f"--ingress.class={haproxy.ingress_class}",
        "--disable-ipv6",
        "--http-bind-port=80",
        "--https-bind-port=443",
        *(f"--namespace-whitelist={name}" for name in watched_namespaces(haproxy)),
        *haproxy.arguments,
    ]


def _quoted(argument: str) -> str:
    """One word of a command line, in which systemd expands nothing."""
    if re.fullmatch(r"[\w./:=-]+", argument, re.ASCII):
        return argument
    return f'"{"".join(map(_escaped, argument))}"'


def _escaped(character: str) -> str:
    if character.isprintable():
        return _ESCAPES.get(character, character)
    return "".join(f"\\x{byte:02x}" for byte in character.encode(errors="replace"))
