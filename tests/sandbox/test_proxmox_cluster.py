"""The simulated Proxmox: votes, HA, bridges and storages."""

from ipaddress import IPv4Network

import pytest

from cluster.sandbox.layout import BridgeLayout, HostLayout, StorageLayout, VnetLayout
from cluster.sandbox.pace import Pace
from tests.sandbox.proxmox_site import eventually, running_site

pytestmark = pytest.mark.sandbox

IMAGES = frozenset({"images"})
NETWORKS = {
    "bridges": (
        "vmbr0",
        BridgeLayout("aware", vlan_aware=True, vids="10 20-29", mtu=9000),
        BridgeLayout("island", ports=()),
        BridgeLayout("usb", ports=("enx0123456789ab",)),
        BridgeLayout("ovs", ports=(), ovs=True),
        BridgeLayout("far", hosts=("pve2",)),
    ),
    "vnets": (VnetLayout("trunk", vlan_aware=True),),
}


@pytest.fixture
def site(tmp_path):
    with running_site(tmp_path, **NETWORKS) as site:
        yield site


def listed(site):
    return {vm["vmid"]: vm for vm in site.get("/cluster/resources", type="vm")}


@pytest.mark.parametrize(
    ("votes", "has_qdevice", "quorate"), [(1, False, 0), (1, True, 1), (2, False, 1)]
)
def test_one_of_two_hosts_has_quorum_only_with_a_further_vote(
    tmp_path, votes, has_qdevice, quorate
):
    hosts = (HostLayout("pve1", votes=votes), HostLayout("pve2"))
    with running_site(tmp_path, hosts=hosts, has_qdevice=has_qdevice) as site:
        site.do("host_off", "pve2")
        assert site.get("/cluster/status")[0]["quorate"] == quorate
        assert site.get("/cluster/config/nodes")[0]["quorum_votes"] == str(votes)
        assert bool(site.get("/cluster/config/qdevice")) == has_qdevice


@pytest.mark.parametrize(("version", "groups", "rules"), [("8.4", 200, 501), ("9.0", 500, 200)])
def test_ha_has_groups_on_8_and_rules_on_9(tmp_path, version, groups, rules):
    with running_site(tmp_path, version) as site:
        assert site.request("GET", "/cluster/ha/groups").status_code == groups
        assert site.request("GET", "/cluster/ha/rules").status_code == rules


def test_ha_restarts_a_guest_that_halts_but_not_one_that_it_was_told_to_stop(site):
    vm = site.create_vm(101, start=True)
    site.call("POST", "/cluster/ha/resources", {"sid": "vm:101"})
    site.do(site.guests.running[101].halt)
    eventually(lambda: site.guests.boots == [101, 101])

    assert ":hastop:" in site.call("POST", f"{vm}/status/stop")
    eventually(lambda: not site.guests.running)
    assert listed(site)[101]["hastate"] == "stopped"
    assert "used in HA resources" in site.request("DELETE", vm).reason
    site.run("DELETE", vm, {"purge": 1})
    assert site.get("/cluster/ha/resources") == []


def test_ha_moves_the_guests_of_a_dead_host_apart_and_strands_local_disks(site):
    for vmid, host, storage in [
        (101, "pve1", "ceph"),
        (102, "pve2", "ceph"),
        (103, "pve1", "local-lvm"),
    ]:
        site.create_vm(vmid, host, start=True, scsi0=f"{storage}:8")
        site.call("POST", "/cluster/ha/resources", {"sid": vmid})
    site.create_vm(104, "pve3", start=True)
    site.call("POST", "/cluster/ha/resources", {"sid": 104})
    apart = {"type": "resource-affinity", "affinity": "negative", "resources": "vm:101,vm:102"}
    site.call("POST", "/cluster/ha/rules", {"rule": "apart", **apart})

    site.do("host_off", "pve1")
    eventually(lambda: listed(site)[103]["hastate"] == "error")

    assert (listed(site)[101]["node"], listed(site)[101]["status"]) == ("pve3", "running")


def test_a_tag_fails_the_start_or_leads_nowhere_depending_on_the_bridge(site):
    def outcome(vmid, bridge, tag):
        log = site.start_log(site.create_vm(vmid, net0=f"virtio,bridge={bridge},tag={tag}"))
        machine = site.guests.running.get(vmid)
        return bool(machine.nics[0].bridge) if machine else log.splitlines()[0]

    expected = {
        ("vmbr0", 7): True,
        ("aware", 25): True,
        ("aware", 30): False,
        ("ovs", 7): True,
        ("trunk", 7): True,
        ("island", 7): "no physical interface on bridge 'island'",
        ("usb", 7): "can't add vlan tag 7 to interface enx0123456789ab",
        ("far", 7): "TASK ERROR: bridge 'far' does not exist",
    }
    assert {nic: outcome(vmid, *nic) for vmid, nic in enumerate(expected, 101)} == expected


def test_a_user_of_a_network_learns_whether_it_carries_vlans(site):
    paths = ("/sdn/zones/localnetwork/aware/10", "/sdn/zones/zone1/trunk")
    token = site.token("iac", dict.fromkeys(paths, "SDN.Use"))
    bridge, vnet = site.get("/nodes/pve1/network", token, type="any_bridge")
    assert (bridge["bridge_vids"], bridge["mtu"], vnet["vlanaware"]) == ("10 20-29", "9000", 1)


def test_a_thick_storage_fills_up_and_a_thin_one_overcommits(tmp_path):
    storages = (
        StorageLayout("thick", "lvm", IMAGES, size_gib=10),
        StorageLayout("thin", "lvmthin", IMAGES, size_gib=10, hosts=("pve1",)),
    )
    with running_site(tmp_path, storages=storages) as site:
        vm = site.create_vm(101, scsi0="thick:8", scsi1="thin:80")
        assert "free space" in site.request("PUT", f"{vm}/config", {"scsi2": "thick:8"}).reason
        assert "free space" in site.outcome("PUT", f"{vm}/resize", {"disk": "scsi0", "size": "11G"})
        assert [each["used"] >> 30 for each in site.get("/nodes/pve1/storage")] == [8, 0]
        assert [each["active"] for each in site.get("/nodes/pve2/storage")] == [1, 0]


def test_a_lock_timeout_fails_a_create_and_may_leave_a_volume(site):
    def create(storage):
        disks = {"efidisk0": f"{storage}:1", "scsi0": f"{storage}:8"}
        return site.outcome("POST", "/nodes/pve1/qemu", {"vmid": 101, **disks})

    site.do("lock_timeout", "ceph")
    site.do("lock_orphan", "local-lvm")

    assert create("ceph").endswith("cfs-lock 'storage-ceph' error: got lock request timeout")
    assert create("local-lvm").endswith("pve-storage-local-lvm' - got timeout")
    assert (listed(site), site.volumes(storage="ceph")) == ({}, set())
    assert site.volumes() == {"local-lvm:vm-101-disk-0"}
    assert create("local-lvm") == "OK"


def test_the_log_counts_the_creates_that_share_a_storage(tmp_path):
    with running_site(tmp_path, pace=Pace.REAL) as site:
        for vmid, host in [(101, "pve1"), (102, "pve2"), (103, "pve1")]:
            disks = {"scsi0": "local-lvm:8", "scsi1": "ceph:8"}
            site.call("POST", f"/nodes/{host}/qemu", {"vmid": vmid, **disks})
    counts = [(event["storage"], event["at_once"]) for event in site.events("vm-create")]
    assert [n for storage, n in counts if storage == "ceph"] == [1, 2, 3]
    assert [n for storage, n in counts if storage == "local-lvm"] == [1, 1, 2]


def test_a_host_tells_of_its_network_and_its_ca(tmp_path):
    with running_site(tmp_path, host_network=IPv4Network("10.0.0.0/24")) as site:
        (bridge,) = site.get("/nodes/pve2/network", type="bridge")
        assert (bridge["cidr"], bridge["gateway"]) == ("10.0.0.253/24", "10.0.0.1")
        assert site.get("/nodes/pve2/dns")["dns1"] == "10.0.0.1"
        assert site.get("/nodes/pve2/certificates/info")[0]["pem"] == site.ca_file.read_text()


def test_a_storage_takes_the_content_types_of_its_kind(site):
    stale = {"content": "iso", "digest": site.get("/storage/local")["digest"]}
    site.call("PUT", "/storage/local", stale)
    assert site.get("/nodes/pve3/storage", storage="local")[0]["content"] == "iso"
    assert "modified" in site.request("PUT", "/storage/local", stale).reason
    assert "not support" in site.request("PUT", "/storage/ceph", {"content": "import"}).reason
