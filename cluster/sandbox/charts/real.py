"""A folder of real chart archives, which the repositories serve in place of the small charts."""

import io
import tarfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from cluster.spec.problems import Problem, Refused

_REMEDY = "Fill the folder with `helm pull`; `just artifacts` lists the charts."


@dataclass(frozen=True)
class Archive:
    metadata: dict[str, Any]
    content: bytes = field(repr=False)


RealCharts = dict[str, dict[str, Archive]]
"""By the chart's name, and then by its version."""


def read_charts(folder: Path) -> RealCharts:
    charts: RealCharts = {}
    for file in sorted(folder.glob("*.tgz")):
        archive = _read(file)
        charts.setdefault(archive.metadata["name"], {})[archive.metadata["version"]] = archive
    if not charts:
        raise Refused(Problem(f"{folder} holds no chart archive.", _REMEDY))
    return charts


def describe(charts: RealCharts) -> str:
    real = ", ".join(f"{name} {' and '.join(versions)}" for name, versions in charts.items())
    return f"real {real}; any other is a stand-in" if charts else "stand-ins"


def _read(file: Path) -> Archive:
    try:
        content = file.read_bytes()
        with tarfile.open(fileobj=io.BytesIO(content)) as packed:
            for entry in packed:
                is_own = PurePosixPath(entry.name).parts[1:] == ("Chart.yaml",)
                if is_own and (text := packed.extractfile(entry)):
                    described = yaml.safe_load(text)
                    identity = {key: str(described[key]) for key in ("name", "version")}
                    return Archive(identity | {"apiVersion": described["apiVersion"]}, content)
        cause = "it has no Chart.yaml"
    except (OSError, EOFError, tarfile.TarError, yaml.YAMLError, KeyError, TypeError):
        cause = "it is damaged"
    raise Refused(Problem(f"{file} is not a chart archive: {cause}.", _REMEDY))
