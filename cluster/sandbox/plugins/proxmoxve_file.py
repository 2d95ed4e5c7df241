"""`download.File`: a file that a host fetches into one of its storages."""

from urllib.parse import quote

from cluster.sandbox.plugins.base import (
    UNKNOWN,
    PluginError,
    Props,
    Resource,
    Stored,
    changed_paths,
)
from cluster.sandbox.plugins.proxmoxve_api import Api, HttpError

_DEFAULTS = {"overwrite": True, "overwriteUnmanaged": False, "uploadTimeout": 600, "verify": True}
_PARAMETERS = {
    "checksum": "checksum",
    "checksumAlgorithm": "checksum-algorithm",
    "contentType": "content",
    "datastoreId": "storage",
    "decompressionAlgorithm": "compression",
    "fileName": "filename",
    "nodeName": "node",
    "url": "url",
}
_DUPLICATE = "refusing to override existing file"


class DownloadedFile(Resource[Api]):
    args = "download.FileArgs"
    replace_on = tuple(_PARAMETERS)

    def diff(self, old: Stored, inputs: Props) -> list[str]:
        return changed_paths(old.outputs, self.preview(old, inputs))

    def preview(self, old: Stored | None, inputs: Props) -> Props:
        known = old.outputs if old else {}
        computed = {key: known.get(key, UNKNOWN) for key in ("fileName", "id", "size")}
        return _DEFAULTS | computed | inputs

    def create(self, inputs: Props) -> tuple[str, Props]:
        file: Props = _DEFAULTS | inputs
        source = {"url": file["url"], "verify-certificates": file["verify"]}
        try:
            metadata = self.client.get(f"/nodes/{file['nodeName']}/query-url-metadata", source)
        except PluginError as error:
            raise PluginError(f"Error initiating file download: {error}") from None
        file.setdefault("fileName", metadata["filename"])
        file["id"] = f"{file['datastoreId']}:{file['contentType']}/{file['fileName']}"
        params = source | {name: file[key] for key, name in _PARAMETERS.items() if key in file}
        try:
            self.client.run("POST", f"{_storage(file)}/download-url", params)
        except PluginError as error:
            if _DUPLICATE not in str(error):
                raise PluginError(f"Error downloading file from url: {error}") from None
            if not file["overwriteUnmanaged"]:
                raise PluginError(f"File already exists in the datastore: {error}") from None
            self._remove(file)
            self.client.run("POST", f"{_storage(file)}/download-url", params)
        return file["id"], file | {"size": self._size(file)}

    def read(self, old: Stored) -> Stored | None:
        try:
            return Stored(old.id, old.inputs, old.outputs | {"size": self._size(old.outputs)})
        except PluginError as error:
            if isinstance(error, HttpError) and error.status == 401:
                raise
            # The real plugin takes any other failure, a host that is down included, for "gone".
            return None

    def update(self, old: Stored, inputs: Props) -> Props:
        return self.preview(old, inputs) | {"size": self._size(old.outputs)}

    def delete(self, old: Stored) -> None:
        self._remove(old.outputs)

    def _size(self, file: Props) -> int:
        for entry in self.client.get(f"{_storage(file)}/content", {"content": file["contentType"]}):
            if entry["volid"] == file["id"]:
                return int(entry["size"])
        raise PluginError("file does not exists in datastore")

    def _remove(self, file: Props) -> None:
        """The task is not awaited."""
        try:
            self.client.call("DELETE", f"{_storage(file)}/content/{quote(file['id'], safe=':')}")
        except HttpError as error:
            if not error.is_missing:
                raise PluginError(f"Error deleting datastore file: {error}") from None


def _storage(file: Props) -> str:
    return f"/nodes/{file['nodeName']}/storage/{file['datastoreId']}"
