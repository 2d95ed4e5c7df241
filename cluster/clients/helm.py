"""The real helm, for rendering a chart without a cluster."""

import contextlib
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cluster.clients.tls import system_roots
from cluster.clients.toolbox import find_tool
from cluster.spec.problems import Failed

_SECONDS = 120


class HelmError(Failed):
    pass


@contextlib.contextmanager
def pulled(chart: str, version: str, repository: str | None, roots: str = "") -> Iterator[str]:
    """The chart as a local path. `roots` are PEM certificates to trust beside the system's."""
    if chart.startswith("./"):
        yield chart
        return
    with tempfile.TemporaryDirectory() as folder:
        source = [f"--repo={repository}"] if repository else []
        if roots:
            bundle = Path(folder, "roots.pem")
            bundle.write_bytes(system_roots().read_bytes() + b"\n" + roots.encode())
            source.append(f"--ca-file={bundle}")
        # With `--repo`, helm still insists on a cached index of every repository that it knows.
        alone = {"HELM_REPOSITORY_CONFIG": f"{folder}/none", "HELM_REPOSITORY_CACHE": folder}
        _helm("pull", chart, f"--version={version}", f"--destination={folder}", *source, **alone)
        yield str(next(Path(folder).glob("*.tgz")))


def template(path: str, name: str, namespace: str, values: dict[str, Any], kubernetes: str) -> str:
    return _helm(
        *("template", name, path, f"--namespace={namespace}", f"--kube-version={kubernetes}"),
        *("--include-crds", "--skip-tests", "--values=-"),
        given=json.dumps(values),
    )


def _helm(*arguments: str, given: str = "", **variables: str) -> str:
    try:
        result = subprocess.run(
            [find_tool("helm"), *arguments],
            input=given,
            env=os.environ | variables,
            capture_output=True,
            encoding="utf-8",
            timeout=_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise HelmError(f"no answer within {_SECONDS} s") from None
    if result.returncode:
        said = result.stderr.partition("Use --debug")[0].rpartition("Error: ")[2]
        raise HelmError(" ".join(said.split()))
    return result.stdout
