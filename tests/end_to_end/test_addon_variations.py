"""Two clusters of one node: one with its add-ons inline, and one with no CNI."""

import json

import pytest

from tests.addons import PODINFO, thing
from tests.end_to_end.rehearsal import QUICK, events, is_ready, rehearsing
from tests.support import ONE_NODE

pytestmark = pytest.mark.sandbox


def test_inline_add_ons_need_no_helm_release_and_still_take_edits(project):
    addons = {"inline": True, "cilium": {"pool": "10.0.0.10-10.0.0.12", "values": {"MTU": 1400}}}
    project.edit(ONE_NODE | QUICK | {"addons": addons})
    with rehearsing(project.config_file, project.versions_file) as site:
        site.up()
        site.run("just", "credentials")
        assert is_ready(site.kubectl("nodes")["cp-1"])
        assert not site.kubectl("secrets", "-A", "-l", "owner=helm")
        (pool,) = site.kubectl("ciliumloadbalancerippools").values()
        assert [block["start"] for block in pool["spec"]["blocks"]] == ["10.0.0.10", "10.0.0.12"]
        assert "name: addon-proxmox-csi" in site.machine_config("10.0.0.11")
        site.expect_no_changes()

        token = site.quietly("pulumi", "config", "get", "ccmToken").strip().partition("=")[2]
        (secret,) = site.kubectl("secrets", "-n", "kube-system").values()
        seen = site.quietly("pulumi", "stack", "export") + "".join(site.transcript)
        assert token not in seen
        assert secret["data"]["config.yaml"] not in seen

        site.edit({"addons/cilium/values": {}})
        with site.watching() as meanwhile:
            site.up()
        assert "mtu" not in site.kubectl("configmaps", "-n", "kube-system")["cilium-config"]["data"]
        assert not events(meanwhile, "boot")


def test_without_a_cni_up_installs_all_that_it_can_and_waits_for_none_of_it(project):
    (project.folder / "apps.yaml").write_text(json.dumps(thing("Namespace", "apps")))
    chart = project.folder / "charts/mine"
    (chart / "templates").mkdir(parents=True)
    (chart / "Chart.yaml").write_text("{apiVersion: v2, name: mine, version: 0.1.0}")
    (chart / "templates/map.yaml").write_text(json.dumps(thing("ConfigMap", "mine")))
    releases = {"podinfo": PODINFO, "mine": {"source": "charts", "version": "0.1.0"}}
    addons = {"releases": releases, "manifests": ["apps.yaml"], "mirror": "oci://registry.lan/a"}
    project.edit(ONE_NODE | QUICK | {"cni": "none", "addons": addons})
    with rehearsing(project.config_file, project.versions_file) as site:
        site.up()
        site.run("just", "credentials")
        assert not is_ready(site.kubectl("nodes")["cp-1"])
        assert "podinfo" in site.kubectl("deployments", "-n", "podinfo")
        assert "mine" in site.kubectl("configmaps", "-n", "mine")
        assert "apps" in site.kubectl("namespaces")
        hosts = {entry["host"] for entry in site.log() if entry.get("api") == "charts"}
        assert hosts == {"registry.lan", "charts.example.net"}
        site.expect_no_changes()
