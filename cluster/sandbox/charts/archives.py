"""Packing the charts beside this file under any version."""

import functools
import gzip
import io
import tarfile
from pathlib import Path

import yaml

_FOLDER = Path(__file__).parent
_SHARED_TEMPLATES = _FOLDER / "names.tpl"
# Cilium's chart carries the version of its images. These two count on their own.
_APP_VERSIONS = {"proxmox-cloud-controller-manager": "v0.13.1", "proxmox-csi-plugin": "v0.19.1"}


def chart_metadata(chart: str, version: str) -> dict[str, str]:
    app_version = _APP_VERSIONS.get(chart, version)
    return {"apiVersion": "v2", "name": chart, "version": version, "appVersion": app_version}


@functools.cache
def chart_archive(chart: str, version: str) -> bytes:
    """The same bytes every time, since a registry names them by their digest."""
    source = _FOLDER / chart
    files = {
        "Chart.yaml": yaml.safe_dump(chart_metadata(chart, version)).encode(),
        "templates/_names.tpl": _SHARED_TEMPLATES.read_bytes(),
    }
    for path in sorted(source.rglob("*.yaml")):
        files[path.relative_to(source).as_posix()] = path.read_bytes()
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"{chart}/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), mtime=0)
