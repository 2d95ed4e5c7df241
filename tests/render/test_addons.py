import json
import shutil

import pytest
import yaml

from cluster.clients import helm
from cluster.sandbox.pki import KeyPair
from cluster.spec.tokens import Token
from tests.addons import BGP, IPV6, METALLB, by_name, with_longhorn_and_a_gpu
from tests.support import ONE_NODE, SHARED, TOKENS

DEFAULT = {"storageclass.kubernetes.io/is-default-class": "true"}


def site_config(release):
    return yaml.safe_load(release.secrets[release.values["existingConfigSecret"]]["config.yaml"])


def with_ca(project):
    (project.folder / "ca.pem").write_bytes(KeyPair.authority("PVE").certificate_pem)
    return project.edit({"proxmox/tls_verify": "ca.pem"})


def unknown_keys(ours, upstream, prefix=""):
    for key, value in ours.items():
        if key not in upstream:
            yield prefix + key
        # An empty default, like `podAnnotations: {}`, takes any key.
        elif isinstance(value, dict) and upstream[key]:
            yield from unknown_keys(value, upstream[key], f"{prefix}{key}.")


@pytest.mark.skipif(not SHARED.exists(), reason="needs the upstream charts' values in ../shared")
@pytest.mark.parametrize(
    ("chart", "changes"),
    [
        ("cilium", {"addons/cilium/pool": "10.0.0.200"}),
        ("cilium", IPV6 | {"addons/cilium/bgp": BGP}),
        ("calico", {"cni": "calico"}),
        ("metallb", METALLB),
        *(
            (name, {})
            for name in ("proxmox-ccm", "proxmox-csi", "longhorn", "nvidia-device-plugin")
        ),
    ],
)
def test_every_value_that_we_set_exists_upstream(project, chart, changes):
    upstream = SHARED / "data/charts" / chart
    defaults = yaml.load((upstream / "values.yaml").read_text(), yaml.CSafeLoader)
    ours = by_name(with_longhorn_and_a_gpu(with_ca(project)).edit(changes))[chart].values
    unknown = unknown_keys(ours | {"misspelt": 1}, defaults)
    # These two pass through to custom resources, which are tested against their CRDs.
    passed_on = ("installation.", "defaultFelixConfiguration.")
    assert [key for key in unknown if not key.startswith(passed_on)] == ["misspelt"]
    if (upstream / "values.schema.json").exists():
        empty = shutil.copytree(upstream, project.folder / "chart", ignore=lambda *_: ["crds"])
        (empty / "Chart.yaml").write_text("{apiVersion: v2, name: empty, version: 1.0.0}")
        helm.template(str(empty), chart, "default", ours, "v1.35.2")
        with pytest.raises(helm.HelmError, match="schema"):
            helm.template(str(empty), chart, "default", {"nameOverride": [], "MTU": []}, "v1.35.2")


@pytest.mark.skipif(not SHARED.exists(), reason="needs the upstream charts' values in ../shared")
def test_cilium_loses_no_capability_but_the_one_that_talos_withholds(project):
    defaults = yaml.load((SHARED / "data/charts/cilium/values.yaml").read_text(), yaml.CSafeLoader)
    for name, ours in by_name(project)["cilium"].values["securityContext"]["capabilities"].items():
        assert {*defaults["securityContext"]["capabilities"][name]} ^ {*ours} == {"SYS_MODULE"}


def test_cilium_fits_talos_and_a_single_usable_node(project):
    values = by_name(project)["cilium"].values
    assert (values["k8sServiceHost"], values["k8sServicePort"]) == ("localhost", 7445)
    assert values["kubeProxyReplacement"] is True
    assert "SYS_MODULE" not in json.dumps(values)
    project.edit(ONE_NODE | {"workers/gpu": {"count": 1, "taints": ["gpu:NoSchedule"]}})
    assert by_name(project)["cilium"].values["operator"]["replicas"] == 1


def test_the_users_values_merge_over_ours(project):
    project.retype(
        "workers:", "addons: {cilium: {values: {operator: {replicas: 3, x: off}}}}\nworkers:"
    )
    operator = by_name(project)["cilium"].values["operator"]
    assert operator == {"rollOutPods": True, "replicas": 3, "x": False}


def test_each_add_on_gets_its_own_token_in_a_secret_and_nowhere_else(project):
    rendered = by_name(project)
    for name, key in (("proxmox-ccm", "ccmToken"), ("proxmox-csi", "csiToken")):
        assert site_config(rendered[name])["clusters"] == [
            {
                "url": "https://pve1.example.net:8006/api2/json",
                "insecure": False,
                "token_id": TOKENS[key].id,
                "token_secret": TOKENS[key].secret,
                "region": "cluster-1",
            }
        ]
    assert "planted" not in repr(rendered)
    owner = site_config(rendered["proxmox-csi"])["features"]["controllerVmID"]
    assert owner == project.plan().record.csi_owner


def test_a_new_token_restarts_only_the_pods_that_use_it(project):
    old, new = by_name(project), by_name(project, TOKENS | {"ccmToken": Token("a@b!c", "new")})
    assert [name for name in old if old[name].values != new[name].values] == ["proxmox-ccm"]


@pytest.mark.parametrize("name", ["proxmox-ccm", "proxmox-csi"])
def test_tls_verify_reaches_the_add_on(project, name):
    unverified = by_name(project.edit({"proxmox/tls_verify": False}))[name]
    assert site_config(unverified)["clusters"][0]["insecure"] is True
    release = by_name(with_ca(project))[name]
    (volume,), (mount,) = release.values["extraVolumes"], release.values["extraVolumeMounts"]
    mounted = release.config_maps[volume["configMap"]["name"]][mount["subPath"]]
    assert mounted == (project.folder / "ca.pem").read_text()
    assert mount["mountPath"].startswith("/etc/ssl/certs/")
    assert site_config(release)["clusters"][0]["insecure"] is False


@pytest.mark.parametrize(("ceph_is_default", "default"), [(False, "proxmox"), (True, "ceph")])
def test_there_is_exactly_one_default_storage_class(project, ceph_is_default, default):
    ceph = {"storage": "rbd", "fstype": "xfs", "default": ceph_is_default}
    project.edit({"addons/proxmox-csi/storage_classes/ceph": ceph})
    classes = by_name(project)["proxmox-csi"].values["storageClass"]
    assert [(each["name"], each["storage"], each["fstype"]) for each in classes] == [
        ("ceph", "rbd", "xfs"),
        ("proxmox", "local-lvm", "ext4"),
    ]
    assert [each["name"] for each in classes if each.get("annotations") == DEFAULT] == [default]


def test_an_add_on_that_is_off_is_not_rendered(project):
    project.edit({"addons/proxmox-csi/enabled": False})
    assert list(by_name(project)) == ["cilium", "proxmox-ccm"]
