"""How Talos applies `cluster.inlineManifests`: it creates each object, and changes none.

From 1.13 on it lists them in an inventory. It never creates a listed object again, and
`talosctl upgrade-k8s` deletes those that the config no longer holds.
"""

import contextlib
import functools

import yaml

from cluster.sandbox.kubernetes.api import ApiError, Manifest
from cluster.sandbox.kubernetes.kinds import group_path, name_of
from cluster.sandbox.kubernetes.view import View

_FIRST = {"Namespace": 0, "CustomResourceDefinition": 1}
_INVENTORY = "talos-bootstrap-manifests-inventory"
_INVENTORY_PATH = f"/api/v1/namespaces/kube-system/configmaps/{_INVENTORY}"


class InlineManifests:
    def __init__(self, view: View) -> None:
        self._view = view
        self._applied: tuple[tuple[str, ...], bool] = (), False

    async def apply(self) -> None:
        machines = self._view.machines
        wanted = machines.manifests, bool(machines.manifests) and machines.keeps_manifest_inventory
        if wanted == self._applied or not self._view.may("manifests", "", wanted):
            return
        texts, keeps_inventory = wanted
        inventory = await self._view.api.find("kube-system", "configmaps", _INVENTORY)
        listed = dict((inventory or {}).get("data") or {})
        is_complete = True
        for manifest in _objects(texts):
            try:
                path, key = await self._locate(manifest)
                if key not in listed:
                    await self._create_at(path, _owned(manifest) if keeps_inventory else manifest)
                    listed[key] = ""
            except ApiError as error:
                is_complete = False
                if error.status != 409:
                    self._view.tell("manifest-failed", "", f"{name_of(manifest)}: {error}")
        if keeps_inventory:
            heading = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": _INVENTORY}}
            await self._view.api.apply(_INVENTORY_PATH, heading | {"data": listed}, "talos")
        if is_complete:
            self._applied = wanted

    async def _locate(self, manifest: Manifest) -> tuple[str, str]:
        """Return the object's path, and its key in the inventory."""
        prefix, name = group_path(manifest["apiVersion"]), name_of(manifest)
        for served in (await self._view.api.request("GET", prefix))["resources"]:
            if served["kind"] == manifest["kind"] and "/" not in served["name"]:
                given = manifest["metadata"].get("namespace") or "default"
                namespace = given if served["namespaced"] else ""
                scope = f"/namespaces/{namespace}" if namespace else ""
                group = manifest["apiVersion"].rpartition("/")[0]
                key = "_".join((namespace, name.replace(":", "__"), group, manifest["kind"]))
                return f"{prefix}{scope}/{served['name']}/{name}", key
        raise ApiError(404, f'no matches for kind "{manifest["kind"]}"')

    async def _create_at(self, path: str, manifest: Manifest) -> None:
        with contextlib.suppress(ApiError):
            await self._view.api.request("GET", path)
            return
        await self._view.api.apply(path, manifest, manager="talos")


def _owned(manifest: Manifest) -> Manifest:
    metadata = manifest["metadata"]
    owner = {"config.k8s.io/owning-inventory": _INVENTORY}
    annotations = (metadata.get("annotations") or {}) | owner
    return manifest | {"metadata": metadata | {"annotations": annotations}}


@functools.lru_cache(maxsize=4)
def _objects(texts: tuple[str, ...]) -> list[Manifest]:
    found: list[Manifest] = []
    for text in texts:
        with contextlib.suppress(yaml.YAMLError):
            found += filter(_is_object, list(yaml.safe_load_all(text)))
    return sorted(found, key=lambda each: _FIRST.get(each["kind"], len(_FIRST)))


def _is_object(document: object) -> bool:
    if not (isinstance(document, dict) and isinstance(document.get("metadata"), dict)):
        return False
    return {"apiVersion", "kind"} <= document.keys() and "name" in document["metadata"]
