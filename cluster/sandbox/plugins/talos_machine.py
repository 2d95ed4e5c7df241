"""The resources that call a node. None is ever replaced, and a refresh sees no drift."""

import hashlib
from datetime import timedelta

import yaml

from cluster.sandbox.plugins.base import UNKNOWN, PluginError, Props, Resource, Stored, has_unknowns
from cluster.sandbox.plugins.talos_client import NodeClient, seconds
from cluster.sandbox.plugins.talos_configuration import patched
from cluster.sandbox.plugins.talos_secrets import expires_within

_CREDENTIALS = ("clientConfiguration.clientKey", "clientConfigurationWo")
_MODES = ("auto", "reboot", "no_reboot", "staged", "staged_if_needing_reboot")
_APPLY = ("apply-config", "--file=/dev/stdin")


class ConfigurationApply(Resource[Props]):
    args = "machine.ConfigurationApplyArgs"
    schema_version = 1
    computed = ("machineConfiguration", "machineConfigurationHash", "resolvedApplyMode")
    sensitive = (
        *_CREDENTIALS,
        "machineConfiguration",
        "machineConfigurationInput",
        "machineConfigurationInputWo",
    )

    def check(self, old_inputs: Props, inputs: Props) -> Props:
        _exactly_one(inputs, "clientConfiguration")
        _exactly_one(inputs, "machineConfigurationInput")
        if inputs.get("applyMode") not in (*_MODES, None, UNKNOWN):
            raise PluginError(f"applyMode: value must be one of: {', '.join(_MODES)}")
        return inputs

    def diff(self, old: Stored, inputs: Props) -> list[str]:
        """An output that a newer plugin has added is a change, and no `ignore_changes` hides it."""
        return super().diff(old, inputs) + [key for key in self.computed if key not in old.outputs]

    def preview(self, old: Stored | None, inputs: Props) -> Props:
        outputs = super().preview(old, _with_endpoint(inputs))
        if has_unknowns([_config_input(inputs), inputs.get("configPatches")]):
            return outputs | {"machineConfiguration": UNKNOWN}
        return outputs | _rendered(inputs)

    def create(self, inputs: Props) -> tuple[str, Props]:
        return "machine_configuration_apply", self._apply(inputs, "create")

    def update(self, old: Stored, inputs: Props) -> Props:
        return self._apply(inputs, "update")

    def delete(self, old: Stored) -> None:
        if (old.outputs.get("onDestroy") or {}).get("reset"):
            raise PluginError("the sandbox does not simulate onDestroy.reset")

    def _apply(self, inputs: Props, operation: str) -> Props:
        client, rendered = NodeClient(inputs, operation), _rendered(inputs)
        config = rendered["machineConfiguration"]
        mode = asked = inputs.get("applyMode") or "auto"
        if asked == "staged_if_needing_reboot":
            # A failed dry run falls back to `auto`. 1.12's maintenance reply reads as REBOOT.
            trial = client.once(*_APPLY, "--dry-run", config=config)
            reboots = "with a reboot" in trial.stderr or "in maintenance mode" in trial.stderr
            mode = "staged" if reboots and not trial.returncode else "auto"
        flag = f"--mode={mode.replace('_', '-')}"
        client.until_done("Error applying configuration", *_APPLY, flag, config=config)
        _record_timeouts(inputs, "create", "update", "delete")
        return _with_endpoint(inputs) | rendered | {"applyMode": asked, "resolvedApplyMode": mode}


class Bootstrap(Resource[Props]):
    """Only a create calls the node."""

    args = "machine.BootstrapArgs"
    schema_version = 1
    sensitive = _CREDENTIALS

    def check(self, old_inputs: Props, inputs: Props) -> Props:
        _exactly_one(inputs, "clientConfiguration")
        return inputs

    def preview(self, old: Stored | None, inputs: Props) -> Props:
        return _with_endpoint(inputs)

    def create(self, inputs: Props) -> tuple[str, Props]:
        NodeClient(inputs, "create").until_done("Error bootstrapping node", "bootstrap")
        return "machine_bootstrap", _with_endpoint(inputs)

    def update(self, old: Stored, inputs: Props) -> Props:
        return _with_endpoint(inputs)


class Kubeconfig(Resource[Props]):
    """Fetched again only when its certificate runs out, whatever else has changed."""

    args = "cluster.KubeconfigArgs"
    schema_version = 1
    computed = ("kubeconfigRaw", "kubernetesClientConfiguration")
    sensitive = (*_CREDENTIALS, "kubeconfigRaw", "kubernetesClientConfiguration.clientKey")

    def diff(self, old: Stored, inputs: Props) -> list[str]:
        return super().diff(old, inputs) + (["kubeconfigRaw"] if _is_due(old, inputs) else [])

    def preview(self, old: Stored | None, inputs: Props) -> Props:
        kept = old if old and not _is_due(old, inputs) else None
        return super().preview(kept, _with_renewal(inputs))

    def create(self, inputs: Props) -> tuple[str, Props]:
        return self._fetch(inputs, "create")

    def update(self, old: Stored, inputs: Props) -> Props:
        if _is_due(old, inputs):
            return self._fetch(inputs, "update")[1]
        return self.preview(old, inputs)

    def _fetch(self, inputs: Props, operation: str) -> tuple[str, Props]:
        client = NodeClient(inputs, operation)
        raw = client.until_done("failed to retrieve kubeconfig", "kubeconfig", "-")
        _record_timeouts(inputs, "create", "update")
        parsed = yaml.safe_load(raw)
        cluster, user = parsed["clusters"][0], parsed["users"][0]["user"]
        access = {
            "host": cluster["cluster"]["server"],
            "caCertificate": cluster["cluster"]["certificate-authority-data"],
            "clientCertificate": user["client-certificate-data"],
            "clientKey": user["client-key-data"],
        }
        fetched = {"kubeconfigRaw": raw, "kubernetesClientConfiguration": access}
        return cluster["name"], _with_renewal(inputs) | fetched


def _exactly_one(inputs: Props, key: str) -> None:
    if (inputs.get(key) is None) == (inputs.get(f"{key}Wo") is None):
        raise PluginError(f"Exactly one of {key} or {key}Wo must be provided")


def _record_timeouts(inputs: Props, *keys: str) -> None:
    """The bridge fails a check of its own state on a partial object, after the call was made."""
    if (timeouts := inputs.get("timeouts")) and not all(map(timeouts.get, keys)):
        raise PluginError("recovered raw state does not byte-for-byte match the original raw state")


def _with_endpoint(inputs: Props) -> Props:
    """The outputs that repeat the inputs, of which the write-only ones are left out."""
    stored = {key: value for key, value in inputs.items() if not key.endswith("Wo")}
    return stored | {"endpoint": inputs.get("endpoint") or inputs["node"]}


def _with_renewal(inputs: Props) -> Props:
    return {"certificateRenewalDuration": "720h"} | _with_endpoint(inputs)


def _config_input(inputs: Props) -> str:
    return str(inputs.get("machineConfigurationInput") or inputs.get("machineConfigurationInputWo"))


def _rendered(inputs: Props) -> Props:
    config = patched(_config_input(inputs), inputs.get("configPatches") or [])
    digest = hashlib.sha256(config.encode()).hexdigest()
    return {"machineConfiguration": config, "machineConfigurationHash": digest}


def _is_due(old: Stored, inputs: Props) -> bool:
    renewal = _with_renewal(inputs)["certificateRenewalDuration"]
    certificate = old.outputs["kubernetesClientConfiguration"]["clientCertificate"]
    return renewal != UNKNOWN and expires_within(certificate, timedelta(seconds=seconds(renewal)))
