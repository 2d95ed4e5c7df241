"""helm.sh/v3 Release, through the real helm."""

import json

import yaml

from cluster.sandbox.plugins.base import (
    UNKNOWN,
    PartialFailure,
    PluginError,
    Props,
    Resource,
    Stored,
    has_unknowns,
)
from cluster.sandbox.plugins.kubernetes_client import Cluster, autoname

_AGENT = "pulumi-kubernetes"
_DEFAULT_TIMEOUT_SECONDS = 300
_SWITCHES = {
    "atomic": "--atomic",
    "dependencyUpdate": "--dependency-update",
    "disableOpenapiValidation": "--disable-openapi-validation",
    "disableWebhooks": "--no-hooks",
    "skipCrds": "--skip-crds",
    "takeOwnership": "--take-ownership",
    "waitForJobs": "--wait-for-jobs",
}
_OWN_SWITCHES = {
    "install": {"createNamespace": "--create-namespace", "replace": "--replace"},
    "upgrade": {
        "cleanupOnFail": "--cleanup-on-fail",
        "forceUpdate": "--force",
        "resetValues": "--reset-values",
        "reuseValues": "--reuse-values",
    },
}
_NOT_SIMULATED = ("postrender", "valueYamlFiles", "verify")
_STATUS = ("appVersion", "chart", "name", "namespace", "revision", "status", "version")


class Release(Resource[Cluster]):
    """Only the inputs are compared, so a change made with helm itself goes unnoticed."""

    args = "helm.v3.ReleaseArgs"
    replace_on = ("name", "namespace")

    def check(self, old_inputs: Props, inputs: Props) -> Props:
        """Downloads the chart, in previews too, and pins the version that it got."""
        for key in _NOT_SIMULATED:
            if inputs.get(key):
                raise PluginError(f"the sandbox does not simulate a Release's {key}")
        checked = inputs | {
            "name": inputs.get("name") or old_inputs.get("name") or autoname(self.name),
            "namespace": inputs.get("namespace") or self.client.namespace,
        }
        if has_unknowns(inputs):
            return checked
        shown = self.client.run("helm", "show", "chart", *_source(inputs))
        if shown.returncode:
            advice = "check the chart name and repository configuration"
            raise PluginError(f"chart: {shown.stderr.strip()}; {advice}.")
        return checked | {"version": yaml.safe_load(shown.stdout)["version"]}

    def preview(self, old: Stored | None, inputs: Props) -> Props:
        return inputs | {"status": UNKNOWN}

    def create(self, inputs: Props) -> tuple[str, Props]:
        self.client.require_reachable("can't create Helm Release with unreachable cluster")
        return _identity(inputs), self._deploy("install", inputs)

    def read(self, old: Stored) -> Stored | None:
        status = None if self.client.is_given_up() else self._status(old.outputs)
        return Stored(old.id, old.inputs, old.outputs | {"status": status}) if status else None

    def update(self, old: Stored, inputs: Props) -> Props:
        self.client.require_reachable("can't update Helm Release with unreachable cluster")
        return self._deploy("upgrade", inputs, f"--history-max={inputs.get('maxHistory', 0)}")

    def delete(self, old: Stored) -> None:
        """Fails on an unreachable cluster even with `deleteUnreachable`."""
        self.client.require_reachable("can't delete Helm Release with unreachable cluster")
        waiting = _waiting(old.outputs)
        # The plugin passes its time-out on only when it waits, so a hook may then take for ever.
        flags = waiting if "--wait" in waiting else ["--timeout=0s"]
        self.client.output("helm", "uninstall", *_target(old.outputs), *flags)

    def _deploy(self, verb: str, inputs: Props, *flags: str) -> Props:
        switches = [on for key, on in (_SWITCHES | _OWN_SWITCHES[verb]).items() if inputs.get(key)]
        result = self.client.run(
            *("helm", verb, *_target(inputs), *_source(inputs), "--values=-"),
            *(*_waiting(inputs), *switches, *flags),
            stdin=json.dumps(inputs.get("values") or {}),
        )
        outputs = inputs | {"status": self._status(inputs)}
        if outputs["status"] and "re-use a name" not in result.stderr:
            self._sign(outputs["status"])
        if not result.returncode:
            return outputs
        reason, identity = result.stderr.strip(), _identity(inputs)
        if (outputs["status"] or {}).get("status") == "failed" and "re-use a name" not in reason:
            failure = f'Helm release "{identity}" failed to initialize completely: {reason}'
            raise PartialFailure(failure, identity, outputs)
        raise PluginError(reason)

    def _sign(self, status: Props) -> None:
        """Kubernetes names the writer of a revision's Secret after the real plugin's user agent."""
        secret = f"sh.helm.release.v1.{status['name']}.v{status['revision']}"
        patch = [{"op": "replace", "path": "/metadata/managedFields/0/manager", "value": _AGENT}]
        self.client.run(
            *("kubectl", "patch", "secret", secret, f"--namespace={status['namespace']}"),
            *("--type=json", f"--patch={json.dumps(patch)}"),
        )

    def _status(self, release: Props) -> Props | None:
        result = self.client.run("helm", "get", "metadata", *_target(release), "--output=json")
        if not result.returncode:
            metadata = json.loads(result.stdout)
            return {key: metadata[key] for key in _STATUS}
        if "release: not found" in result.stderr:
            return None
        raise PluginError(result.stderr.strip())


def _identity(release: Props) -> str:
    return f"{release['namespace']}/{release['name']}"


def _target(release: Props) -> list[str]:
    return [release["name"], f"--namespace={release['namespace']}"]


def _source(release: Props) -> list[str]:
    repository = (release.get("repositoryOpts") or {}).get("repo")
    options = {"repo": repository, "version": release.get("version"), "devel": release.get("devel")}
    return [release["chart"], *(f"--{name}={value}" for name, value in options.items() if value)]


def _waiting(release: Props) -> list[str]:
    timeout = f"--timeout={release.get('timeout') or _DEFAULT_TIMEOUT_SECONDS}s"
    return (
        [timeout] if release.get("skipAwait") and not release.get("atomic") else [timeout, "--wait"]
    )
