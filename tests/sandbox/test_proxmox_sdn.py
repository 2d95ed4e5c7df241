"""The simulated Proxmox: SDN."""

import pytest

from tests.sandbox.proxmox_site import eventually, running_site

pytestmark = pytest.mark.sandbox

SDN = "/cluster/sdn"


@pytest.fixture
def site(tmp_path):
    with running_site(tmp_path, vnets=()) as site:
        controller = {"controller": "evpn", "type": "evpn", "asn": 65000, "peers": "192.0.2.1"}
        site.call("POST", f"{SDN}/controllers", controller)
        zone = {"zone": "blue", "type": "evpn", "controller": "evpn", "vrf-vxlan": 10}
        site.call("POST", f"{SDN}/zones", zone | {"nodes": "pve2,pve1"})
        site.call("POST", f"{SDN}/vnets", {"vnet": "blue", "zone": "blue", "tag": 11})
        yield site


def statuses(site, host):
    return [each["status"] for each in site.get(f"/nodes/{host}/sdn/zones/blue/content")]


def test_an_edit_is_pending_until_it_is_applied(site):
    (new,) = site.get(f"{SDN}/vnets", pending=1)
    assert (new["state"], new["pending"]) == ("new", {"zone": "blue", "tag": 11})

    site.run("PUT", SDN)
    site.call("PUT", f"{SDN}/zones/blue", {"mtu": 1400, "delete": "nodes"})
    site.call("DELETE", f"{SDN}/vnets/blue")

    (zone,) = site.get(f"{SDN}/zones", pending=1)
    assert (zone["nodes"], zone["pending"]) == ("pve1,pve2", {"mtu": 1400, "nodes": "deleted"})
    assert site.get(f"{SDN}/vnets", pending=1)[0]["state"] == "deleted"


def test_a_host_lists_a_vnet_before_it_has_the_bridge(site):
    site.do("sdn_stuck", "pve2")
    site.run("PUT", SDN)
    eventually(lambda: statuses(site, "pve1") == ["available"])

    assert (statuses(site, "pve2"), statuses(site, "pve3")) == (["pending"], [])
    assert site.get("/nodes/pve2/network", type="any_bridge")[-1]["iface"] == "blue"
    nic = "virtio,bridge=blue,mtu=1"
    assert "does not exist" in site.start_log(site.create_vm(102, "pve2", net0=nic))
    site.create_vm(101, start=True, net0=nic)
    assert site.guests.running[101].nics[0].mtu == 1450


def test_objects_must_fit_together(site):
    def refusal(method, path, **params):
        return site.request(method, f"{SDN}/{path}", params).text

    second = {"controller": "other", "type": "evpn", "asn": 1, "peers": "192.0.2.1"}
    assert "only 1 global evpn" in refusal("POST", "controllers", **second)
    assert "already exist in vnet blue" in refusal("POST", "vnets", vnet="red", zone="blue", tag=11)
    assert "is used by vnet blue" in refusal("DELETE", "zones/blue")
