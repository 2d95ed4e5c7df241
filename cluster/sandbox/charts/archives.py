"""Packing the charts beside this file under any version."""

import base64
import functools
import gzip
import hashlib
import io
import json
import tarfile
from pathlib import Path

import yaml

from cluster.sandbox.charts.catalog import KNOWN
from cluster.sandbox.charts.crds import definitions

_FOLDER = Path(__file__).parent
_SHARED_TEMPLATES = _FOLDER / "names.tpl"
_RELEASE_LIMIT_BYTES = 1 << 20


def chart_metadata(chart: str, version: str) -> dict[str, str]:
    app_version = KNOWN[chart].app_version.format(version=version) if chart in KNOWN else version
    return {"apiVersion": "v2", "name": chart, "version": version, "appVersion": app_version}


@functools.cache
def chart_archive(chart: str, version: str) -> bytes:
    """The same bytes every time, since a registry names them by their digest."""
    known, metadata = KNOWN.get(chart), chart_metadata(chart, version)
    source = _FOLDER / (chart if known else "generic")
    files = {
        "Chart.yaml": yaml.safe_dump(metadata).encode(),
        "templates/_names.tpl": _SHARED_TEMPLATES.read_bytes(),
    }
    for path in sorted(source.rglob("*.yaml")):
        files[path.relative_to(source).as_posix()] = path.read_bytes()
    if known and known.tag_in_values:
        tags = known.tag_in_values.encode(), metadata["appVersion"].encode()
        files["values.yaml"] = files["values.yaml"].replace(*tags)
    # Cilium's come from its operator.
    for each in definitions(chart) if known and chart != "cilium" else []:
        files[f"templates/{each['metadata']['name']}.yaml"] = json.dumps(each, indent=1).encode()
    if known and known.outgrows_a_release and version.startswith(known.outgrows_a_release):
        ballast = base64.b64encode(hashlib.shake_256().digest(_RELEASE_LIMIT_BYTES))
        files["templates/_ballast.tpl"] = b"{{/* %s */}}" % ballast
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"{chart}/{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), mtime=0)
