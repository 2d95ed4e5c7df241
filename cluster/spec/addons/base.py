"""What every add-on has: a switch, values, and a place that its chart comes from."""

import re
from dataclasses import dataclass
from typing import Annotated, ClassVar, Literal

from pydantic import Field

from cluster.spec.fields import HelmValues, Model, from_text, invalid

KUBEPRISM_PORT = 7445
PROXMOX_CHARTS = "oci://ghcr.io/sergelogvinov/charts"

_ADDRESS = r"(https|oci)://[A-Za-z0-9.-]+(:(6[0-5]|[1-5]?[0-9]?)[0-9]{1,3})?(/[\w.~%+-]+)*/?"


def _source(text: str) -> str:
    # The value is never quoted back, since a URL may carry a password.
    if re.match(r"\w+://[^/]*@", text):
        raise invalid("carries credentials.", "Remove them, and use `helm registry login`.")
    if not text or ("://" in text and not re.fullmatch(_ADDRESS, text, re.ASCII)):
        raise invalid(
            "is not a place for charts.",
            "Give `https://host/path`, `oci://host/path`, or a folder beside the config.",
        )
    return text.rstrip("/") or text


Source = Annotated[str, from_text(_source, "oci://registry.example.net/charts")]


class Addon(Model):
    charts: ClassVar[tuple[str, ...]] = ()
    upstream: ClassVar[str] = ""

    enabled: bool = Field(True, description="Whether to install it.")
    values: HelmValues = Field({}, description="Helm values, merged over ours.")
    source: Source | None = Field(
        None, description="The repository, OCI registry or folder that holds its chart."
    )


@dataclass(frozen=True)
class Chart:
    name: str
    version: str
    source: str

    @property
    def kind(self) -> Literal["repository", "registry", "folder"]:
        if "://" not in self.source:
            return "folder"
        return "registry" if self.source.startswith("oci://") else "repository"
