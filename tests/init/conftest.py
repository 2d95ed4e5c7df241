import contextlib
import io
import os
import sys
from ipaddress import IPv4Network

import pytest

from cluster.cli.main import main
from cluster.sandbox.layout import BridgeLayout, HostLayout, StorageLayout
from tests.sandbox.proxmox_site import running_site

STOCK = {
    "hosts": (HostLayout("pve1"), HostLayout("pve2"), HostLayout("pve3")),
    "storages": (
        StorageLayout("local", "dir", frozenset({"iso", "vztmpl", "backup"})),
        StorageLayout("local-lvm", "lvmthin", frozenset({"images"})),
        StorageLayout("scratch", "lvmthin", frozenset({"images"}), hosts=("pve1",)),
    ),
    "bridges": ("vmbr0", BridgeLayout("vmbr1", hosts=("pve1",))),
    "host_network": IPv4Network("10.0.0.0/24"),
}


@pytest.fixture
def site(tmp_path, monkeypatch):
    """A Proxmox as installed, with its own CA. The current folder is empty, and nothing is set."""
    for name in [name for name in os.environ if name.startswith(("PULUMI_", "PROXMOX_"))]:
        monkeypatch.delenv(name)
    for name in [name for name in os.environ if name.upper().endswith("_PROXY")]:
        monkeypatch.delenv(name)
    for name in ("home", "my cluster"):
        (tmp_path / name).mkdir()
    with running_site(tmp_path, **STOCK) as running, contextlib.chdir(tmp_path / "my cluster"):
        monkeypatch.setenv("HTTPS_PROXY", running.proxy)
        monkeypatch.setenv("COLUMNS", "80")
        monkeypatch.setenv("HOME", str(tmp_path / "home"))
        monkeypatch.setenv("PULUMI_HOME", str(tmp_path / "home/.pulumi"))
        monkeypatch.setenv("PULUMI_BACKEND_URL", (tmp_path / "home").as_uri())
        monkeypatch.setenv("PULUMI_CONFIG_PASSPHRASE", "passphrase")
        monkeypatch.setenv("PROXMOX_ADMIN_TOKEN", running.proxmox.admin_token)
        yield running


@pytest.fixture
def run(monkeypatch, capsys):
    """Run a command in this process, with no input. Return what it printed, on one line."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["talos-proxmox", *map(str, arguments)])
        monkeypatch.setattr(sys, "stdin", io.StringIO())
        with pytest.raises(SystemExit) as ending:
            main()
        output = " ".join("".join(capsys.readouterr()).split())
        assert (ending.value.code or 0) == status, output
        return output

    return run
