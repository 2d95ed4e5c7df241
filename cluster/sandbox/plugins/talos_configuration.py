"""The two functions that write configs. The bridge marks nothing in their results as secret."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import ClassVar

import yaml

from cluster.sandbox.plugins.base import Function, PluginError, Props
from cluster.sandbox.plugins.talos_secrets import DEFAULT_CONTRACT, as_bundle
from cluster.sandbox.talos.config import split_for_talosctl
from cluster.sandbox.talos.talosctl import talosctl

_PLUGIN_MINOR = (1, 13)
_DEFAULTS: Props = {"talosVersion": DEFAULT_CONTRACT, "kubernetesVersion": "1.36.0"}
_INSTALLER = "ghcr.io/siderolabs/installer:v1.13.0"
_PATCH_FLAGS = {"controlplane": "--config-patch-control-plane", "worker": "--config-patch-worker"}


class MachineConfiguration(Function[Props]):
    """Like the real one, it validates nothing."""

    arguments: ClassVar[Mapping[str, str | None]] = {
        "machineSecrets": "machine.MachineSecretsArgs",
        **dict.fromkeys(("clusterEndpoint", "clusterName", "configPatches", "docs", "examples")),
        **dict.fromkeys(("kubernetesVersion", "machineType", "talosVersion")),
    }

    def invoke(self, arguments: Props) -> Props:
        _require(arguments, "clusterEndpoint", "clusterName", "machineSecrets", "machineType")
        given = _DEFAULTS | {key: value for key, value in arguments.items() if value is not None}
        if given["machineType"] not in _PATCH_FLAGS:
            raise PluginError('machineType: value must be one of: ["controlplane" "worker"]')
        with tempfile.TemporaryDirectory() as folder:
            secrets = Path(folder, "secrets.yaml")
            secrets.write_text(as_bundle(given["machineSecrets"]))
            patches = _Patches(folder, given.get("configPatches", []))
            generated = talosctl(
                *("gen", "config", "--output=-", f"--with-secrets={secrets}"),
                f"--output-types={given['machineType']}",
                f"--talos-version={given['talosVersion']}",
                f"--kubernetes-version={given['kubernetesVersion'].removeprefix('v')}",
                f"--install-image={_INSTALLER}",
                f"--with-docs={given.get('docs', False)}",
                f"--with-examples={given.get('examples', False)}",
                *patches.flags(_PATCH_FLAGS[given["machineType"]]),
                *("--", given["clusterName"], given["clusterEndpoint"]),
            )
        if generated.returncode:
            reason = generated.stderr.replace("generating PKI and tokens", "").strip()
            raise PluginError(f"failed to generate machine configuration: {reason}")
        config = patches.with_newer_documents(generated.stdout)
        return given | {"id": given["clusterName"], "machineConfiguration": config}


class ClientConfiguration(Function[Props]):
    arguments: ClassVar[Mapping[str, str | None]] = {
        "clientConfiguration": "client.GetConfigurationClientConfigurationArgs",
        **dict.fromkeys(("clusterName", "endpoints", "nodes")),
    }

    def invoke(self, arguments: Props) -> Props:
        _require(arguments, "clientConfiguration", "clusterName")
        name = arguments["clusterName"]
        targets = {key: arguments[key] for key in ("endpoints", "nodes") if arguments.get(key)}
        config = talosconfig(name, arguments["clientConfiguration"], targets)
        return arguments | {"id": name, "talosConfig": config}


def talosconfig(name: str, client: Props, targets: Mapping[str, list[str]]) -> str:
    context = {
        "endpoints": [],
        **targets,
        "ca": client["caCertificate"],
        "crt": client["clientCertificate"],
        "key": client["clientKey"],
    }
    return yaml.safe_dump({"context": name, "contexts": {name: context}}, indent=4, sort_keys=False)


def patched(config: str, patch_texts: Sequence[str]) -> str:
    """Without patches, the config is not even parsed."""
    if not patch_texts:
        return config
    with tempfile.TemporaryDirectory() as folder:
        patches = _Patches(folder, [config, *patch_texts])
        base, *flags = patches.flags("--patch")
        result = talosctl("machineconfig", "patch", base.removeprefix("--patch=@"), *flags)
    if result.returncode:
        raise PluginError(f"Error applying config patches: {result.stderr.strip()}")
    return patches.with_newer_documents(result.stdout)


class _Patches:
    """Files for talosctl, and apart from them the documents that only the real plugin knows."""

    def __init__(self, folder: str, texts: Sequence[str]) -> None:
        self._files: list[Path] = []
        self._newer: dict[tuple[str, object], Props] = {}
        for number, text in enumerate(texts):
            known, newer = split_for_talosctl(text, _PLUGIN_MINOR)
            if known.strip():
                self._files.append(Path(folder, f"patch-{number}.yaml"))
                self._files[-1].write_text(known)
            for document in map(yaml.safe_load, newer):
                identity = document["kind"], document.get("name")
                earlier = self._newer.pop(identity, {})
                if document.get("$patch") != "delete":
                    self._newer[identity] = _merged(earlier, document)

    def flags(self, flag: str) -> list[str]:
        return [f"{flag}=@{path}" for path in self._files]

    def with_newer_documents(self, config: str) -> str:
        newer = (yaml.safe_dump(each, indent=4, sort_keys=False) for each in self._newer.values())
        return "---\n".join([config, *newer])


def _merged(earlier: Props, later: Props) -> Props:
    if earlier.get("kind") == "RoutingRuleConfig":
        # Talos merges field by field, and cannot write to a prefix's private ones, even unset.
        raise PluginError("error patching configs: merge field network.Prefix.Prefix")
    merged = earlier | later
    for key in earlier.keys() & later.keys():
        if isinstance(earlier[key], dict) and isinstance(later[key], dict):
            merged[key] = _merged(earlier[key], later[key])
        elif isinstance(earlier[key], list) and isinstance(later[key], list):
            merged[key] = earlier[key] + later[key]
    return merged


def _require(arguments: Props, *keys: str) -> None:
    for key in keys:
        if arguments.get(key) is None:
            raise PluginError(f"{key}: Missing required property")
