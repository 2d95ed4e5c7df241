"""More than one talosctl: finding one that can do a step, and fetching Sidero's own."""

import hashlib
import os
import platform
import shutil
import sys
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

_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64", "armv7l": "armv7"}
_CONNECT_SECONDS, _READ_SECONDS = 10, 30
_CHUNK_BYTES = 1 << 20


@dataclass(frozen=True)
class Talosctl:
    path: str
    version: Version


Objection = Callable[[Talosctl], str | None]
"""A function that says why a talosctl cannot do the step at hand, or returns None if it can."""


def this_platform() -> str:
    """Return the system and architecture as Go's releases name them, such as `linux-amd64`."""
    machine = platform.machine().lower()
    return f"{platform.system().lower()}-{_ARCHITECTURES.get(machine, machine)}"


def release_url(version: Version) -> str:
    return f"{RELEASES}/{version}/talosctl-{this_platform()}"


def release_folder(version: Version) -> Path:
    """Return where that version is kept, whether it was downloaded or brought by hand."""
    return FOLDER / str(version)


def release_for(running: Version, pin: Version) -> Version:
    """Return the release to fetch for nodes that run this Talos.

    Within one minor it is the pin, since that is the file that `artifacts` lists.
    """
    return pin if pin.series == running.series else running


def older_than(talos: Version) -> Objection:
    return lambda client: (
        f"is older than Talos {talos}" if client.version.series < talos.series else None
    )


def installed_talosctl(objection: Objection, release: Version) -> Talosctl | None:
    """Return the first talosctl here that meets no objection."""
    return next((each for each in _installed(release) if objection(each) is None), None)


def choose_talosctl(objection: Objection, release: Version, offline: bool) -> Talosctl:
    """Return a talosctl that meets no objection, and download `release` if none is here."""
    if found := installed_talosctl(objection, release):
        return found
    reasons = (f"talosctl {each.version} {objection(each)}" for each in _installed(release))
    message = f"no talosctl here can do this: {'; '.join(dict.fromkeys(reasons)) or 'none runs'}."
    if reason := objection(Talosctl("", release)):
        remedy = "Name one that can in TALOSCTL."
        raise Refused(Problem(f"{message} The release {release} {reason} either.", remedy))
    if offline:
        raise Refused(Problem(message, how_to_bring(release)))
    try:
        return Talosctl(str(download_talosctl(release)), release)
    except Failed as failure:
        raise Refused(Problem(f"{message} {failure}", how_to_bring(release))) from None


def how_to_bring(release: Version) -> str:
    return (
        f"Bring {release_url(release)} from a connected machine, "
        f"and put it in the folder {release_folder(release)}."
    )


def _installed(release: Version) -> Iterator[Talosctl]:
    for path in dict.fromkeys(map(os.path.realpath, _candidates(release))):
        try:
            yield Talosctl(path, client_version(path))
        except (TalosctlError, OSError):
            continue


def _candidates(release: Version) -> Iterator[str]:
    """Yield TALOSCTL, then all of PATH, then the kept releases with the wanted minor first."""
    yield find_tool("talosctl")
    for folder in search_path().split(os.pathsep):
        if found := shutil.which("talosctl", path=folder):
            yield found
    minor = "v{}.{}.".format(*release.series)
    kept = sorted(FOLDER.glob("v*/talosctl*"), reverse=True)
    for file in sorted(kept, key=lambda file: not file.parent.name.startswith(minor)):
        # A file that came through a browser or on a stick cannot be run yet.
        if not os.access(file, os.X_OK):
            file.chmod(0o755)
        yield str(file)


def download_talosctl(version: Version) -> Path:
    """Download a release. The file appears only once it matches its published checksum."""
    url = release_url(version)
    name = url.rpartition("/")[2]
    listing = b"".join(_fetch(f"{RELEASES}/{version}/sha256sum.txt")).decode(errors="replace")
    rows = (line.split() for line in listing.splitlines())
    published = next((row[0] for row in rows if row[1:] == [name]), None)
    if published is None:
        raise Failed(f"Talos {version} has no {name}.")
    FOLDER.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=FOLDER) as drafts:
        draft, digest = Path(drafts, name), hashlib.sha256()
        with draft.open("wb") as file:
            for chunk in _fetch(url, shown_as=f"talosctl {version}"):
                digest.update(chunk)
                file.write(chunk)
        if digest.hexdigest() != published:
            raise Failed(f"The download of {name} does not match its checksum, and was deleted.")
        draft.chmod(0o755)
        release_folder(version).mkdir(exist_ok=True)
        return draft.replace(release_folder(version) / "talosctl")


def _fetch(url: str, shown_as: str | None = None) -> Iterator[bytes]:
    try:
        with requests.Session() as session:
            session.mount("https://", ContextAdapter(trusting()))
            response = session.get(url, stream=True, timeout=(_CONNECT_SECONDS, _READ_SECONDS))
            if not response.ok:
                raise Failed(f"{url} answered {response.status_code}.")
            chunks = response.iter_content(_CHUNK_BYTES)
            size = int(response.headers.get("Content-Length", 0)) or None
            yield from _with_progress(chunks, shown_as, size) if shown_as else chunks
    except requests.RequestException:
        raise Failed(f"Could not download {url}.") from None


def _with_progress(chunks: Iterator[bytes], name: str, size: int | None) -> Iterator[bytes]:
    # rich is slow to load, and most runs download nothing.
    from rich import console, progress

    print(f"Downloading {name} into {FOLDER}", file=sys.stderr, flush=True)
    screen = console.Console(stderr=True)
    columns = progress.BarColumn(), progress.DownloadColumn(), progress.TimeRemainingColumn()
    with progress.Progress(
        *columns, console=screen, transient=True, disable=not screen.is_terminal
    ) as bar:
        task = bar.add_task(name, total=size)
        for chunk in chunks:
            bar.advance(task, len(chunk))
            yield chunk
