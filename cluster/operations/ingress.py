"""Write the ingress host's bundle, with the token that the cluster issued for it."""

import base64
from collections.abc import Mapping
from pathlib import Path

from cluster.clients.kubernetes import Kubernetes
from cluster.clients.private import write_private
from cluster.render.addons import haproxy as addon
from cluster.render.ingress_bundle import KUBECONFIG, MARK, MODES, Account
from cluster.spec.addons.haproxy import Haproxy
from cluster.spec.problems import Failed, Problem, Refused, refuse_errors

_SECRET = f"/api/v1/namespaces/{addon.NAME}/secrets/{addon.TOKEN_SECRET}"
_AWAITED = {"IngressClass": "ingressclasses", "RoleBinding": "rolebindings"}
_AWAITED |= {"ClusterRoleBinding": "clusterrolebindings"}


def read_account(api: Kubernetes, haproxy: Haproxy, cluster: str, server: str) -> Account:
    """Refuses while the cluster lags behind the config, since the unit would then not start."""
    for manifest in (*addon.manifests(haproxy), *addon.access(haproxy)):
        kind, metadata = manifest["kind"], manifest["metadata"]
        scope = f"namespaces/{metadata['namespace']}/" if "namespace" in metadata else ""
        if kind in _AWAITED:
            path = f"{scope}{_AWAITED[kind]}/{metadata['name']}"
            if api.find(f"/apis/{manifest['apiVersion']}/{path}") is None:
                raise Refused(Problem(f"the cluster has no {path} yet.", "Run `just up` first."))
    if (secret := api.find(_SECRET)) is None:
        message = f"the Secret {addon.NAME}/{addon.TOKEN_SECRET} is gone."
        remedy = (
            "Run `just up --refresh`. To revoke the old token for good, first run "
            f"`kubectl delete serviceaccount --namespace {addon.NAME} {addon.NAME}`."
        )
        raise Refused(Problem(message, remedy))
    data = {key: base64.b64decode(value).decode() for key, value in secret.get("data", {}).items()}
    if not (data.get("token") and data.get("ca.crt")):
        raise Failed("kube-controller-manager has not issued the token yet. Try again shortly.")
    return Account(cluster, server, data["ca.crt"], data["token"])


def write_bundle(folder: Path, files: Mapping[str, str]) -> None:
    """Replaces an earlier bundle, and nothing else: the admin's kubeconfig has the same name."""
    remedy = "Name another folder."
    if folder.exists() and not folder.is_dir():
        raise Refused(Problem(f"{folder} is not a folder.", remedy))
    refuse_errors(
        Problem(f"{folder / name} is not from an earlier bundle.", remedy)
        for name in files
        if (folder / name).exists() and not _is_ours(folder / name)
    )
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not (ignored := folder / ".gitignore").exists():
        ignored.write_text(f"/{KUBECONFIG}\n")
    for name, mode in MODES.items():
        if name in files:
            write_private(folder / name, files[name])
            (folder / name).chmod(mode)
        elif _is_ours(folder / name):
            (folder / name).unlink()


def _is_ours(file: Path) -> bool:
    return file.is_file() and MARK.encode() in file.read_bytes()
