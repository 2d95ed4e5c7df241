"""The chart repositories, through the real helm."""

import json
from pathlib import Path

import pytest
import yaml

from tests.sandbox.talos_site import Site

ROOT = Path(__file__).parents[2]
UPSTREAM = ROOT.parent / "shared" / "data" / "charts"
REGISTRY = "oci://ghcr.io/sergelogvinov/charts"
CILIUM = ("cilium", "--repo", "https://helm.cilium.io")
CCM = (f"{REGISTRY}/proxmox-cloud-controller-manager",)
CSI = (f"{REGISTRY}/proxmox-csi-plugin",)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


def render(site, release, chart, version, values):
    command = ["helm", "template", release, *chart, "--version", version, "-f", "-"]
    output = site.run(*command, stdin=json.dumps(values)).stdout
    objects = [each for each in yaml.safe_load_all(output) if each and "kind" in each]
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in objects}


def leaves(values, path=()):
    for key, value in values.items():
        if isinstance(value, dict) and value:
            yield from leaves(value, (*path, key))
        else:
            yield (*path, key), value


@pytest.mark.sandbox
def test_cilium_has_its_three_workloads_at_the_requested_version(site):
    objects = render(site, "cilium", CILIUM, "1.19.6", {})
    assert {"DaemonSet/cilium-envoy", "Deployment/cilium-operator"} <= objects.keys()
    agent = objects["DaemonSet/cilium"]["spec"]["template"]["spec"]["containers"][0]
    assert agent["image"] == "quay.io/cilium/cilium:v1.19.6"


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("version", "policy"), [("0.2.27", "ClusterFirstWithHostNet"), ("0.2.28", "Default")]
)
def test_the_ccm_can_be_a_daemon_set_on_the_host_network(site, version, policy):
    values = {"useDaemonSet": True, "existingConfigSecret": "ours", "dnsPolicy": "Default"}
    objects = render(site, "ccm", CCM, version, values)
    pod = objects["DaemonSet/ccm-proxmox-cloud-controller-manager"]["spec"]["template"]["spec"]
    assert (pod["hostNetwork"], pod["dnsPolicy"]) == (True, policy)
    assert pod["volumes"][0]["secret"]["secretName"] == "ours"


@pytest.mark.sandbox
def test_csi_renders_its_storage_classes(site):
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    classes = [
        {"name": "fast", "storage": "local-lvm", "ssd": True, "annotations": default},
        {
            "name": "ceph",
            "storage": "rbd",
            "fstype": "xfs",
            "cache": "none",
            "reclaimPolicy": "Retain",
        },
    ]
    objects = render(site, "proxmox-csi-plugin", CSI, "0.5.9", {"storageClass": classes})
    fast, ceph = objects["StorageClass/fast"], objects["StorageClass/ceph"]
    fstype = "csi.storage.k8s.io/fstype"
    assert {f"CSIDriver/{fast['provisioner']}", "DaemonSet/proxmox-csi-plugin-node"} <= set(objects)
    assert fast["metadata"]["annotations"] == default
    assert fast["parameters"] == {"storage": "local-lvm", "ssd": "true", fstype: "ext4"}
    assert (fast["reclaimPolicy"], fast["volumeBindingMode"]) == ("Delete", "WaitForFirstConsumer")
    assert ceph["parameters"] == {"storage": "rbd", "cache": "none", fstype: "xfs"}
    assert ceph["reclaimPolicy"] == "Retain"


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("chart", "version"), [(CILIUM, "9.0.0"), (CSI, "9.0.0"), ((f"{REGISTRY}/other",), "0.5.9")]
)
def test_an_unknown_chart_or_version_is_not_found(site, chart, version):
    result = site.run("helm", "show", "chart", *chart, "--version", version, check=False)
    assert result.returncode
    assert "not found" in result.stderr


@pytest.mark.skipif(not UPSTREAM.is_dir(), reason="the upstream values files are not at hand")
@pytest.mark.parametrize(
    ("chart", "upstream"),
    [
        ("cilium", "cilium"),
        ("proxmox-cloud-controller-manager", "proxmox-ccm"),
        ("proxmox-csi-plugin", "proxmox-csi"),
    ],
)
def test_every_value_has_its_upstream_default(chart, upstream):
    def read(folder):
        return dict(leaves(yaml.safe_load((folder / "values.yaml").read_text())))

    ours, theirs = read(ROOT / "cluster/sandbox/charts" / chart), read(UPSTREAM / upstream)
    assert ours == {path: theirs.get(path, "absent") for path in ours}
