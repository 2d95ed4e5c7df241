import json

import pytest

from cluster.plan.longhorn_edits import ALWAYS_SENT
from cluster.preflight.artifacts.addon_artifacts import charts_needed, images_in_doubt
from cluster.render.addons.router import router_instructions
from cluster.render.talos import own_patch
from tests.addons import (
    BGP,
    CALICO,
    EXTERNAL,
    IPV6,
    METALLB,
    PODINFO,
    by_name,
    specs,
    thing,
    with_longhorn_and_a_gpu,
)
from tests.support import node_of

OWN_CCM = {"cluster": {"externalCloudProvider": {"enabled": True}}}


def machine(project, name):
    plan = project.plan()
    return own_patch(plan, node_of(plan, name))[0]["machine"]


def test_nodes_the_vip_and_the_gateway_are_cut_out_of_a_pool(project):
    cilium = by_name(project.edit({"addons/cilium/pool": "10.0.0.0/27"}))["cilium"]
    blocks = specs(cilium)["CiliumLoadBalancerIPPool"]["blocks"]
    ends = [tuple(int(block[end].split(".")[3]) for end in ("start", "stop")) for block in blocks]
    assert ends == [(2, 9), (14, 20), (24, 31)]
    assert specs(cilium)["CiliumL2AnnouncementPolicy"] == {"loadBalancerIPs": True}
    assert cilium.values["l2announcements"] == {"enabled": True}


def test_bgp_takes_the_place_of_l2_and_selects_its_advertisement(project):
    cilium = by_name(project.edit({"addons/cilium": {"pool": "10.50.0.0/24", "bgp": BGP}}))[
        "cilium"
    ]
    assert "l2" not in json.dumps([cilium.values, cilium.manifests]).lower()
    (family,) = specs(cilium)["CiliumBGPPeerConfig"]["families"]
    assert family["advertisements"]["matchLabels"] == cilium.manifests[-1]["metadata"]["labels"]
    assert specs(cilium)["CiliumBGPAdvertisement"]["advertisements"][1]["selector"]


def test_calico_is_routed_with_bgp_and_tunnelled_without(project):
    def pool():
        network = by_name(project)["calico"].values["installation"]["calicoNetwork"]
        (pods,) = network["ipPools"]
        return network["linuxDataplane"], pods["cidr"], pods["encapsulation"], pods["natOutgoing"]

    project.edit({"cni": "calico"})
    assert list(by_name(project)) == ["calico-crds", "calico", "proxmox-ccm", "proxmox-csi"]
    assert pool() == ("BPF", "10.244.0.0/16", "VXLAN", "Enabled")
    project.edit(CALICO)
    assert pool() == ("BPF", "10.244.0.0/16", "None", "Disabled")
    assert specs(by_name(project)["calico"])["BGPConfiguration"] == {
        "asNumber": 64512,
        "nodeToNodeMeshEnabled": False,
        "serviceLoadBalancerIPs": [{"cidr": "10.50.0.0/24"}],
    }


def test_both_cnis_get_the_second_pod_range(project):
    assert by_name(project.edit(IPV6))["cilium"].values["ipv6"] == {"enabled": True}
    calico = by_name(project.edit(CALICO))["calico"].values["installation"]["calicoNetwork"]
    assert [(pool["cidr"], pool["encapsulation"]) for pool in calico["ipPools"]] == [
        ("10.244.0.0/16", "None"),
        ("fd00:10:244::/56", "VXLAN"),
    ]


def test_nothing_phones_home_across_an_air_gap(project):
    rendered = by_name(with_longhorn_and_a_gpu(project).edit(CALICO | {"air_gapped": True}))
    assert rendered["calico"].values["defaultFelixConfiguration"]["usageReportingEnabled"] is False
    assert rendered["longhorn"].values["defaultSettings"]["upgradeChecker"] is False


def test_the_router_is_told_its_peers_and_prefixes(project):
    assert router_instructions(project.plan()) == []
    told = "\n".join(router_instructions(project.edit(CALICO).plan()))
    for words in (
        "10.0.0.1, AS 64520",
        "10.0.0.23 (worker-3), AS 64512",
        "10.244.0.0/16",
        "10.50.0.0/24",
    ):
        assert words in told


def test_an_ingress_pool_keeps_kube_proxy_and_metallb_announces_it_outside(project):
    rendered = by_name(project.edit(METALLB))
    assert rendered["cilium"].values["kubeProxyReplacement"] is False
    assert specs(rendered["metallb"])["IPAddressPool"]["addresses"] == ["203.0.113.20-203.0.113.29"]
    assert "ens19" in specs(rendered["metallb"])["L2Advertisement"]["interfaces"]
    calico = by_name(project.edit(EXTERNAL | {"cni": "calico"}))["calico"]
    assert calico.values["installation"]["calicoNetwork"]["linuxDataplane"] == "Nftables"


def test_longhorn_reaches_tainted_nodes_and_gives_labelled_ones_a_disk(project):
    with_longhorn_and_a_gpu(project)
    for name in ("worker-1", "worker-2"):
        labels = {"node.longhorn.io/create-default-disk": "config"}
        project.edit({f"workers/general/nodes/{name}/labels": labels})
    values = by_name(project)["longhorn"].values
    assert values["defaultSettings"]["taintToleration"] == "dedicated:NoSchedule"
    assert values["defaultSettings"]["createDefaultDiskLabeledNodes"] is True
    assert values["persistence"] == {"defaultClass": False, "defaultClassReplicaCount": 2}
    (disks,) = machine(project, "worker-1")["nodeAnnotations"].values()
    (mount,) = machine(project, "worker-3")["kubelet"]["extraMounts"]
    assert json.loads(disks)[0]["path"] == mount["source"] == "/var/lib/longhorn"
    assert "rshared" in mount["options"]
    assert "extraMounts" not in machine(project, "cp-1")["kubelet"]


def test_longhorn_is_sent_every_setting_even_at_its_default(project):
    values = by_name(with_longhorn_and_a_gpu(project))["longhorn"].values
    assert sorted(values["defaultSettings"]) == list(ALWAYS_SENT)
    assert values["defaultSettings"]["createDefaultDiskLabeledNodes"] is False
    assert values["networkPolicies"] == {"restrictInternalTraffic": False}
    assert (
        "networkPolicies"
        not in by_name(project.pin({"charts/longhorn": "1.12.2"}))["longhorn"].values
    )


def test_only_one_class_is_the_default_beside_longhorn(project):
    rendered = by_name(
        with_longhorn_and_a_gpu(project).edit({"addons/longhorn/default_class": True})
    )
    assert rendered["longhorn"].values["persistence"]["defaultClass"] is True
    assert "is-default-class" not in json.dumps(rendered["proxmox-csi"].values)


def test_only_the_gpu_node_loads_the_driver(project):
    with_longhorn_and_a_gpu(project).edit({"workers/general/labels": {"tier": "a"}})
    gpu = machine(project, "worker-3")
    assert {"name": "nvidia_uvm"} in gpu["kernel"]["modules"]
    assert gpu["nodeLabels"] == {"tier": "a", "nvidia.com/gpu.present": "true"}
    assert "nvidia" not in json.dumps(machine(project, "worker-1"))


@pytest.mark.parametrize(
    ("changes", "awaited"),
    [
        ({"cni": "none"}, []),
        ({"addons/proxmox-ccm/enabled": False}, ["cilium"]),
        ({"addons/proxmox-ccm/enabled": False, "talos/patches": [OWN_CCM]}, []),
    ],
)
def test_nothing_is_awaited_that_someone_else_must_make_possible(project, changes, awaited):
    rendered = by_name(project.edit(changes))
    assert [name for name, each in rendered.items() if each.awaited] == awaited
    assert {name for each in rendered.values() for name in each.after} <= rendered.keys()


def test_the_users_releases_follow_ours_and_their_manifests_come_last(project):
    own = {"b": PODINFO, "a": PODINFO, "off": PODINFO | {"enabled": False}}
    rendered = by_name(
        project.edit({"addons": {"releases": own, "manifests": [thing("Namespace", "a")]}})
    )
    assert [(name, each.after) for name, each in rendered.items()][3:] == [
        ("b", ("cilium", "proxmox-ccm", "proxmox-csi")),
        ("a", ("b",)),
        ("manifests", ("a",)),
    ]


def test_charts_come_from_the_mirror_unless_they_name_their_own_source(project, monkeypatch):
    chart = project.folder / "charts/proxmox-csi-plugin"
    chart.mkdir(parents=True)
    (chart / "Chart.yaml").write_text("version: 0.5.9")
    monkeypatch.chdir(project.folder)
    project.edit(
        {"addons/mirror": "oci://registry.lan/charts/", "addons/proxmox-csi/source": "charts"}
    )
    project.edit({"addons/proxmox-ccm/source": "https://helm.lan:8443"})
    before = by_name(project)
    assert [(each.repository, each.chart) for each in before.values()] == [
        (None, "oci://registry.lan/charts/cilium"),
        ("https://helm.lan:8443", "proxmox-cloud-controller-manager"),
        (None, "./charts/proxmox-csi-plugin"),
    ]
    assert charts_needed(project.plan())[0][1] == "https://helm.cilium.io"
    (chart / "values.yaml").write_text("a: 1")
    assert by_name(project)["proxmox-csi"].digest != before["proxmox-csi"].digest
    assert "0.5.9, not 0.5.10" in project.pin({"charts/proxmox-csi": "0.5.10"}).problem().message


def test_the_images_of_a_newer_calico_are_not_taken_for_known(project):
    assert not list(images_in_doubt(project.edit(CALICO).plan()))
    (doubt,) = images_in_doubt(project.pin({"charts/calico": "v3.33.0"}).plan())
    assert "v3.33.0" in doubt.message
