"""The cluster that a Kubernetes provider points at, reached through kubectl and helm."""

import contextlib
import os
import secrets
import subprocess
import tempfile
from pathlib import Path

import yaml

from cluster.sandbox.lifeline import tied_to_us
from cluster.sandbox.plugins.base import UNKNOWN, PluginError, Props

_SWITCHES = {
    "deleteUnreachable": "PULUMI_K8S_DELETE_UNREACHABLE",
    "enableConfigMapMutable": "PULUMI_K8S_ENABLE_CONFIGMAP_MUTABLE",
    "enableSecretMutable": "PULUMI_K8S_ENABLE_SECRET_MUTABLE",
    "upsertExistingObjects": "PULUMI_K8S_UPSERT_EXISTING_OBJECTS",
}


class Cluster:
    """Without a kubeconfig it is the user's own. Whether it answers is decided once, here."""

    def __init__(self, config: Props) -> None:
        self._config = config
        self.namespace: str = config.get("namespace") or "default"
        self.unreachable: str | None = "the provider's configuration is not known yet"
        if UNKNOWN not in config.values():
            probe = self.run("kubectl", "get", "--raw=/version", "--request-timeout=10s")
            self.unreachable = probe.stderr.strip() if probe.returncode else None

    def has(self, switch: str) -> bool:
        return bool(self._config.get(switch, os.environ.get(_SWITCHES[switch]) == "true"))

    def require_reachable(
        self, failure: str = "configured Kubernetes cluster is unreachable"
    ) -> None:
        if self.unreachable:
            raise PluginError(f"{failure}: {self.unreachable}")

    def is_given_up(self) -> bool:
        """For a refresh or delete: whether to drop the resource without asking the cluster."""
        if self.unreachable and self.has("deleteUnreachable"):
            return True
        self.require_reachable()
        return False

    def run(self, tool: str, *arguments: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        with tempfile.TemporaryDirectory() as folder:
            environment = os.environ | {"HELM_CACHE_HOME": folder, "KUBECACHEDIR": folder}
            if kubeconfig := _kubeconfig_text(self._config):
                environment["KUBECONFIG"] = f"{folder}/kubeconfig"
                Path(environment["KUBECONFIG"]).touch(mode=0o600)
                Path(environment["KUBECONFIG"]).write_text(kubeconfig)
            flag = "--kube-context" if tool == "helm" else "--context"
            context = [f"{flag}={name}"] if (name := self._config.get("context")) else []
            return subprocess.run(
                # The real plugin holds Helm within it. Killed, it leaves a pending release, which
                # the helm command would finish or mark as failed.
                tied_to_us(tool, *context, *arguments),
                start_new_session=True,
                input=stdin,
                env=environment,
                capture_output=True,
                text=True,
            )

    def output(self, tool: str, *arguments: str, stdin: str = "") -> str:
        result = self.run(tool, *arguments, stdin=stdin)
        if result.returncode:
            raise PluginError(result.stderr.strip())
        return result.stdout


def active_cluster(config: Props) -> Props | None:
    """The server and CA that the provider's settings select."""
    kubeconfig = yaml.safe_load(_kubeconfig_text(config))
    if not isinstance(kubeconfig, dict):
        return None

    def entry(kind: str, name: object) -> Props:
        listed = kubeconfig.get(f"{kind}s") or []
        return next((each[kind] for each in listed if each["name"] == name), {})

    context = entry("context", config.get("context") or kubeconfig.get("current-context"))
    return entry("cluster", config.get("cluster") or context.get("cluster"))


def autoname(resource_name: str) -> str:
    return f"{resource_name}-{secrets.token_hex(4)}"


def _kubeconfig_text(config: Props) -> str:
    """The setting holds either the file's text or its path."""
    given = config.get("kubeconfig") or ""
    if not isinstance(given, str):
        return yaml.safe_dump(given)
    with contextlib.suppress(OSError):
        return Path(given).expanduser().read_text()
    return given
