"""imagefactory.Schematic."""

import json
import urllib.error
import urllib.request
from typing import Any

import yaml

from cluster.sandbox.plugins.base import PluginError, Props, Resource, Stored

_DEFAULT_FACTORY = "https://factory.talos.dev"
_KNOWN_KEYS: Props = {
    "overlay": dict.fromkeys(("image", "name", "options")),
    "customization": {
        **dict.fromkeys(("bootloader", "extraKernelArgs", "meta")),
        "systemExtensions": {"officialExtensions": None},
        "secureboot": {"includeWellKnownCertificates": None},
    },
}


class Schematic(Resource[Props]):
    args = "imagefactory.SchematicArgs"

    def create(self, inputs: Props) -> tuple[str, Props]:
        return self._post(inputs), inputs

    def update(self, old: Stored, inputs: Props) -> Props:
        """An update cannot change an id, so the old one stays and is wrong."""
        self._post(inputs)
        return inputs

    def _post(self, inputs: Props) -> str:
        try:
            schematic = _known_part(
                yaml.safe_load(inputs.get("schematic") or "") or {}, _KNOWN_KEYS
            )
        except (yaml.YAMLError, TypeError) as error:
            raise PluginError(f"failed to unmarshal schematic: {error}") from None
        factory = (self.client.get("imageFactoryUrl") or _DEFAULT_FACTORY).rstrip("/")
        request = urllib.request.Request(
            f"{factory}/schematics",
            yaml.safe_dump({"customization": {}} | schematic).encode(),
            {"Content-Type": "application/yaml"},
        )
        try:
            with urllib.request.urlopen(request, timeout=30) as response:
                return str(json.load(response)["id"])
        except urllib.error.HTTPError as error:
            reason = f"HTTP {error.code}: {error.read().decode().strip()}"
        except OSError as error:
            reason = str(error)
        raise PluginError(f"failed to create schematic: {reason}")


def _known_part(given: object, known: Props | None) -> Any:
    """Misspelt keys are dropped without a word."""
    if known is None or given is None:
        return given
    if not isinstance(given, dict):
        raise TypeError(f"cannot unmarshal {type(given).__name__} into a mapping")
    return {key: _known_part(value, known[key]) for key, value in given.items() if key in known}
