"""/nodes/{node}/storage: storages, their volumes, and downloads into them."""

import re
from urllib.parse import urlsplit

from cluster.sandbox.hardware import BootDisk, Image
from cluster.sandbox.proxmox.api import summaries
from cluster.sandbox.proxmox.errors import BadParameters, Forbidden, ProxmoxError
from cluster.sandbox.proxmox.parameters import (
    KIB,
    MIB,
    boolean,
    integer,
    matching,
    one_of,
    parse_size,
    split_list,
    text,
    vmid,
)
from cluster.sandbox.proxmox.routing import Call, Json, Routes
from cluster.sandbox.proxmox.storage import (
    CAPACITY_BYTES,
    Storage,
    Volume,
    check_volume_access,
    classify,
    storage_of,
)

routes = Routes()

_STORAGE = "/nodes/{node}/storage/{storage}"
_READERS = ("Datastore.Audit", "Datastore.AllocateSpace")
_URL = matching(r"https?://.*")
_EXTENSIONS = {"import": "ova|qcow2|raw|vmdk", "iso": "iso|img", "vztmpl": r"tar\.(?:gz|xz|zst)"}
# Roughly those of a Talos disk image.
_DOWNLOAD_BYTES = 200 * MIB
_IMAGE_DISK_BYTES = 4248 * MIB


@routes.on("GET /storage", optional={"type": text})
def list_definitions(call: Call) -> list[Json]:
    any_host = next(iter(call.datacenter.hosts.values()))
    return [
        summaries.storage_summary(storage) | {"type": storage.layout.type}
        for name, storage in any_host.storages.items()
        if call.caller.has(f"/storage/{name}", *_READERS)
        if call.params.get("type", storage.layout.type) == storage.layout.type
    ]


@routes.on(
    "GET /nodes/{node}/storage",
    optional={"storage": text, "content": text, "enabled": boolean, "format": boolean},
)
def list_storages(call: Call) -> list[Json]:
    if "storage" in call.params and call["storage"] not in call.host.storages:
        raise BadParameters({"storage": "No such storage."})
    wanted = split_list(call.params.get("content", ""))
    return [
        _status(storage)
        for name, storage in call.host.storages.items()
        if call.caller.has(f"/storage/{name}", *_READERS)
        if call.params.get("storage", name) == name
        if not wanted or storage.layout.content.intersection(wanted)
    ]


@routes.on(f"GET {_STORAGE}/status")
def storage_status(call: Call) -> Json:
    return _status(_storage(call, *_READERS))


@routes.on(f"GET {_STORAGE}/content", optional={"content": text, "vmid": vmid})
def list_volumes(call: Call) -> list[Json]:
    storage = _storage(call, *_READERS)
    listed: list[Json] = []
    for volid, volume in storage.volumes.items():
        content, owner = classify(volid)
        if (
            content in storage.layout.content
            and call.params.get("content", content) == content
            and call.params.get("vmid", str(owner)) == str(owner)
            and _may_access(call, volid)
        ):
            entry: Json = {
                "volid": volid,
                "content": content,
                "format": volume.format,
                "size": volume.file_bytes or volume.size_bytes,
                "ctime": volume.created,
            }
            listed.append(entry | {"vmid": owner} if owner else entry)
    return listed


@routes.on(
    f"POST {_STORAGE}/content",
    {"vmid": vmid, "filename": text, "size": matching(r"\d+[MG]?")},
    {"format": one_of("raw qcow2 subvol vmdk")},
)
def allocate_volume(call: Call) -> str:
    storage, name, size = _storage(call, "Datastore.AllocateSpace"), call["filename"], call["size"]
    extension = re.search(r"\.(raw|qcow2|vmdk)$", name)
    disk_format = call.params.get("format", extension[1] if extension else "raw")
    size_bytes = int(size) * KIB if size.isdigit() else parse_size(size)
    return storage.allocate(int(call["vmid"]), size_bytes, disk_format, name).volid


@routes.on(f"GET {_STORAGE}/content/{{volume}}")
def read_volume(call: Call) -> Json:
    storage, volid = call.host.storage(call["storage"]), _volid(call)
    check_volume_access(call.caller, volid)
    volume = storage.volume(volid)
    return {
        "path": storage.path(volid),
        "format": volume.format,
        "size": volume.size_bytes,
        "used": volume.file_bytes or volume.size_bytes,
    }


@routes.on(f"DELETE {_STORAGE}/content/{{volume}}", optional={"delay": integer(1, 30)})
def delete_volume(call: Call) -> str:
    storage, volid = _storage(call, "Datastore.Allocate"), _volid(call)
    _, owner = classify(volid)
    subject = f"{owner}@{storage.name}" if owner else storage.name
    return call.task("imgdel", lambda: call.host.free(volid), subject)


@routes.on("GET /nodes/{node}/query-url-metadata", {"url": _URL}, {"verify-certificates": boolean})
def query_url(call: Call) -> Json:
    _need_network(call)
    if call.datacenter.find_image(call["url"]) is None:
        raise ProxmoxError("invalid server response: '404 Not Found'")
    return {
        "filename": urlsplit(call["url"]).path.rpartition("/")[2],
        "size": _DOWNLOAD_BYTES,
        "mimetype": "application/octet-stream",
    }


@routes.on(
    f"POST {_STORAGE}/download-url",
    {"url": _URL, "content": one_of("iso vztmpl import"), "filename": matching(r".{1,255}")},
    {
        "checksum": text,
        "checksum-algorithm": one_of("md5 sha1 sha224 sha256 sha384 sha512"),
        "compression": one_of("gz lzo zst bz2"),
        "verify-certificates": boolean,
    },
)
def download(call: Call) -> str:
    storage, content = _storage(call, "Datastore.AllocateTemplate"), call["content"]
    _need_network(call)
    if not storage.is_file_based:
        kind = storage.layout.type
        raise ProxmoxError(f"can't upload to storage type '{kind}', not a file based storage!")
    if content not in storage.layout.content:
        raise ProxmoxError(
            f"storage '{storage.name}' is not configured for content-type '{content}'"
        )
    name = re.sub(r"[^a-zA-Z0-9_.-]", "_", call["filename"].rpartition("/")[2])
    extension = re.fullmatch(rf".+\.({_EXTENSIONS[content]})", name)
    if extension is None:
        wrong = "invalid filename or wrong extension"
        raise BadParameters({"filename": wrong if content == "import" else "wrong file extension"})
    volid = f"{storage.name}:{content}/{name}"

    def save() -> None:
        if "compression" in call.params and content != "iso":
            raise ProxmoxError(f"decompression not supported for {content}")
        if volid in storage.volumes:
            raise ProxmoxError(f"refusing to override existing file '{storage.path(volid)}'")
        contents = BootDisk(_fetch(call, extension[1]))
        storage.volumes[volid] = Volume(
            volid, extension[1], _IMAGE_DISK_BYTES, _DOWNLOAD_BYTES, contents
        )

    return call.task("download", save, name)


def _fetch(call: Call, saved_as: str) -> Image | None:
    """The image, or None if the file is kept in a form that cannot boot."""
    image = call.datacenter.find_image(call["url"])
    if image is None:
        raise ProxmoxError("download failed: exit code 8")
    if "checksum" in call.params:
        raise ProxmoxError("checksum mismatch: a simulated image has no bytes to match it")
    if urlsplit(call["url"]).path.endswith(f".{saved_as}"):
        return image
    if saved_as in ("qcow2", "vmdk"):
        raise ProxmoxError(f"qemu-img: Could not open image: Image is not in {saved_as} format")
    return None


def _storage(call: Call, *any_of: str) -> Storage:
    call.caller.need(f"/storage/{call['storage']}", *any_of)
    return call.host.storage(call["storage"])


def _volid(call: Call) -> str:
    volid = call["volume"] if ":" in call["volume"] else f"{call['storage']}:{call['volume']}"
    if storage_of(volid) != call["storage"]:
        mismatch = f"storage ID mismatch ({storage_of(volid)} != {call['storage']})"
        raise BadParameters({"volume": mismatch})
    return volid


def _status(storage: Storage) -> Json:
    used = min(storage.used_bytes, CAPACITY_BYTES)
    return summaries.storage_summary(storage) | {
        "type": storage.layout.type,
        "active": 1,
        "enabled": 1,
        "total": CAPACITY_BYTES,
        "used": used,
        "avail": CAPACITY_BYTES - used,
        "used_fraction": used / CAPACITY_BYTES,
    }


def _may_access(call: Call, volid: str) -> bool:
    try:
        check_volume_access(call.caller, volid)
    except Forbidden:
        return False
    return True


def _need_network(call: Call) -> None:
    has = call.caller.has
    is_operator = has("/", "Sys.Audit") and has("/", "Sys.Modify")
    if not (is_operator or has(f"/nodes/{call['node']}", "Sys.AccessNetwork")):
        raise Forbidden
