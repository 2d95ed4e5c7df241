"""How Talos applies `cluster.inlineManifests`: it creates each object once, and changes none."""

import contextlib
import functools

import yaml

from cluster.sandbox.kubernetes.api import ApiError, Manifest
from cluster.sandbox.kubernetes.kinds import group_path, name_of
from cluster.sandbox.kubernetes.view import View

_FIRST = {"Namespace": 0, "CustomResourceDefinition": 1}


class InlineManifests:
    def __init__(self, view: View) -> None:
        self._view = view
        self._inventory: set[tuple[str, str, str]] = set()

    async def apply(self) -> None:
        texts = self._view.machines.manifests
        missing = [each for each in _objects(texts) if _identity(each) not in self._inventory]
        if not (missing and self._view.may("manifests", "", (texts, len(missing)))):
            return
        for manifest in missing:
            try:
                await self._create(manifest)
            except ApiError as error:
                if error.status != 409:
                    self._view.tell("manifest-failed", "", f"{name_of(manifest)}: {error}")
                    continue
            self._inventory.add(_identity(manifest))

    async def _create(self, manifest: Manifest) -> None:
        group = group_path(manifest["apiVersion"])
        for served in (await self._view.api.request("GET", group))["resources"]:
            if served["kind"] == manifest["kind"] and "/" not in served["name"]:
                namespace = manifest["metadata"].get("namespace") or "default"
                scope = f"/namespaces/{namespace}" if served["namespaced"] else ""
                path = f"{group}{scope}/{served['name']}/{name_of(manifest)}"
                await self._create_at(path, manifest)
                return
        raise ApiError(404, f'no matches for kind "{manifest["kind"]}"')

    async def _create_at(self, path: str, manifest: Manifest) -> None:
        with contextlib.suppress(ApiError):
            await self._view.api.request("GET", path)
            return
        await self._view.api.apply(path, manifest, manager="talos")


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


def _identity(manifest: Manifest) -> tuple[str, str, str]:
    return manifest["kind"], manifest["metadata"].get("namespace", ""), name_of(manifest)
