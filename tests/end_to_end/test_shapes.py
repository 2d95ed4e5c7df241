"""The shapes that people build. Each is built once, and its second preview is empty."""

import contextlib
import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.end_to_end.rehearsal import QUICK, events, is_ready, rehearsing, writes
from tests.support import Project

pytestmark = pytest.mark.sandbox

SHAPES = Path(__file__).parent / "shapes"


@contextlib.contextmanager
def standing(shape, folder):
    project = Project(folder)
    shutil.copy(SHAPES / f"{shape}.yml", project.config_file)
    if (pins := SHAPES / f"{shape}.versions.yml").exists():
        project.pin(yaml.safe_load(pins.read_text()))
    with rehearsing(project.edit(QUICK).config_file, project.versions_file) as site:
        site.up()
        site.run("just", "credentials")
        assert all(map(is_ready, site.kubectl("nodes").values()))
        yield site
        site.expect_no_changes("--refresh")


def test_unequal_control_planes_on_dhcp_behind_a_name(tmp_path):
    with standing("unequal", tmp_path) as site:
        nodes = site.kubectl("nodes")
        assert [node["spec"].get("taints") for node in nodes.values()] == [None] * 3
        assert "https://k8s.example.net:6443" in (site.box.project / "kubeconfig").read_text()
        site.run("kubectl", "--tls-server-name=api.example.net", "get", "--raw=/readyz")
        big, middling, small = map(site.vm_config, nodes)
        assert (big["cores"], big["ipconfig0"], int(big["tablet"])) == (16, "ip=dhcp", 0)
        assert ("mapping=nic" in big["hostpci1"], "+aes" in big["cpu"]) == (True, True)
        assert {"etcd", "cluster-unequal"} <= set(big["tags"].split(";"))
        assert middling["scsi0"].startswith("tank:")
        assert ("02:00:00:00:00:13" in small["net0"], small["startup"]) == (True, "order=2")


def test_one_dual_stack_node_with_encrypted_data_disks_from_an_iso(tmp_path):
    with standing("dual-stack", tmp_path) as site:
        node = site.kubectl("nodes")["solo"]
        own = [each["address"] for each in node["status"]["addresses"] if "IP" in each["type"]]
        assert own == ["10.0.0.11", "fd00:10::b"]
        assert "10.0.30.11/24" in site.run("talosctl", "get", "addresses")
        assert "10.0.30." not in site.run("talosctl", "etcd", "members")
        assert "iommu=pt" in site.run("talosctl", "read", "/proc/cmdline")
        assert site.vm_config("solo")["ide0"].startswith("none")

        site.edit({"controlplane/data_disks/media/size": "600GiB", "network/mtu": 1500})
        site.edit({"controlplane/data_disks/backup": {"size": "10GiB"}})
        with site.watching() as meanwhile:
            assert "solo: staged" in site.up()
        assert events(meanwhile, "boot") == []
        config = site.vm_config("solo")
        assert ("size=600G" in config["virtio0"], "serial=backup" in config["virtio2"]) == (
            True,
            True,
        )
        assert config["ide0"].startswith("none")
        made = {e["volume"]: (e["slot"], e["encrypted"]) for e in site.log() if "volume" in e}
        assert made == {
            "STATE": ("scsi0", True),
            "EPHEMERAL": ("scsi0", True),
            "u-media": ("virtio0", True),
            "u-scratch": ("virtio1", True),
        }


def test_an_image_that_is_already_there_and_a_registry_with_a_login(tmp_path):
    with standing("given-image", tmp_path) as site:
        assert [entry for entry in site.log() if entry.get("api") == "factory"] == []
        assert [entry for entry in writes(site.log()) if "download" in entry["path"]] == []
        assert events(site.log(), "pull-failed") == []
        password = site.quietly("pulumi", "config", "get", "registryLogin").strip().split(":")[1]
        assert password in site.machine_config("10.0.0.11")
        stored = site.quietly("pulumi", "stack", "export")
        assert password not in json.dumps([stored, site.transcript])
