"""Kubernetes objects. None is awaited, and no unknown kind is retried."""

import base64
import json
from typing import Any, ClassVar

from cluster.sandbox.plugins.base import UNKNOWN, PluginError, Props, Resource, Stored, is_under
from cluster.sandbox.plugins.kubernetes_client import Cluster, autoname

_AUTONAMED = "pulumi.com/autonamed"


class _Object(Resource[Cluster]):
    identity: ClassVar[Props] = {}
    namespaced: ClassVar[bool] = True
    content: ClassVar[tuple[str, ...]] = ()
    """A change to these replaces the object, unless the provider has `mutable_switch`."""
    mutable_switch: ClassVar[str]
    replace_on: ClassVar[tuple[str, ...]] = ("metadata.name", "metadata.namespace", "type")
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
        return inputs | self.identity | {"metadata": metadata}

    def replaces(self, path: str, old: Stored, inputs: Props) -> bool:
        if any(is_under(path, key) for key in self.content):
            return bool(old.outputs.get("immutable")) or not self.client.has(self.mutable_switch)
        return super().replaces(path, old, inputs)

    def create(self, inputs: Props) -> tuple[str, Props]:
        self.client.require_reachable()
        metadata = inputs["metadata"]
        if not self.client.has("upsertExistingObjects") and self._live(inputs):
            plural = f"{inputs['kind'].lower()}s"
            raise PluginError(f'creation failed: {plural} "{metadata["name"]}" already exists')
        made = self._apply(inputs)
        return "/".join(filter(None, (made["metadata"].get("namespace"), metadata["name"]))), made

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
            self._if_served("delete", old.outputs, "--timeout=5m")

    def _in_input_terms(self, live: Props) -> Props:
        return live

    def _apply(self, manifest: Props) -> Props:
        annotations = manifest["metadata"].get("annotations") or {}
        manager = annotations.get("pulumi.com/patchFieldManager", "pulumi-kubernetes")
        apply = ["apply", "--server-side", f"--field-manager={manager}", "--filename=-"]
        if annotations.get("pulumi.com/patchForce") == "true":
            apply += ("--force-conflicts",)
        applied = self.client.output("kubectl", *apply, "-o=json", stdin=json.dumps(manifest))
        return dict(json.loads(applied))

    def _live(self, manifest: Props) -> Props:
        listing = json.loads(self._if_served("get", manifest, "-o=json") or "{}")
        return dict(next(iter(listing.get("items", [listing])), {}))

    def _if_served(self, verb: str, manifest: Props, *flags: str) -> str:
        """An object whose CRD is gone counts as gone."""
        named = {key: manifest["metadata"].get(key) for key in ("name", "namespace")}
        target = {key: manifest[key] for key in ("apiVersion", "kind")} | {"metadata": named}
        arguments = (verb, "--filename=-", "--ignore-not-found", *flags)
        result = self.client.run("kubectl", *arguments, stdin=json.dumps(target))
        if result.returncode and "no matches for kind" not in result.stderr:
            raise PluginError(result.stderr.strip())
        return result.stdout


class AnyObject(_Object):
    """Any other kind, custom ones too. The API server judges its fields."""

    args = None
    namespaced = False
    replace_on = ("metadata.name", "metadata.namespace", "roleRef", "spec.selector.matchLabels")


class Namespace(_Object):
    args = "core.v1.NamespaceInitArgs"
    identity: ClassVar[Props] = {"apiVersion": "v1", "kind": "Namespace"}
    namespaced = False


class ConfigMap(_Object):
    args = "core.v1.ConfigMapInitArgs"
    identity: ClassVar[Props] = {"apiVersion": "v1", "kind": "ConfigMap"}
    content = ("data", "binaryData")
    mutable_switch = "enableConfigMapMutable"


class Secret(_Object):
    args = "core.v1.SecretInitArgs"
    identity: ClassVar[Props] = {"apiVersion": "v1", "kind": "Secret"}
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


def _as_found(given: Any, live: Any) -> Any:
    """The live value of each input, so that drift shows and the server's additions do not."""
    if isinstance(given, dict):
        held = live or {}
        keys = (key for key, value in given.items() if isinstance(value, dict) or key in held)
        return {key: _as_found(given[key], held.get(key)) for key in keys}
    if isinstance(given, list) and isinstance(live, list):
        return [*map(_as_found, given, live), *live[len(given) :]]
    return live
