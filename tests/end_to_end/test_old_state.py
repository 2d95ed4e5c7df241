"""A state that was rolled back catches up with the cluster, and no node notices."""

import json

import pytest

from cluster.clients.waiting import NotYet, wait_for
from tests.addons import thing
from tests.end_to_end.rehearsal import QUICK, applied, events, one_line, rehearsing, writes
from tests.support import ONE_NODE, Project

pytestmark = pytest.mark.sandbox

NODES = "workers/general/nodes"
BEFORE = {
    "controlplane/nodes": ONE_NODE["controlplane/nodes"],
    NODES: {"worker-1": {"host": "pve2", "vmid": 111, "ip": "10.0.0.21"}},
    "addons/proxmox-csi": {"enabled": False},
}
DISKS = {"pg": {"size": "10GiB"}}
SINCE = {
    NODES: {
        "db-1": {"host": "pve2", "vmid": 111, "ip": "10.0.0.31", "data_disks": DISKS},
        "worker-2": {"host": "pve1", "vmid": 112, "ip": "10.0.0.22"},
    },
    "controlplane/nodes/cp-1/ip": "10.0.0.12",
    "addons/releases": {"mine": {"source": "charts", "version": "0.1.0", "namespace": "default"}},
}


@pytest.fixture
def site(tmp_path):
    project = Project(tmp_path).edit(BEFORE | QUICK)
    with rehearsing(project.config_file, project.versions_file) as site:
        chart = site.box.project / "config/charts/mine"
        (chart / "templates").mkdir(parents=True)
        (chart / "Chart.yaml").write_text("{apiVersion: v2, name: mine, version: 0.1.0}")
        (chart / "templates/map.yaml").write_text(json.dumps(thing("ConfigMap", "mine")))
        site.up()
        yield site


def harm(entries):
    first_configs = [node for node, mode in applied(entries) if mode.lower() == "auto"]
    powered = [call["path"] for call in writes(entries) if "/status/" in call["path"]]
    return [*events(entries, "boot"), *events(entries, "halt"), *first_configs, *powered]


def test_nodes_addresses_and_releases_are_taken_in_as_they_run(site):
    old = site.quietly("pulumi", "stack", "export")
    site.edit(SINCE)
    site.run("just", "remove", "worker-1", "--yes")
    site.up()
    site.run("just", "restart", "cp-1", "--yes")
    site.finish(site.proxmox("POST", "/nodes/pve1/qemu/112/status/stop"))
    site.run("pulumi", "stack", "import", given=old)
    site.edit({"workers/general/patches": [{"machine": {"env": {"A": "b"}}}]})

    with site.watching() as meanwhile:
        refusal = one_line(site.run("pulumi", "up", "--yes", "--skip-preview", status=None))
    assert "older than the cluster. Run `just up`" in refusal
    assert ("just remove" in refusal, writes(meanwhile)) == (False, [])

    with site.watching() as meanwhile:
        said = site.up()
    for step in (
        "forget worker-1",
        "cp-1 is at 10.0.0.12",
        "take in db-1 (VM 111)",
        "take in worker-2 (VM 112)",
        "take in the release mine at 0.1.0",
    ):
        assert step in said
    assert harm(meanwhile) == []
    assert ("db-1", "staged") in [(node, mode.lower()) for node, mode in applied(meanwhile)]
    site.run("just", "credentials")
    assert "sh.helm.release.v1.mine.v1" in site.kubectl("secrets")

    site.finish(site.proxmox("POST", "/nodes/pve1/qemu/112/status/start"))
    wait_for("worker-2", lambda: answers(site, "10.0.0.22"), 60)
    with site.watching() as meanwhile:
        site.up()
    assert harm(meanwhile) == []
    assert ("worker-2", "staged") in [(node, mode.lower()) for node, mode in applied(meanwhile)]
    site.expect_no_changes()


def answers(site, address):
    if site.box.run("talosctl", "--nodes", address, "version").returncode:
        raise NotYet("it does not answer")
