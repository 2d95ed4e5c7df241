"""More than one talosctl: finding one that can do a step, and fetching Sidero's own."""

import hashlib
import os
import platform
import shutil
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import requests

from cluster.clients.talosctl import TalosctlError, client_version
from cluster.clients.tls import ContextAdapter, trusting
from cluster.clients.toolbox import PREFIX, find_tool, search_path
from cluster.spec.problems import Failed, Problem, Refused
from cluster.spec.versions import Version

RELEASES = "https://github.com/siderolabs/talos/releases/download"
FOLDER = PREFIX.parent / "talosctl"

ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "armv7"}
_TIMEOUT_SECONDS = 30
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Talosctl:
    path: str
    version: Version


def choose_talosctl(objection: Callable[[Talosctl], str | None], suggested: Version) -> Talosctl:
    """The first without an objection, from TALOSCTL, then PATH, then the downloads."""
    rejected = []
    for path in dict.fromkeys(map(os.path.realpath, _candidates())):
        try:
            client = Talosctl(path, client_version(path))
        except (TalosctlError, OSError):
            rejected.append(f"{path} does not run")
            continue
        if (reason := objection(client)) is None:
            return client
        rejected.append(f"talosctl {client.version} {reason}")
    remedy = f"Run `just tools --talosctl {suggested}`, or name that version in TALOSCTL."
    message = f"no talosctl here can do this: {'; '.join(dict.fromkeys(rejected))}."
    raise Refused(Problem(message, remedy))


def _candidates() -> Iterator[str]:
    yield find_tool("talosctl")
    downloads = sorted(map(str, FOLDER.glob("v*")), reverse=True)
    for folder in (*search_path().split(os.pathsep), *downloads):
        if found := shutil.which("talosctl", path=folder):
            yield found


def download_talosctl(version: Version, releases: str = RELEASES, folder: Path = FOLDER) -> Path:
    """It appears only once it matches the checksum that was published with it."""
    machine = platform.machine().lower()
    name = f"talosctl-{platform.system().lower()}-{ARCHITECTURES.get(machine, machine)}"
    listing = b"".join(_fetch(f"{releases}/{version}/sha256sum.txt")).decode(errors="replace")
    rows = (line.split() for line in listing.splitlines())
    published = next((row[0] for row in rows if row[1:] == [name]), None)
    if published is None:
        raise Failed(f"Talos {version} has no {name}.")
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder) as drafts:
        draft, digest = Path(drafts, name), hashlib.sha256()
        with draft.open("wb") as file:
            for chunk in _fetch(f"{releases}/{version}/{name}"):
                digest.update(chunk)
                file.write(chunk)
        if digest.hexdigest() != published:
            raise Failed(f"The download of {name} does not match its checksum, and was deleted.")
        draft.chmod(0o755)
        (folder / str(version)).mkdir(exist_ok=True)
        return draft.replace(folder / str(version) / "talosctl")


def _fetch(url: str) -> Iterator[bytes]:
    remedy = "Check the version; with no way there, fetch it elsewhere and set TALOSCTL."
    try:
        with requests.Session() as session:
            session.mount("https://", ContextAdapter(trusting()))
            response = session.get(url, stream=True, timeout=_TIMEOUT_SECONDS)
            if not response.ok:
                raise Failed(f"{url} answered {response.status_code}. {remedy}")
            yield from response.iter_content(_CHUNK_BYTES)
    except requests.RequestException:
        raise Failed(f"Could not download {url}. {remedy}") from None
