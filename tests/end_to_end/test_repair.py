"""One small cluster, taken through every loss that the recipes mend.

A step that several tests need is a fixture, which returns what it saw.
"""

import json
import shutil
import tarfile
from types import SimpleNamespace

import pytest

from cluster.clients.waiting import NotYet, wait_for
from tests.end_to_end.rehearsal import QUICK, events, is_ready, one_line, rehearsing, writes
from tests.support import GONE, ROOT, Project

pytestmark = pytest.mark.sandbox

PLANES = ["cp-1", "cp-2", "cp-3"]
SMALL = {
    "workers/general/nodes": {"worker-1": {"host": "pve1", "vmid": 111, "ip": "10.0.0.21"}},
}
WORKLOAD = """
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: v1
kind: Pod
metadata: {name: writer}
spec:
  containers: [{name: main, image: busybox}]
  volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: proof}
"""


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project")).edit(SMALL | QUICK)
    with rehearsing(project.config_file, project.versions_file, passphrase=True) as site:
        site.up()
        site.run("just", "credentials")
        site.run("kubectl", "apply", "--filename=-", given=WORKLOAD)
        wait_for("the volume", lambda: attached_volume(site), 60)
        yield site


@pytest.fixture(scope="module")
def backup(site, tmp_path_factory):
    folder = tmp_path_factory.mktemp("safe")
    site.run("just", "backup", "--to", folder)
    (file,) = folder.iterdir()
    return file


def attached_volume(site):
    if drive := site.proxmox("GET", "/nodes/pve1/qemu/111/config").get("scsi1"):
        return drive.split(",")[0]
    raise NotYet("it is not attached")


def members(site, address):
    table = site.quietly("talosctl", "-e", address, "-n", address, "etcd", "members")
    return sorted(line.split()[2] for line in table.splitlines()[1:])


def deleted_vms(entries):
    calls = (entry for entry in writes(entries) if entry["method"] == "DELETE")
    return [int(call["path"].rpartition("/")[2]) for call in calls if "/qemu/" in call["path"]]


def ready_nodes(site):
    return sorted(name for name, node in site.kubectl("nodes").items() if is_ready(node))


def start_from_a_fresh_checkout(site):
    site.run("pulumi", "stack", "rm", "--force", "--yes")
    project = site.box.project
    shutil.rmtree(project / ".backups", ignore_errors=True)
    shutil.copy(ROOT / "Pulumi.prod.yaml", project)
    assert not (project / "Pulumi.sandbox.yaml").exists()


def test_a_backup_is_private_and_holds_no_plain_token(site, backup):
    token = site.quietly("pulumi", "config", "get", "proxmoxToken").strip().partition("=")[2]
    with tarfile.open(backup) as archive:
        contents = {member.name: archive.extractfile(member).read() for member in archive}
    assert backup.stat().st_mode & 0o777 == 0o600
    assert json.loads(contents["manifest.json"])["kubernetes"] == "v1.35.2"
    assert [name for name, content in contents.items() if token.encode() in content] == []


def test_csi_cannot_go_off_while_it_has_a_volume(site):
    with site.edited({"addons/proxmox-csi/enabled": False}):
        assert "it has volumes: default/data" in site.run("just", "check", "--live", status=2)


def test_the_first_control_plane_is_replaced_alive_at_the_running_versions(site):
    with site.pinned(talos="v1.13.10"), site.watching() as meanwhile:
        site.run("just", "replace", "cp-1", given="y\n")
    assert (deleted_vms(meanwhile), events(meanwhile, "etcd-join")) == ([101], ["cp-1"])
    assert [e["version"] for e in meanwhile if e.get("event") == "boot"] == ["v1.13.9"]
    assert [e for e in meanwhile if e.get("method") == "Bootstrap" or e.get("held") is False] == []
    assert members(site, "10.0.0.11") == PLANES
    site.expect_no_changes()


def test_a_lost_state_comes_back_and_no_node_is_touched(site, backup):
    start_from_a_fresh_checkout(site)
    wrongly = ("env", "PULUMI_CONFIG_PASSPHRASE=wrong", "just", "restore", backup, "--yes")
    assert "needs the passphrase" in site.run(*wrongly, status=2)
    assert not (site.box.project / "Pulumi.sandbox.yaml").exists()
    with site.watching() as meanwhile:
        site.run("just", "restore", backup, "--yes")
        assert "still has quorum" in site.run("just", "restore", backup, "--yes", status=2)
    assert (writes(meanwhile), events(meanwhile, "reset")) == ([], [])


def test_all_control_planes_and_the_state_come_back(site, backup, tmp_path):
    site.run("kubectl", "delete", "configmap", "proof")
    for name in PLANES:
        site.fault("lose-disk", name)
    start_from_a_fresh_checkout(site)
    damaged = tmp_path / backup.name
    damaged.write_bytes(backup.read_bytes()[:-2000])
    with site.watching() as meanwhile:
        assert "is damaged" in site.run("just", "restore", damaged, "--yes", status=2)
    assert [entry for entry in meanwhile if entry.get("api") in ("proxmox", "talos")] == []

    with site.watching() as meanwhile:
        site.run("just", "restore", backup, given="prod\n")
    assert "proof" in site.kubectl("configmaps")
    assert (deleted_vms(meanwhile), events(meanwhile, "etcd-recovered")) == (
        [101, 102, 103],
        ["cp-1"],
    )
    assert len([entry for entry in meanwhile if entry.get("method") == "Bootstrap"]) == 1
    assert (members(site, "10.0.0.13"), ready_nodes(site)) == (PLANES, [*PLANES, "worker-1"])
    site.expect_no_changes()


@pytest.fixture(scope="module")
def shrunk(site):
    """Only cp-3 is left of the control planes."""
    site.edit({"controlplane/nodes/cp-1": GONE, "controlplane/nodes/cp-2": GONE})
    with site.watching() as meanwhile:
        said = site.run("just", "remove", "cp-1", "cp-2", "--yes")
    etcd, nodes = members(site, "10.0.0.13"), list(site.kubectl("nodes"))
    site.up()
    return SimpleNamespace(said=said, meanwhile=meanwhile, members=etcd, nodes=nodes)


def test_three_control_planes_become_one(site, shrunk):
    assert "local-lvm:vm-101-disk-1" in shrunk.said
    assert sorted(deleted_vms(shrunk.meanwhile)) == [101, 102]
    assert [entry for entry in shrunk.meanwhile if entry.get("held") is False] == []
    assert (shrunk.members, shrunk.nodes) == (["cp-3"], ["cp-3", "worker-1"])
    site.expect_no_changes()


@pytest.fixture(scope="module")
def moved(site, shrunk):
    """worker-1 became VM 211 on pve2 while pve1 was dead. pve1 is back, with the old VM 111."""
    site.edit({"proxmox/url": "https://pve2.example.net:8006"})
    site.edit({"workers/general/nodes/worker-1": {"host": "pve2", "vmid": 211, "ip": "10.0.0.21"}})
    with site.faulty("host-off", "pve1"):
        plan = one_line(site.run("just", "replace", "worker-1", "--dry-run"))
        with site.faulty("no-statistics", "pve1"):
            said = one_line(site.run("just", "replace", "worker-1", "--yes"))
            node = site.kubectl("nodes")["worker-1"]
            site.expect_no_changes()
    return SimpleNamespace(plan=plan, said=said, node=node)


def test_a_node_leaves_the_dead_host_that_pulumi_talked_to(moved):
    assert "For five minutes after pve1 went down" in moved.plan
    assert "the VM starts and claims 10.0.0.21" in moved.said
    assert "qm destroy 111" in moved.said
    assert "(claim default/data)" in moved.said
    assert moved.node["spec"]["providerID"].endswith("/211")


def test_destroy_gets_past_a_dead_host_and_a_stranger_and_names_what_is_left(site, moved):
    volume = attached_volume(site)
    site.edit({"proxmox/url": "https://pve1.example.net:8006"})
    site.proxmox("POST", "/nodes/pve3/qemu/103/status/stop")
    wait_for("the stop", lambda: site.proxmox("DELETE", "/nodes/pve3/qemu/103"), 10)
    site.proxmox("POST", "/nodes/pve3/qemu", vmid=103, name="theirs")
    with site.faulty("host-off", "pve2"), site.watching() as meanwhile:
        said = site.run("just", "destroy", "--yes")
    for command in (
        f"pvesm free {volume}",
        "qm config 111",
        "qm destroy 211",
        "free local:import/",
    ):
        assert command in said
    assert [entry["path"] for entry in writes(meanwhile) if "/qemu/" in entry["path"]] == []
    assert site.proxmox("GET", "/nodes/pve3/storage/local/content") == []
    assert not json.loads(site.quietly("pulumi", "stack", "export"))["deployment"].get("resources")
