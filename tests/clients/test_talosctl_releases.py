import functools
import hashlib
import http.server
import os
import threading

import pytest

from cluster.clients import talosctl_releases
from cluster.clients.talosctl_releases import choose_talosctl, download_talosctl
from cluster.spec.problems import Failed, Refused
from cluster.spec.versions import Version

WANTED = Version.parse("v1.99.1")


def script(version):
    return f"#!/bin/sh\necho Talos {version}\n".encode()


def install(folder, content):
    folder.mkdir()
    (folder / "talosctl").write_bytes(content)
    (folder / "talosctl").chmod(0o755)
    return folder


def too_old(client):
    return "is too old" if client.version < WANTED else None


@pytest.fixture
def release(tmp_path, monkeypatch):
    """A release's folder, and the URL under which it is served."""
    folder = tmp_path / "releases" / str(WANTED)
    folder.mkdir(parents=True)
    (folder / "talosctl-darwin-arm64").write_bytes(script(WANTED))
    digest = hashlib.sha256(script(WANTED)).hexdigest()
    sums = f"{'0' * 64}  talosctl-darwin-amd64\n{digest}  talosctl-darwin-arm64\n"
    (folder / "sha256sum.txt").write_text(sums)
    monkeypatch.setattr("platform.system", lambda: "Darwin")
    monkeypatch.setattr("platform.machine", lambda: "arm64")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder.parent)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    monkeypatch.delenv("TALOSCTL", raising=False)
    monkeypatch.setattr(talosctl_releases, "FOLDER", tmp_path / "downloads")
    return tmp_path / "downloads"


def test_a_download_is_used_once_nothing_else_can_do_the_step(release, downloads):
    with pytest.raises(Refused, match=r"(?s)is too old.*just tools --talosctl v1\.99\.1"):
        choose_talosctl(too_old, WANTED)
    file = download_talosctl(WANTED, release[1], downloads)
    assert choose_talosctl(too_old, WANTED).path == os.path.realpath(file)
    assert choose_talosctl(lambda _: None, WANTED).version < WANTED


def test_a_download_that_fails_its_checksum_leaves_nothing(release, downloads):
    (release[0] / "talosctl-darwin-arm64").write_bytes(script("v6.6.6"))
    with pytest.raises(Failed, match="does not match its checksum"):
        download_talosctl(WANTED, release[1], downloads)
    assert list(downloads.iterdir()) == []


def test_a_version_that_was_never_released_is_named(release, downloads):
    with pytest.raises(Failed, match=r"v1\.98\.0/sha256sum\.txt answered 404"):
        download_talosctl(Version.parse("v1.98.0"), release[1], downloads)


@pytest.mark.usefixtures("downloads")
def test_the_variable_comes_first_and_then_all_of_path(tmp_path, monkeypatch):
    contents = {"broken": b"\0", "old": script("v1.1.0"), "new": script("v1.99.2")}
    folders = [install(tmp_path / name, content) for name, content in contents.items()]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    assert str(choose_talosctl(too_old, WANTED).version) == "v1.99.2"
    monkeypatch.setenv("TALOSCTL", str(install(tmp_path / "own", script("v1.99.3")) / "talosctl"))
    assert str(choose_talosctl(too_old, WANTED).version) == "v1.99.3"
