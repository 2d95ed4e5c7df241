"""What the table of edits is made of."""

from collections.abc import Callable
from dataclasses import dataclass, field

from tests.edits.look import APPS

OTHER_CHARTS = "https://other-charts.example.net"


@dataclass(frozen=True)
class Row:
    """An edit, and what a look at the site must show without it and with it."""

    keys: str
    edit: dict
    read: Callable
    before: object
    after: object
    waits: bool = False
    """Whether it shows only after `just restart`."""
    stays: bool = False
    """Whether the site keeps it after the edit back, as the verdict must then say."""
    refusal: str = ""
    """For an edit that cannot be taken back: the words with which that is refused."""
    pins: dict = field(default_factory=dict)
    """Edits to versions.yaml."""


@dataclass(frozen=True)
class Cluster:
    config: dict
    """Edits to the reference config."""
    room: dict
    """More edits, from which only the site and the tokens are made, so that every row fits."""


@dataclass(frozen=True, eq=False)
class Round:
    """Rows that share their runs of `just up`, since a run for each would take half an hour."""

    name: str
    cluster: Cluster
    rows: list[Row]


def pin(chart, before, after, release=None, refusal=""):
    def read(site):
        return site.chart_version(release or chart)

    pins = {f"charts/{chart}": after}
    return Row(f"charts.{chart}", {}, read, before, after, refusal=refusal, pins=pins)


def key(name, value, read, before, after, **options):
    """A row for a key whose name is its path. What stands in `<…>` is a name of ours."""
    parts = name.split(".")
    general = ".".join("<name>" if part.startswith("<") else part for part in parts)
    path = "/".join(part.strip("<>") for part in parts)
    return Row(general, {path: value}, read, before, after, **options)


def option(vm, name):
    return lambda site: site.option(vm, name)


def exists(api, plural, name):
    return lambda site: name in site.objects(api, plural)


def source(addon, chart, upstream):
    def read(site):
        return site.chart_server(chart)

    return key(f"addons.{addon}.source", OTHER_CHARTS, read, upstream, "other-charts.example.net")


def switched_off(addon, plural, name, api=APPS):
    return key(f"addons.{addon}.enabled", False, exists(api, plural, name), True, False)


def link_mtu(node, name):
    def read(site):
        nic = site.properties(node, name)["virtio"].lower()
        links = site.talos(node, "links").values()
        return next(link["mtu"] for link in links if link["hardwareAddr"] == nic)

    return read
