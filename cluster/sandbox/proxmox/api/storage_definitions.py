"""/storage: the cluster's definitions of its storages."""

import hashlib
from dataclasses import replace

from cluster.sandbox.layout import StorageLayout
from cluster.sandbox.proxmox.api import summaries
from cluster.sandbox.proxmox.errors import ProxmoxError
from cluster.sandbox.proxmox.parameters import split_list, text
from cluster.sandbox.proxmox.routing import Call, Json, Routes
from cluster.sandbox.proxmox.storage import FILE_BASED

routes = Routes()

_BLOCK_CONTENT = {"images", "rootdir"}
_FILE_CONTENT = _BLOCK_CONTENT | {"backup", "import", "iso", "snippets", "vztmpl"}


@routes.on("GET /storage", optional={"type": text})
def list_definitions(call: Call) -> list[Json]:
    return [
        _definition(call, layout)
        for layout in call.datacenter.layout.storages
        if call.caller.has(f"/storage/{layout.name}", "Datastore.Audit", "Datastore.AllocateSpace")
        if call.params.get("type", layout.type) == layout.type
    ]


@routes.on("GET /storage/{storage}")
def read_definition(call: Call) -> Json:
    call.caller.need(f"/storage/{call['storage']}", "Datastore.Allocate")
    return _definition(call, _layout(call))


@routes.on("PUT /storage/{storage}", optional={"content": text, "digest": text})
def update_definition(call: Call) -> Json:
    call.caller.need("/storage", "Datastore.Allocate")
    call.datacenter.check_quorum()
    layout, failed = _layout(call), "update storage failed:"
    if call.params.get("digest", _digest(call)) != _digest(call):
        raise ProxmoxError(
            f"{failed} detected modified configuration - file changed by other user?"
        )
    content = frozenset(split_list(call["content"])) if "content" in call.params else layout.content
    if unfit := content - (_FILE_CONTENT if layout.type in FILE_BASED else _BLOCK_CONTENT):
        raise ProxmoxError(f"{failed} storage does not support content type '{min(unfit)}'")
    call.datacenter.redefine(replace(layout, content=content))
    return {"storage": layout.name, "type": layout.type}


def _layout(call: Call) -> StorageLayout:
    for layout in call.datacenter.layout.storages:
        if layout.name == call["storage"]:
            return layout
    raise ProxmoxError(f"storage '{call['storage']}' does not exist")


def _definition(call: Call, layout: StorageLayout) -> Json:
    hosts = {"nodes": ",".join(layout.hosts)} if layout.hosts else {}
    summary = summaries.storage_summary(layout)
    sparse = {"sparse": 1} if layout.sparse else {}
    return {**summary, "type": layout.type, "digest": _digest(call), **hosts, **sparse}


def _digest(call: Call) -> str:
    summary = list(map(summaries.storage_summary, call.datacenter.layout.storages))
    return hashlib.sha1(repr(summary).encode()).hexdigest()
