"""Namespaces, Secrets and ConfigMaps."""

import base64
import json
from typing import ClassVar

from cluster.sandbox.plugins.base import UNKNOWN, PluginError, Props, Resource, Stored, is_under
from cluster.sandbox.plugins.kubernetes_client import Cluster, autoname

_AUTONAMED = "pulumi.com/autonamed"


class _Object(Resource[Cluster]):
    kind: ClassVar[str]
    namespaced: ClassVar[bool] = True
    content: ClassVar[tuple[str, ...]] = ()
    """A change to these replaces the object, unless the provider has `mutable_switch`."""
    mutable_switch: ClassVar[str]
    replace_on = ("metadata.name", "metadata.namespace", "type")
    delete_before_replace = True

    def check(self, old_inputs: Props, inputs: Props) -> Props:
        if inputs.get("metadata") == UNKNOWN:
            return inputs
        metadata, old = dict(inputs.get("metadata") or {}), old_inputs.get("metadata") or {}
        if not metadata.get("name"):
            was_autonamed = _AUTONAMED in (old.get("annotations") or {})
            metadata["name"] = old["name"] if was_autonamed else autoname(self.name)
            metadata["annotations"] = (metadata.get("annotations") or {}) | {_AUTONAMED: "true"}
        if self.namespaced:
            metadata.setdefault("namespace", self.client.namespace)
        return inputs | {"apiVersion": "v1", "kind": self.kind, "metadata": metadata}

    def replaces(self, path: str, old: Stored, inputs: Props) -> bool:
        if any(is_under(path, key) for key in self.content):
            return bool(old.outputs.get("immutable")) or not self.client.has(self.mutable_switch)
        return super().replaces(path, old, inputs)

    def create(self, inputs: Props) -> tuple[str, Props]:
        self.client.require_reachable()
        metadata = inputs["metadata"]
        identity = "/".join(filter(None, (metadata.get("namespace"), metadata["name"])))
        if self._live(inputs):
            plural = f"{self.kind.lower()}s"
            raise PluginError(f'creation failed: {plural} "{metadata["name"]}" already exists')
        return identity, self._apply(inputs)

    def read(self, old: Stored) -> Stored | None:
        live = None if self.client.is_given_up() else self._live(old.outputs)
        if not live:
            return None
        return Stored(old.id, _as_found(old.inputs, self._in_input_terms(live)), live)

    def update(self, old: Stored, inputs: Props) -> Props:
        self.client.require_reachable()
        return self._apply(inputs)

    def delete(self, old: Stored) -> None:
        if not self.client.is_given_up():
            self.client.output("kubectl", "delete", *self._target(old.outputs), "--timeout=5m")

    def _in_input_terms(self, live: Props) -> Props:
        return live

    def _apply(self, manifest: Props) -> Props:
        apply = ("apply", "--server-side", "--field-manager=pulumi-kubernetes", "--filename=-")
        applied = self.client.output("kubectl", *apply, "-o=json", stdin=json.dumps(manifest))
        return dict(json.loads(applied))

    def _live(self, manifest: Props) -> Props:
        found = self.client.output("kubectl", "get", *self._target(manifest), "-o=json")
        return dict(json.loads(found or "{}"))

    def _target(self, manifest: Props) -> list[str]:
        metadata = manifest["metadata"]
        namespace = metadata.get("namespace", self.client.namespace)
        return [self.kind, metadata["name"], f"--namespace={namespace}", "--ignore-not-found"]


class Namespace(_Object):
    args = "core.v1.NamespaceInitArgs"
    kind = "Namespace"
    namespaced = False


class ConfigMap(_Object):
    args = "core.v1.ConfigMapInitArgs"
    kind = "ConfigMap"
    content = ("data", "binaryData")
    mutable_switch = "enableConfigMapMutable"


class Secret(_Object):
    args = "core.v1.SecretInitArgs"
    kind = "Secret"
    sensitive = content = ("data", "stringData")
    mutable_switch = "enableSecretMutable"

    def _apply(self, manifest: Props) -> Props:
        """Server-side apply tracks `data`, so a key dropped from `stringData` would stay."""
        plain = manifest.get("stringData") or {}
        encoded = {key: base64.b64encode(text.encode()).decode() for key, text in plain.items()}
        rest = {key: value for key, value in manifest.items() if key != "stringData"}
        return super()._apply(rest | {"data": (manifest.get("data") or {}) | encoded})

    def _in_input_terms(self, live: Props) -> Props:
        data = live.get("data", {})
        plain = {key: base64.b64decode(text).decode(errors="replace") for key, text in data.items()}
        return live | {"stringData": plain}


def _as_found(inputs: Props, live: Props) -> Props:
    """The live value of each input, so that drift shows and the server's additions do not."""
    return {
        key: _as_found(value, live.get(key) or {}) if isinstance(value, dict) else live[key]
        for key, value in inputs.items()
        if isinstance(value, dict) or key in live
    }
