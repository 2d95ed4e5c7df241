"""config/examples/airgapped.yml, on a site with no way out."""

import pytest

from cluster.sandbox.intranet import is_address
from tests.end_to_end.rehearsal import QUICK, is_ready, one_line, rehearsing
from tests.support import ROOT, edit_yaml

pytestmark = pytest.mark.sandbox

FACTORY = "registry.mgmt.lab.internal:9443"


@pytest.fixture(scope="module")
def site():
    with rehearsing(ROOT / "config/examples/airgapped.yml", ROOT / "versions.yaml") as site:
        site.edit(QUICK)
        site.run("pulumi", "up", "--yes", "--skip-preview")
        site.run("just", "credentials")
        yield site


def happenings(site, name):
    return [entry for entry in site.log() if entry.get("event") == name]


def test_one_run_gives_ready_nodes_with_secure_boot_and_no_iso(site):
    nodes = site.kubectl("nodes")
    assert (list(nodes), all(map(is_ready, nodes.values()))) == (
        ["talos-cp-1", "talos-worker-1"],
        True,
    )
    assert {entry["secure_boot"] for entry in happenings(site, "boot")} == {True}
    vm = site.vm_config("talos-worker-1")
    assert (vm["startup"], vm["scsihw"]) == ("order=4", "virtio-scsi-pci")
    assert ("urandom" in vm["rng0"], vm["ide0"].startswith("none")) == (True, True)
    assert site.kubectl("bgppeers.crd.projectcalico.org")["pfsense"]["spec"]["asNumber"] == 64520
    site.expect_no_changes("--refresh")


def test_the_ingress_bundle_reads_the_echo_ingress(site):
    site.run("just", "ingress-bundle", "out/ingress")
    site.run("kubectl", "--kubeconfig=out/ingress/kubeconfig", "get", "ingress/echo", "-necho")


@pytest.fixture(scope="module")
def upgraded(site):
    extensions = ["siderolabs/qemu-guest-agent", "siderolabs/iscsi-tools"]
    edit_yaml(
        site.box.project / "versions.yaml",
        {"talos": "v1.13.10", "images/base/extensions": extensions},
    )
    site.run("just", "talos-upgrade", "--yes")


def test_an_upgrade_takes_the_signed_installer_of_the_sites_factory(site, upgraded):
    assert [entry["version"] for entry in happenings(site, "upgrade")] == ["v1.13.10"] * 2
    requests = [entry["params"] for entry in site.log() if entry.get("method") == "Upgrade"]
    # talosctl 1.13 uses the lifecycle API, whose request names the image in `source`.
    asked = [request.get("source", request)["image"] for request in requests]
    assert {image.rpartition("/")[0] for image in asked} == {
        f"{FACTORY}/metal-installer-secureboot"
    }
    assert "SecureBoot" in one_line(site.run("just", "talos-health"))


def test_nothing_tried_to_leave_the_site(site, upgraded):
    contacts = happenings(site, "contact")
    assert {entry["purpose"] for entry in contacts} == {"dns", "ntp", "image"}
    assert [entry for entry in contacts if entry["outside"]] == []
    refused = {entry["host"] for entry in happenings(site, "refused")}
    assert [
        host for host in refused if not (is_address(host) and host.startswith("10.10.100."))
    ] == []
