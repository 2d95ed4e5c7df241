"""/nodes/{node}/storage: storages and their volumes."""

import re

from cluster.sandbox.layout import StorageLayout
from cluster.sandbox.proxmox.api import summaries
from cluster.sandbox.proxmox.errors import BadParameters, Forbidden
from cluster.sandbox.proxmox.parameters import (
    KIB,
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
    Storage,
    check_volume_access,
    classify,
    storage_of,
)

routes = Routes()

_STORAGE = "/nodes/{node}/storage/{storage}"
_READERS = ("Datastore.Audit", "Datastore.AllocateSpace")


@routes.on(
    "GET /nodes/{node}/storage",
    optional={"storage": text, "content": text, "enabled": boolean, "format": boolean},
)
def list_storages(call: Call) -> list[Json]:
    layouts = {layout.name: layout for layout in call.datacenter.layout.storages}
    if "storage" in call.params and call["storage"] not in layouts:
        raise BadParameters({"storage": "No such storage."})
    wanted = split_list(call.params.get("content", ""))
    return [
        _status(call.host.storages[name]) if name in call.host.storages else _absent(layout)
        for name, layout in layouts.items()
        if name in call.host.storages or not call.flag("enabled")
        if call.caller.has(f"/storage/{name}", *_READERS)
        if call.params.get("storage", name) == name
        if not wanted or layout.content.intersection(wanted)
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
            is_unread = volume.format == "qcow2" and storage.layout.volume_chains
            size = "approximate-size" if is_unread and not _is_active(call, owner) else "size"
            entry: Json = {
                "volid": volid,
                "content": content,
                "format": volume.format,
                size: volume.file_bytes or volume.size_bytes,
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
        "used": storage.taken_by(volume),
    }


@routes.on(f"DELETE {_STORAGE}/content/{{volume}}", optional={"delay": integer(1, 30)})
def delete_volume(call: Call) -> str:
    storage, volid = _storage(call, "Datastore.Allocate"), _volid(call)
    _, owner = classify(volid)
    subject = f"{owner}@{storage.name}" if owner else storage.name
    return call.task("imgdel", lambda: storage.remove(volid), subject)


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
    used = storage.capacity_bytes - storage.free_bytes
    return _absent(storage.layout) | {
        "active": 1,
        "enabled": 1,
        "total": storage.capacity_bytes,
        "used": used,
        "avail": storage.free_bytes,
        "used_fraction": used / storage.capacity_bytes,
    }


def _absent(layout: StorageLayout) -> Json:
    """A storage that is restricted to other hosts is still listed."""
    zeros = dict.fromkeys(["active", "enabled", "total", "used", "avail"], 0)
    return {**summaries.storage_summary(layout), "type": layout.type, **zeros}


def _is_active(call: Call, owner: int | None) -> bool:
    """LVM activates a volume only on the host where its VM runs."""
    vm = call.datacenter.vms.get(owner or 0)
    return bool(vm and vm.is_running and vm.host == call["node"])


def _may_access(call: Call, volid: str) -> bool:
    try:
        check_volume_access(call.caller, volid)
    except Forbidden:
        return False
    return True
