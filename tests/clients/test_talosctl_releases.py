import functools
import hashlib
import http.server
import os
import re
import shutil
import threading
from pathlib import Path

import pytest

from cluster.clients import talosctl_releases
from cluster.clients.talosctl_releases import choose_talosctl, download_talosctl, release_for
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
    """The folder of a release that is served in Sidero's place."""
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
        monkeypatch.setattr(talosctl_releases, "RELEASES", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()


@pytest.fixture
def downloads(tmp_path, monkeypatch):
    monkeypatch.delenv("TALOSCTL", raising=False)
    monkeypatch.setattr(talosctl_releases, "FOLDER", tmp_path / "downloads")
    return tmp_path / "downloads"


def test_what_is_missing_is_downloaded_once(release, downloads, capsys):
    file = downloads / "v1.99.1/talosctl"
    assert choose_talosctl(too_old, WANTED, offline=False).path == str(file)
    assert f"Downloading talosctl v1.99.1 into {downloads}\n" in capsys.readouterr().err
    shutil.rmtree(release)
    assert choose_talosctl(too_old, WANTED, offline=False).path == os.path.realpath(file)
    assert choose_talosctl(lambda _: None, WANTED, offline=False).version < WANTED


def test_offline_it_names_the_file_to_bring_and_then_runs_it_as_it_came(release, downloads):
    with pytest.raises(Refused, match="is too old") as refusal:
        choose_talosctl(too_old, WANTED, offline=True)
    assert not downloads.exists()
    url, folder = re.search(r"Bring (\S+) .* folder (\S+)\.", str(refusal.value)).groups()
    Path(folder).mkdir(parents=True)
    shutil.copyfile(release / "talosctl-darwin-arm64", Path(folder, url.rpartition("/")[2]))
    assert choose_talosctl(too_old, WANTED, offline=True).version == WANTED


def test_a_download_that_fails_its_checksum_leaves_nothing(release, downloads):
    (release / "talosctl-darwin-arm64").write_bytes(script("v6.6.6"))
    with pytest.raises(Refused, match=r"(?s)does not match its checksum.*Bring http"):
        choose_talosctl(too_old, WANTED, offline=False)
    assert list(downloads.iterdir()) == []


def test_a_release_that_could_not_do_the_step_either_is_not_downloaded(release, downloads):
    with pytest.raises(Refused, match=r"The release v1\.99\.1 is no good either"):
        choose_talosctl(lambda _: "is no good", WANTED, offline=False)
    assert not downloads.exists()


@pytest.mark.usefixtures("release", "downloads")
def test_a_version_that_was_never_released_is_named():
    with pytest.raises(Failed, match=r"v1\.98\.0/sha256sum\.txt answered 404"):
        download_talosctl(Version.parse("v1.98.0"))


def test_of_the_kept_releases_the_nodes_minor_comes_first(downloads):
    downloads.mkdir()
    for version in ("v1.99.2", "v2.0.0"):
        install(downloads / version, script(version))
    assert str(choose_talosctl(too_old, WANTED, offline=True).version) == "v1.99.2"


@pytest.mark.parametrize(("running", "fetched"), [("v1.13.2", "v1.13.9"), ("v1.12.6", "v1.12.6")])
def test_the_pin_is_fetched_for_nodes_of_its_minor(running, fetched):
    assert str(release_for(Version.parse(running), Version.parse("v1.13.9"))) == fetched


@pytest.mark.usefixtures("downloads")
def test_the_variable_comes_first_and_then_all_of_path(tmp_path, monkeypatch):
    contents = {"broken": b"\0", "old": script("v1.1.0"), "new": script("v1.99.2")}
    folders = [install(tmp_path / name, content) for name, content in contents.items()]
    monkeypatch.setenv("PATH", os.pathsep.join(map(str, folders)))
    assert str(choose_talosctl(too_old, WANTED, offline=True).version) == "v1.99.2"
    monkeypatch.setenv("TALOSCTL", str(install(tmp_path / "own", script("v1.99.3")) / "talosctl"))
    assert str(choose_talosctl(too_old, WANTED, offline=True).version) == "v1.99.3"
