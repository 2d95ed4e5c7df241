"""Against the simulated Proxmox."""

from dataclasses import replace

import pytest

from cluster.clients.proxmox import Proxmox
from cluster.clients.tls import trusting
from cluster.observe.proxmox import list_site
from cluster.operations.actions.delete_vm import Fate, delete_vm, inspect_vm
from cluster.operations.actions.images import missing_images
from cluster.operations.actions.up_rehearsal import vacated
from cluster.plan.observed import Stack
from cluster.sandbox.layout import StorageLayout
from cluster.spec.problems import Failed
from cluster.spec.tokens import parse_token
from tests.sandbox.proxmox_site import ENDPOINT, LAYOUT, running_site

pytestmark = pytest.mark.sandbox

SAN = StorageLayout("san", "lvm", frozenset({"images"}), shared=True, volume_chains=True)


class Bench:
    def __init__(self, site, plan):
        self.site, self.cluster, self.node = site, plan.record, plan.nodes[1].record
        token = parse_token(site.proxmox.admin_token, "token")
        self.proxmox = Proxmox(ENDPOINT, token, trusting(site.ca_file.read_text()))
        ours = {"tags": ";".join(plan.record.tags), "net0": f"virtio={self.node.mac},bridge=vmbr0"}
        ours["name"] = self.node.name
        self.path = site.create_vm(102, "pve2", start=True, scsi0="local-lvm:1", **ours)

    def inspect(self, **changes):
        site = replace(list_site(self.proxmox), **changes)
        return inspect_vm(self.proxmox, site, self.cluster, self.node)

    def delete(self, vm):
        delete_vm(self.proxmox, self.cluster, vm)

    def set(self, **options):
        self.site.call("PUT", f"{self.path}/config", options)

    def is_running(self):
        return self.site.get(f"{self.path}/status/current")["status"] == "running"


@pytest.fixture
def bench(tmp_path, project, monkeypatch):
    with running_site(tmp_path, storages=(*LAYOUT.storages, SAN)) as site:
        for name in ("NO_PROXY", "no_proxy", "https_proxy", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
            monkeypatch.delenv(name, raising=False)
        monkeypatch.setenv("HTTPS_PROXY", site.proxy)
        yield Bench(site, project.plan())


def test_only_the_listed_disks_go_and_a_csi_volume_is_detached_first(bench):
    claim = bench.site.attach_claim(bench.path, "data")
    stray = {"vmid": 102, "filename": "vm-102-disk-7", "size": "1G"}
    stray = bench.site.call("POST", "/nodes/pve2/storage/local-lvm/content", stray)
    vm = bench.inspect()
    assert (vm.disks, vm.attached, vm.obstacles) == (("local-lvm:vm-102-disk-0",), (claim,), ())
    bench.delete(vm)
    *_, detach, destroy = (call for call in bench.site.calls() if call["method"] != "GET")
    assert (detach["params"], destroy["method"]) == ({"delete": "scsi1"}, "DELETE")
    assert (bench.site.volumes("pve2"), bench.inspect().fate) == ({claim, stray}, Fate.GONE)


def test_its_successor_may_count_on_its_space_and_memory(bench):
    site = list_site(bench.proxmox)
    storages = site.hosts["pve2"].storages
    storages["local-lvm"] = replace(storages["local-lvm"], promised_gib=5)
    after = vacated(bench.proxmox, site, [bench.inspect()])
    assert (after.guests, after.hosts["pve2"].storages["local-lvm"].promised_gib) == ({}, 4)
    assert after.hosts["pve2"].free_mib == site.hosts["pve1"].free_mib


def test_a_vm_without_our_tag_is_never_touched(bench):
    planned = bench.inspect()
    bench.set(tags="theirs")
    with pytest.raises(Failed, match="lacks the tag"):
        bench.delete(planned)
    assert "may be someone else's" in str(bench.inspect().obstacles[0])
    bench.set(tags="id-ffffffffffff")
    vm = bench.inspect()
    bench.delete(vm)
    assert (vm.fate, vm.obstacles, bench.is_running()) == (Fate.SPARED, (), True)


def test_whatever_would_stop_the_deletion_halfway_shows_beforehand(bench):
    own = {"vmid": 102, "filename": "vm-102-pvc-data", "size": "1G"}
    bench.set(scsi1=bench.site.call("POST", "/nodes/pve2/storage/local-lvm/content", own))
    bench.set(protection=1)
    bench.site.proxmox._datacenter.vms[102].config["lock"] = "backup"
    said = " ".join(map(str, bench.inspect(quorate=False).obstacles))
    for obstacle in ("no quorum", "qm unlock 102", "--protection 0", "owns the CSI volume"):
        assert obstacle in said
    assert bench.inspect(guests={}, hidden_vmids=frozenset({102})).obstacles


def test_a_vm_on_a_dead_host_is_left_unless_ha_is_about_to_move_it(bench):
    bench.site.do("host_off", "pve2")
    vm = bench.inspect()
    assert (vm.fate, vm.obstacles) == (Fate.LEFT, ())
    managed = replace(list_site(bench.proxmox).ha, managed=frozenset({102}))
    assert "ha-manager remove vm:102" in str(bench.inspect(ha=managed).obstacles[0])


def test_a_dead_hosts_stale_statistics_are_not_believed(bench):
    image = bench.site.download("pve2")
    bench.site.do("host_off", "pve2")
    site = list_site(bench.proxmox)
    assert (site.guests[102].status, site.hosts["pve2"].storages) == ("unknown", {})
    assert missing_images(bench.proxmox, site, Stack(images=frozenset({("pve2", image)}))) == set()


def test_a_host_that_seems_offline_to_a_minority_may_be_working(bench):
    bench.site.do("host_off", "pve2")
    assert "may be the one that is cut off" in str(bench.inspect(quorate=False).obstacles[0])


def test_a_vm_of_a_host_that_was_taken_out_of_the_cluster_is_left(bench):
    assert bench.inspect(hosts={}).fate is Fate.LEFT


def test_a_host_without_statistics_is_asked_itself_and_its_vm_is_deleted(bench):
    usual = list_site(bench.proxmox)
    bench.site.do("no_statistics", "pve2")
    site = list_site(bench.proxmox)
    assert site.guests == usual.guests
    assert (site.hosts["pve2"].online, site.hosts["pve2"].has_statistics) == (True, False)
    assert site.hosts["pve2"].free_mib == usual.hosts["pve2"].free_mib
    bench.delete(bench.inspect())
    assert bench.site.guests.running == {}


def test_no_vm_is_left_on_a_member_that_does_not_answer(bench):
    site = list_site(bench.proxmox)
    bench.site.do("host_off", "pve2")
    (obstacle,) = bench.inspect(hosts=site.hosts).obstacles
    assert obstacle.message.endswith("with 595: No route to host.")


def test_an_inactive_qcow2_volume_on_lvm_has_only_an_approximate_size(bench):
    bench.set(ide2="san:cloudinit")
    bench.site.run("POST", f"{bench.path}/status/stop")
    site = list_site(bench.proxmox)
    storages = site.hosts["pve1"].storages
    storages["san"] = replace(storages["san"], promised_gib=1)
    after = vacated(bench.proxmox, site, [bench.inspect()])
    assert after.hosts["pve1"].storages["san"].promised_gib == 1 - 4 / 1024


def test_a_storages_backups_are_not_listed(bench):
    images = frozenset({("pve2", bench.site.download("pve2")), ("pve1", "local:iso/gone.iso")})
    missing = missing_images(bench.proxmox, list_site(bench.proxmox), Stack(images=images))
    assert missing == {("pve1", "local:iso/gone.iso")}
    listings = (call for call in bench.site.calls() if call["path"].endswith("/content"))
    assert {call["params"].get("content") for call in listings} == {"import", "iso"}
