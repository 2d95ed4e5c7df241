"""The check that holds all tests' calls to Proxmox's own schemas."""

import pytest

from tests.proxmox_schema import ABSENT, faults
from tests.sandbox.proxmox_site import running_site

pytestmark = pytest.mark.skipif(bool(ABSENT), reason=f"No call is checked: {ABSENT}")

CONFIG = "/nodes/pve1/qemu/101/config"


@pytest.mark.parametrize(
    ("method", "path", "params", "fault"),
    [
        ("GET", "/cluster/resource", {}, "no such route"),
        ("POST", "/cluster/resources", {}, "no such method"),
        ("GET", "/cluster/resources", {"type": "qemu"}, "none of the choices"),
        ("GET", "/nodes/pve1/qemu/99/config", {}, "`vmid`: 99 is out of range"),
        ("GET", "/pools", {"type": "qemu"}, "`type` needs `poolid`"),
        ("POST", "/nodes/pve1/qemu", {}, "`vmid` is missing"),
        ("PUT", CONFIG, {"cpu_units": "1"}, "`cpu_units` is unknown"),
        ("PUT", CONFIG, {"cores": "2.0"}, "is no integer"),
        ("PUT", CONFIG, {"onboot": "None"}, "is no boolean"),
        ("PUT", CONFIG, {"digest": "0" * 41}, "too long"),
        ("PUT", CONFIG, {"serial0": "pipe"}, "does not match"),
        ("PUT", CONFIG, {"net0": "virtio=02:00:00:00:00:01,tag=4095"}, "`tag`: 4095 is out of"),
        ("PUT", CONFIG, {"net0": "virtio,vlan=7"}, "`vlan` is unknown"),
        ("PUT", CONFIG, {"net0": "virtio,mtu=1,mtu=1400"}, "given twice"),
        ("PUT", CONFIG, {"scsi0": "discard=on"}, "`file` is missing"),
    ],
)
def test_a_bad_call_is_caught_on_both_versions(method, path, params, fault):
    assert [fault in each for each in faults(method, path, params)] == [True, True]


def test_what_only_one_version_knows_is_a_fault():
    (fault,) = faults("PUT", CONFIG, {"allow-ksm": "0"})
    assert fault.endswith("on 8.4: `allow-ksm` is unknown")


@pytest.mark.sandbox
def test_the_calls_of_a_simulated_site_reach_the_check(tmp_path, proxmox_calls):
    with running_site(tmp_path) as site:
        site.create_vm(101)
        assert proxmox_calls.take_faults() == []
        site.request("PUT", CONFIG, {"cores": 0})
    assert "`cores`: 0 is out of range" in proxmox_calls.take_faults()[0]
