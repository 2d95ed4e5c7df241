"""install.sh, run chrooted and without a network, beside stand-ins for systemd and HAProxy."""

import stat
import tarfile
from dataclasses import replace

import pytest

from tests.ingress.support import ACCOUNT, HOST, needs, run, write_bundle

pytestmark = pytest.mark.sandbox

ARCHIVE = "haproxy-ingress-controller_3.2.11_Linux_x86_64.tar.gz"
FOLDER = "my bundle"
ENTER = """
    cd "$1"; shift; umask 022
    for each in bin lib lib64; do [ -e $each ] || [ -L $each ] || ln -s usr/$each $each; done
    for each in usr/bin usr/lib usr/lib64 dev; do
        [ ! -d /$each ] || { mkdir -p $each; mount --rbind /$each $each; }
    done
    ip address add "$1"/24 dev lo; shift
    exec chroot . "$@"
"""
SYSTEMCTL = """
    case $1 in
        --version) echo 'systemd 252 (252.38-1)' ;;
        is-enabled) [ ! -e /disabled ] ;;
        *) [ ! -e "/fails-$1" ] || exit 1
           [ "$1" != disable ] || touch /disabled
           echo "$*" >> /calls ;;
    esac
"""


class Host:
    def __init__(self, root):
        self.root = root
        for folder in ("etc/bird", "tmp", "usr/sbin"):
            (root / folder).mkdir(parents=True)
        (root / "etc/bird/bird.conf").write_text("# the site's own\n")
        self.program("usr/sbin/systemctl", SYSTEMCTL)
        self.program("usr/sbin/haproxy", "echo 'HAProxy version 3.2.9-1 2025/11/21'")
        run("sh", "-c", 'cp -L "$(command -v bird)" "$(command -v ip)" "$0"', root / "usr/sbin")
        self.bundle = write_bundle(root / FOLDER)
        controller = self.program("tmp/new", "echo 'HAProxy Ingress Controller dev'")
        with tarfile.open(self.bundle / ARCHIVE, "w:gz") as archive:
            archive.add(controller, "haproxy-ingress-controller", filter=_owned_by_root)
        controller.unlink()

    def program(self, name, script):
        (self.root / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.root / name).chmod(0o755)
        return self.root / name

    def install(self, status=0, address=HOST):
        """Return what it said, and what it asked of systemd besides the harmless."""
        calls = self.root / "calls"
        calls.write_text("")
        script = ("sh", "-ec", ENTER, "-", self.root, address, f"/{FOLDER}/install.sh")
        result = run("unshare", "-rnm", *script, check=False)
        assert result.returncode == status, result.stderr
        harmless = ("enable", "start", "daemon-reload")
        asked = [line for line in calls.read_text().splitlines() if not line.startswith(harmless)]
        return result.stdout + result.stderr, asked

    def files(self):
        return {
            str(file.relative_to(self.root)): (file.read_bytes(), file.stat().st_ino)
            for folder in ("etc", "usr/local", "tmp")
            for file in (self.root / folder).rglob("*")
            if file.is_file()
        }


def _owned_by_root(member):
    member.uid = member.gid = 0
    return member


@pytest.fixture
def host(tmp_path):
    needs("bird", "ip", "chroot", namespaces=True)
    return Host(tmp_path / "root")


def test_a_second_run_changes_and_restarts_nothing(host):
    _, asked = host.install()
    assert asked == ["reload-or-restart bird", "disable --now haproxy", "restart haproxy-ingress"]
    first = host.files()
    assert {name: stat.S_IMODE((host.root / name).stat().st_mode) for name in first} == {
        "etc/bird/bird.conf": 0o644,
        "etc/bird/bird.conf.before-ingress": 0o644,
        "etc/haproxy-ingress/kubeconfig": 0o600,
        "etc/haproxy-ingress/version": 0o644,
        "etc/systemd/system/haproxy-ingress.service": 0o644,
        "usr/local/bin/haproxy-ingress-controller": 0o755,
    }
    assert first["etc/bird/bird.conf.before-ingress"][0] == b"# the site's own\n"
    assert first["etc/bird/bird.conf"][0] == (host.bundle / "bird.conf").read_bytes()

    assert (host.install()[1], host.files()) == ([], first)
    (host.bundle / ARCHIVE).unlink()
    said, asked = host.install()
    assert (asked, host.files(), "Wrote" in said) == ([], first, False)
    write_bundle(host.bundle, version="3.2.12")
    assert "3.2.12 is neither" in host.install(status=2)[0]


def test_a_new_token_restarts_the_controller_alone_even_after_a_failed_run(host):
    host.install()
    write_bundle(host.bundle, account=replace(ACCOUNT, token="another-token"))
    (host.root / "fails-restart").touch()
    host.install(status=1)
    (host.root / "fails-restart").unlink()
    said, asked = host.install()
    assert (asked, "another-token" in said) == (["restart haproxy-ingress"], False)


def test_all_that_is_missing_is_named_and_nothing_changes(host):
    (host.bundle / ARCHIVE).unlink()
    host.program("usr/sbin/haproxy", "echo 'HAProxy version 2.6.12-1'")
    host.program("usr/sbin/bird", "echo 'BIRD version 1.6.8' >&2")
    before = host.files()
    said, asked = host.install(status=2, address="192.0.2.100")
    for words in (
        f"the address {HOST}",
        "needs HAProxy 3.2",
        "package bird2",
        f"v3.2.11/{ARCHIVE}",
    ):
        assert words in said
    assert (asked, host.files()) == ([], before)


def test_without_bgp_bird_is_left_alone(host):
    write_bundle(host.bundle, bgp=None)
    _, asked = host.install()
    assert not any("bird" in call for call in asked)
    assert (host.root / "etc/bird/bird.conf").read_text() == "# the site's own\n"


def test_text_stays_text_in_the_script(host):
    name = "a'; touch /tmp/x; '$(touch /tmp/x)`touch /tmp/x`\"\\n%s\ntouch /tmp/x"
    write_bundle(host.bundle, account=replace(ACCOUNT, cluster=name))
    said, _ = host.install()
    assert f"The ingress of {name} is installed." in said
    assert "tmp/x" not in host.files()
