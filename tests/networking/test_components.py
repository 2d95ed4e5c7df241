"""What the program declares for a managed SDN."""

from unittest import mock

import pytest

from cluster.clients.talosctl import TalosctlError
from cluster.clients.waiting import NotYet
from cluster.observe.conditions import node_has_booted
from tests.components.recording import SECRET_MARK, declare
from tests.networking.examples import example
from tests.networking.test_edits import standing
from tests.support import Project, empty_site, with_guest

FIRST, SECOND = "overlay-controlplane-01", "overlay-controlplane-02"


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    return declare(example(Project(tmp_path_factory.mktemp("sdn")), "sdn").plan(empty_site()))


def test_the_claim_comes_before_the_overlay_and_that_before_every_vm(first):
    assert (first["sdn-claim"].after, first["sdn-overlay"].after) == ({"record"}, {"sdn-claim"})
    assert ["sdn-overlay" in vm.after for vm in first.of_type("VmLegacy").values()] == [True] * 4
    assert all(
        SECRET_MARK in first[name].inputs["apiToken"] for name in ("sdn-claim", "sdn-overlay")
    )


def test_a_node_that_cannot_be_reached_names_the_route(first):
    node = mock.Mock(address="10.40.0.11")
    node.in_maintenance.return_value = False
    node.version.side_effect = TalosctlError("no route to host")
    with pytest.raises(NotYet, match=r"route into the overlay, to 10\.40\.0\.0/24 .* pve1"):
        node_has_booted(node, "VM 1", first[f"{FIRST}-boots"].inputs["advice"])


def test_a_new_mtu_is_all_that_is_written_to_a_nic(project):
    built = standing(example(project, "sdn"))
    assert declare(project.plan(built)).of_type(":VmOptions") == {}
    vmid = built.built[FIRST].record.vmid
    mac = built.built[FIRST].record.mac
    options = built.site.guests[vmid].options | {"net0": f"virtio={mac},firewall=1,mtu=1300,rate=9"}
    declared = declare(project.plan(with_guest(built, vmid, options=options)))
    assert declared.of_type(":VmOptions").keys() == {f"{FIRST}-options"}
    nic = f"virtio={mac},firewall=1,rate=9,mtu=8950"
    assert declared[f"{FIRST}-options"].inputs["edit"] == {"net0": nic}
    assert "networkDevices" in declared[f"{FIRST}-vm"].request.ignoreChanges
