"""Files that a host fetches from the web into a storage."""

import re
from urllib.parse import urlsplit

from cluster.sandbox.hardware import Image
from cluster.sandbox.layout import Reach
from cluster.sandbox.proxmox.errors import BadParameters, Forbidden, NotReached, ProxmoxError
from cluster.sandbox.proxmox.parameters import boolean, matching, one_of, text
from cluster.sandbox.proxmox.routing import Call, Json, Routes
from cluster.sandbox.proxmox.storage import DOWNLOAD_BYTES

routes = Routes()

_URL = matching(r"https?://.*")
_EXTENSIONS = {"import": "ova|qcow2|raw|vmdk", "iso": "iso|img", "vztmpl": r"tar\.(?:gz|xz|zst)"}
_CONNECT_FAILURES = {
    Reach.UNREACHABLE: "Network is unreachable",
    Reach.UNTRUSTED: "certificate verify failed",
}
_WGET_EXIT_CODES = {Reach.UNREACHABLE: 4, Reach.UNTRUSTED: 5}


@routes.on("GET /nodes/{node}/query-url-metadata", {"url": _URL}, {"verify-certificates": boolean})
def query_url(call: Call) -> Json:
    _need_network(call)
    if failure := _CONNECT_FAILURES.get(_reach(call)):
        url = urlsplit(call["url"])
        refusal = f"500 Can't connect to {url.hostname}:{url.port or 443} ({failure})"
        raise ProxmoxError(f"invalid server response: '{refusal}'")
    if call.datacenter.find_image(call["url"]) is None:
        raise ProxmoxError("invalid server response: '404 Not Found'")
    # The factory builds an image before it answers, and a call that is passed on gets 30 seconds.
    if call.host is not call.datacenter.answering and call.datacenter.must_build(call["url"]):
        raise NotReached("Connection timed out", 596)
    return {
        "filename": urlsplit(call["url"]).path.rpartition("/")[2],
        "size": DOWNLOAD_BYTES,
        "mimetype": "application/octet-stream",
    }


@routes.on(
    "POST /nodes/{node}/storage/{storage}/download-url",
    {"url": _URL, "content": one_of("iso vztmpl import"), "filename": matching(r".{1,255}")},
    {
        "checksum": text,
        "checksum-algorithm": one_of("md5 sha1 sha224 sha256 sha384 sha512"),
        "compression": one_of("gz lzo zst bz2"),
        "verify-certificates": boolean,
    },
)
def download(call: Call) -> str:
    call.caller.need(f"/storage/{call['storage']}", "Datastore.AllocateTemplate")
    _need_network(call)
    storage, content = call.host.storage(call["storage"]), call["content"]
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
        image = _fetch(call, extension[1])
        if storage.free_bytes < DOWNLOAD_BYTES:
            raise ProxmoxError("download failed: exit code 3")
        storage.add_file(volid, lambda: image)

    return call.task("download", save, name)


def _fetch(call: Call, saved_as: str) -> Image | None:
    """The image, or None if the file is kept in a form that cannot boot."""
    if code := _WGET_EXIT_CODES.get(_reach(call)):
        raise ProxmoxError(f"download failed: exit code {code}")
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


def _need_network(call: Call) -> None:
    has = call.caller.has
    is_operator = has("/", "Sys.Audit") and has("/", "Sys.Modify")
    if not (is_operator or has(f"/nodes/{call['node']}", "Sys.AccessNetwork")):
        raise Forbidden


def _reach(call: Call) -> Reach:
    layout, url = call.datacenter.layout, urlsplit(call["url"])
    reach = layout.web_servers.get(url.hostname or "", layout.other_web_servers)
    verifies = url.scheme == "https" and call.flag("verify-certificates", default=True)
    return Reach.TRUSTED if reach is Reach.UNTRUSTED and not verifies else reach
