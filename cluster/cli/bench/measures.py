"""Each measure is a ratio of two costs from the same run, so that machines can be compared."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path

import yaml

from cluster.cli.bench import literal
from cluster.cli.bench.timing import Cost, cost_of, medians
from cluster.cli.sandbox import new_sandbox
from cluster.sandbox.pace import FIRST_BUILD, Pace
from cluster.sandbox.plugin_home import PluginChoice
from cluster.sandbox.session import STACK, Sandbox

_UP = ("pulumi", "up", "--yes", "--skip-preview")
_PREVIEW = ("pulumi", "preview", "--expect-no-changes", f"--stack={STACK}")
_CHECK = ("talos-proxmox", "check")
_HEALTH = ("talos-proxmox", "talos-health")
_FIRST_ADDRESS = IPv4Address("10.0.0.11")


@dataclass(frozen=True)
class Figure:
    measure: str
    value: float
    against: float
    unit: str
    target: float

    @property
    def ratio(self) -> float:
        return self.value / self.against


@dataclass(frozen=True)
class Bench:
    versions: Path
    plugins: PluginChoice
    runs: int

    def first_up(self) -> Iterator[Figure]:
        with self._site(6, Pace.REAL) as box:
            seconds = cost_of(box, *_UP).seconds
        yield Figure("First up, against its waits", seconds, sum(FIRST_BUILD.values()), "s", 1.2)

    def preview(self) -> Iterator[Figure]:
        with self._site(6) as box:
            cost_of(box, *_UP)
            cost_of(box, "python", "-m", literal.__name__)
            ours, plain = medians(box, self.runs, _PREVIEW, (*_PREVIEW, "--cwd", literal.FOLDER))
        yield Figure("Preview, against literal values", ours.seconds, plain.seconds, "s", 1.3)

    def growth(self) -> Iterator[Figure]:
        few, many = self._built(6), self._built(60)
        for name, small, large in zip(("Preview", "check"), few, many, strict=False):
            measure = f"{name}, 60 nodes against 6"
            yield Figure(measure, large.seconds, small.seconds, "s", 4)
            yield Figure(measure, large.mebibytes, small.mebibytes, "MiB", 2)
        yield Figure("talos-health, 60 against 6", many[2].seconds, few[2].seconds, "s", 3)

    def large_config(self) -> Iterator[Figure]:
        with self._site(6) as box:
            for count in (50, 500):
                (box.project / f"{count}.yml").write_text(_config(count))
            commands = ((*_CHECK, f"--config={count}.yml") for count in (50, 500))
            small, large = medians(box, self.runs, *commands)
        yield Figure("check, 500 nodes against 50", large.seconds, small.seconds, "s", 10)

    def _built(self, count: int) -> list[Cost]:
        with self._site(count) as box:
            cost_of(box, *_UP)
            return medians(box, self.runs, _PREVIEW, _CHECK, _HEALTH)

    @contextlib.contextmanager
    def _site(self, count: int, pace: Pace = Pace.INSTANT) -> Iterator[Sandbox]:
        with tempfile.TemporaryDirectory() as folder:
            config = Path(folder, "config.yml")
            config.write_text(_config(count))
            with new_sandbox(config, self.versions, self.plugins, pace) as box:
                yield box


def _config(count: int) -> str:
    """The reference build's shape: three control planes, and workers, over three hosts."""
    nodes = [
        {"host": f"pve{index % 3 + 1}", "vmid": 101 + index, "ip": str(_FIRST_ADDRESS + index)}
        for index in range(count)
    ]
    link = {"cluster": {"bridge": "vmbr0", "kubeapi_vip": str(_FIRST_ADDRESS - 1)}}
    storages = {"storage": "local-lvm", "iso_storage": "local"}
    workers = {f"worker-{number}": node for number, node in enumerate(nodes[3:], 1)}
    return yaml.safe_dump(
        {
            "name": "bench",
            "proxmox": {"url": "https://pve1.example.net:8006", **storages, "network": link},
            "network": {"cidr": "10.0.0.0/22", "pod_cidr": "10.240.0.0/14"},
            "controlplane": {"nodes": {f"cp-{n}": node for n, node in enumerate(nodes[:3], 1)}},
            "workers": {"general": {"nodes": workers}},
        }
    )
