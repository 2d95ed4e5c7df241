"""config/examples/homelab.yml, as it is shipped."""

import pytest

from tests.end_to_end.rehearsal import QUICK, is_ready, rehearsing
from tests.support import ROOT

pytestmark = pytest.mark.sandbox


@pytest.fixture(scope="module")
def site():
    with rehearsing(ROOT / "config/examples/homelab.yml", ROOT / "versions.yaml") as site:
        site.edit(QUICK)
        site.up()
        site.run("just", "credentials")
        yield site


def test_the_vms_have_their_sizes_floors_and_the_gpu(site):
    vms = {name: site.vm_config(name) for name in site.vms()}
    assert sum(vm["cores"] for vm in vms.values()) == 32
    assert sum(int(vm["memory"]) for vm in vms.values()) == 82 * 1024
    first, gpu = vms["k8s-controller1"], vms["k8s-worker4"]
    assert (first["cpuunits"], first["balloon"], gpu["balloon"]) == (1024, 4096, 8192)
    assert "mapping=gpu" in gpu["hostpci0"]
    assert not {"ivshmem", "ide2"} & first.keys()


def test_nodes_are_configured_at_their_lease_and_then_hold_their_own_address(site):
    nodes = site.kubectl("nodes")
    assert (len(nodes), all(map(is_ready, nodes.values()))) == (7, True)
    assert {"type": "InternalIP", "address": "192.168.1.224"} in nodes["k8s-worker4"]["status"][
        "addresses"
    ]
    assert any("network-get-interfaces" in entry.get("path", "") for entry in site.log())


def test_the_gpu_node_is_tainted_and_offers_its_device(site):
    # The device and Longhorn's class come a moment after the pods that `up` waits for.
    offered = r"--for=jsonpath={.status.allocatable.nvidia\.com/gpu}=1"
    site.run("kubectl", "wait", offered, "node/k8s-worker4")
    node = site.kubectl("nodes")["k8s-worker4"]
    assert node["spec"]["taints"] == [{"key": "dedicated", "value": "ai", "effect": "NoSchedule"}]
    assert node["metadata"]["labels"]["node.longhorn.io/create-default-disk"] == "config"
    assert "nvidia" in site.kubectl("runtimeclasses")
    site.run("kubectl", "wait", "--for=create", "storageclass/longhorn")


def test_seven_addresses_are_left_for_load_balancers(site):
    (pool,) = site.kubectl("ciliumloadbalancerippools").values()
    assert pool["spec"]["blocks"] == [
        {"start": "192.168.1.220", "stop": "192.168.1.220"},
        {"start": "192.168.1.225", "stop": "192.168.1.230"},
    ]
    assert site.kubectl("ciliuml2announcementpolicies")


def test_a_stopped_vm_blocks_no_preview_and_that_is_empty(site):
    site.finish(site.proxmox("POST", f"{site.vm_path('k8s-worker2')}/status/stop"))
    assert "k8s-worker2: the VM is stopped" in site.expect_no_changes()
