"""`addons.haproxy`: an ingress controller on a host outside the cluster."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from cluster.spec import fields
from cluster.spec.addons.bgp import Bgp
from cluster.spec.source import KeyPath

HAPROXY: KeyPath = ("addons", "haproxy")
HAPROXY_RELEASES = ("haproxy", "haproxy-access")

# These must agree with what is made in the cluster.
_OUR_FLAGS = {
    "--configmap": "Put the settings under `config`.",
    "--ingress.class": "Set `ingress_class`.",
    "--namespace-whitelist": "List them under `namespaces`.",
    "--kubeconfig": "Remove it: the bundle brings its own.",
}


def _argument(text: str) -> str:
    if not text.startswith("--") or "\0" in text:
        raise fields.invalid(f"{text!r} is not a flag.", "Write it like `--https-bind-port=8443`.")
    flag = text.partition("=")[0]
    if flag in _OUR_FLAGS:
        raise fields.invalid(f"{flag} is set for you.", _OUR_FLAGS[flag])
    if len(flag.split()) > 1:
        # The controller would take it for an unknown flag, and it ignores those.
        raise fields.invalid(f"{text!r} is not one flag.", "Join flag and value with `=`.")
    return text


def _text(value: Any) -> str:
    if not isinstance(value, str):
        raise fields.invalid("must be text.", "Write one value, or a `|` block.")
    return str(value)


_Argument = Annotated[str, fields.from_text(_argument, "--prometheus")]
_Setting = Annotated[
    str, fields.matching(r"[\w.-]{1,253}", "a setting", "letters, digits and `-`", "ssl-redirect")
]
_Version = Annotated[
    str, fields.matching(r"[0-9]+\.[0-9]+\.[0-9]+", "a full version", "three numbers", "3.2.11")
]


class Haproxy(fields.Model):
    enabled: bool = Field(True, description="Whether to prepare the cluster for it.")
    address: fields.Address | None = Field(None, description="The ingress host's address.")
    bgp: Bgp | None = Field(
        None, description="How the host learns the pods' routes; without it, it runs no BIRD."
    )
    ingress_class: fields.Name = Field("haproxy", description="The IngressClass's name.")
    default_class: bool = Field(False, description="Whether Ingresses without a class get it.")
    namespaces: tuple[fields.Name, ...] = Field(
        (), description="A list of the namespaces that it may read; by default all."
    )
    config: dict[_Setting, Annotated[str, BeforeValidator(_text)]] = Field(
        {}, description="The controller's ConfigMap, like `ssl-redirect: true`."
    )
    arguments: tuple[_Argument, ...] = Field(
        (), description="A list of more flags for the controller, like `--prometheus`."
    )
    version: _Version = Field("3.2.11", description="The controller's version.")

    @property
    def series(self) -> str:
        """The HAProxy that this controller writes its config for."""
        return self.version.rpartition(".")[0]

    @property
    def archive(self) -> str:
        return f"haproxy-ingress-controller_{self.version}_Linux_x86_64.tar.gz"

    @property
    def archive_url(self) -> str:
        releases = "https://github.com/haproxytech/kubernetes-ingress/releases"
        return f"{releases}/download/v{self.version}/{self.archive}"
