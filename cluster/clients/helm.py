"""The real helm, and the records that it keeps in a cluster."""

import base64
import contextlib
import gzip
import json
import os
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from cluster.clients.kubernetes import Kubernetes
from cluster.clients.private import private_file
from cluster.clients.tls import system_roots
from cluster.clients.toolbox import find_tool
from cluster.spec.problems import Failed

_SECONDS = 120


class HelmError(Failed):
    pass


@contextlib.contextmanager
def pulled(chart: str, version: str, repository: str | None, roots: str = "") -> Iterator[str]:
    """Yield the chart's local path. `roots` are PEM certificates to trust beside the system's."""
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
        arguments = (chart, f"--version={version}", f"--destination={folder}", *source)
        _helm("pull", *arguments, variables=alone)
        yield str(next(Path(folder).glob("*.tgz")))


def template(path: str, name: str, namespace: str, values: dict[str, Any], kubernetes: str) -> str:
    return _helm(
        *("template", name, path, f"--namespace={namespace}", f"--kube-version={kubernetes}"),
        *("--include-crds", "--skip-tests", "--values=-"),
        given=json.dumps(values),
    )


def uninstall(name: str, namespace: str, kubeconfig: str, seconds: int) -> None:
    """Uninstall a Helm release, unless it is gone already. Each of its hooks gets `seconds`."""
    if records(Kubernetes(kubeconfig), name, namespace):
        with private_file(kubeconfig) as file:
            target = (name, f"--namespace={namespace}", f"--kubeconfig={file}")
            _helm("uninstall", *target, f"--timeout={seconds}s", seconds=2 * seconds + _SECONDS)


def records(api: Kubernetes, name: str, namespace: str, statuses: Sequence[str] = ()) -> list[str]:
    """List the paths of the Secrets that hold a release's revisions."""
    path, selector = f"/api/v1/namespaces/{namespace}/secrets", f"owner=helm,name={name}"
    if statuses:
        selector += f",status in ({','.join(statuses)})"
    found = _secrets(api, namespace, selector)
    return [f"{path}/{secret['metadata']['name']}" for secret in found]


class Revision(NamedTuple):
    version: str
    values: dict[str, Any]
    is_deployed: bool
    by_pulumi: bool
    """Whether Pulumi's plugin wrote this revision or an earlier one."""


def newest_revision(api: Kubernetes, name: str, namespace: str) -> Revision | None:
    """Read a release from Helm's records. Return None if there is none."""
    secrets = _secrets(api, namespace, f"owner=helm,name={name}")
    if not secrets:
        return None
    newest = max(secrets, key=lambda secret: int(secret["metadata"]["labels"]["version"]))
    # Helm encodes the release once, and Kubernetes does so again.
    packed = base64.b64decode(base64.b64decode(newest["data"]["release"]))
    release = json.loads(gzip.decompress(packed))
    writers = (entry for secret in secrets for entry in secret["metadata"].get("managedFields", ()))
    return Revision(
        release["chart"]["metadata"]["version"],
        release.get("config") or {},
        is_deployed=release["info"]["status"] == "deployed",
        by_pulumi=any(entry.get("manager", "").startswith("pulumi") for entry in writers),
    )


def _secrets(api: Kubernetes, namespace: str, selector: str) -> list[Any]:
    path = f"/api/v1/namespaces/{namespace}/secrets"
    return list(api.get(path, labelSelector=selector)["items"])


def forget(api: Kubernetes, name: str, namespace: str, statuses: Sequence[str] = ()) -> None:
    """Delete a release's records, and leave its objects."""
    for path in records(api, name, namespace, statuses):
        api.delete(path)


def _helm(
    *arguments: str,
    given: str = "",
    seconds: int = _SECONDS,
    variables: dict[str, str] | None = None,
) -> str:
    try:
        result = subprocess.run(
            [find_tool("helm"), *arguments],
            input=given,
            env=os.environ | (variables or {}),
            capture_output=True,
            encoding="utf-8",
            timeout=seconds,
            check=False,
        )
    except subprocess.TimeoutExpired:
        raise HelmError(f"no answer within {seconds} s") from None
    if result.returncode:
        said = result.stderr.partition("Use --debug")[0].rpartition("Error: ")[2]
        raise HelmError(" ".join(said.split()))
    return result.stdout
