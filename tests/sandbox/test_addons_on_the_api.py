"""What we render, on a real API server. A test that needs a CNI asks for `calico`."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest
import yaml

from cluster.clients.kubernetes import Kubernetes
from cluster.clients.waiting import NotYet
from cluster.observe.addon_conditions import api_takes, daemon_set_runs
from cluster.preflight.addon_charts import fetch_copies
from cluster.preflight.artifacts.addon_artifacts import images_needed
from cluster.sandbox.pki import KeyPair
from cluster.spec.problems import Refused
from tests.addons import BGP, CALICO, IPV6, METALLB, NVIDIA, by_name, thing, with_longhorn_and_a_gpu
from tests.sandbox.bare_cluster import bare_cluster
from tests.sandbox.talos_site import eventually
from tests.support import SHARED, TOKENS, Project

pytestmark = pytest.mark.sandbox


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with bare_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        gpu = {"extensions": NVIDIA, "kernel_modules": ("nvidia",), "pci_mappings": ("gpu",)}
        cluster.add_node(
            "a", "pve1", first_taints=(), labels={"nvidia.com/gpu.present": "true"}, **gpu
        )
        yield cluster


@pytest.fixture(scope="module")
def api(cluster):
    return Kubernetes((cluster.folder / "admin.kubeconfig").read_text())


def install(cluster, release):
    namespace = thing("Namespace", release.namespace)
    namespace["metadata"]["labels"] = {"pod-security.kubernetes.io/enforce": "privileged"}
    cluster.apply(namespace, *release.prerequisites)
    source = [release.chart, "--repo", release.repository, "--version", release.version]
    target = [release.name, *source, "-n", release.namespace, "-f", "-"]
    cluster.run("helm", "install", *target, stdin=json.dumps(release.values))


def passes(check, *arguments):
    try:
        check(*arguments)
    except NotYet:
        return False
    return True


def address_of_a_service(cluster, name):
    cluster.apply(thing("Service", name, spec={"type": "LoadBalancer", "ports": [{"port": 80}]}))
    path = f"/api/v1/namespaces/default/services/{name}"
    return eventually(lambda: cluster.get(path)["status"]["loadBalancer"])["ingress"][0]["ip"]


@pytest.fixture(scope="module")
def calico(cluster, api, tmp_path_factory):
    """Calico runs. Its pool has served one Service and is gone, to leave the others to MetalLB."""
    rendered = by_name(Project(tmp_path_factory.mktemp("calico")).edit(CALICO))
    definitions, calico = rendered["calico-crds"], rendered["calico"]
    with pytest.raises(NotYet) as too_early:
        api_takes(api, definitions.provides[0])
    install(cluster, definitions)
    eventually(lambda: all(passes(api_takes, api, each) for each in definitions.provides))
    install(cluster, calico)
    cluster.apply(*calico.manifests)
    eventually(lambda: passes(daemon_set_runs, api, *calico.operates))
    address = address_of_a_service(cluster, "routed")
    cluster.run("kubectl", "delete", "ippool", calico.manifests[-1]["metadata"]["name"])
    return SimpleNamespace(too_early=str(too_early.value), address=address)


def test_calico_comes_up_and_hands_out_its_pool(calico):
    assert "the API has no Installation" in calico.too_early
    assert calico.address.startswith("10.50.0.")


def test_calicos_next_crds_do_not_fit_a_helm_release(cluster, calico, project):
    chart = by_name(project.edit(CALICO))["calico-crds"]
    source = [chart.chart, "--repo", chart.repository, "--version=v3.33.0", "-nkube-system"]
    assert "Too long" in cluster.run("helm", "upgrade", chart.name, *source, check=False).stderr


def test_without_the_mesh_the_wait_for_calico_points_at_the_router(cluster, api, calico):
    host, agents = cluster.machines.hosts["a"], (api, "calico-system", "calico-node")
    cluster.change(hosts={"a": replace(host, routers_peer=False)})
    try:
        eventually(lambda: not passes(daemon_set_runs, *agents))
        with pytest.raises(NotYet, match="waits for a router to peer"):
            daemon_set_runs(*agents)
    finally:
        cluster.change(hosts={"a": host})
    eventually(lambda: passes(daemon_set_runs, *agents))


def test_metallbs_pool_waits_for_its_webhook(cluster, api, calico, project):
    metallb = by_name(project.edit(METALLB))["metallb"]
    cluster.run("kubectl", "cordon", "a")
    try:
        install(cluster, metallb)
        eventually(lambda: api.find("/apis/metallb.io/v1beta1/ipaddresspools"))
        eventually(lambda: not passes(api_takes, api, metallb.manifests[0]))
    finally:
        cluster.run("kubectl", "uncordon", "a")
    eventually(lambda: all(passes(api_takes, api, each) for each in metallb.manifests))
    cluster.apply(*metallb.manifests)
    assert address_of_a_service(cluster, "outside") == "203.0.113.20"


def test_the_gpu_is_offered_to_pods(cluster, calico, project):
    install(cluster, by_name(with_longhorn_and_a_gpu(project))["nvidia-device-plugin"])
    status = "/api/v1/nodes/a"
    assert eventually(lambda: cluster.get(status)["status"]["allocatable"].get("nvidia.com/gpu"))


def test_the_images_are_listed_while_the_mirror_is_still_empty(cluster, project, monkeypatch):
    for name, value in cluster.environment.items():
        monkeypatch.setenv(name, value)
    pod = thing("Pod", "a", spec={"containers": [{"name": "a", "image": "nginx"}]})
    with_longhorn_and_a_gpu(project).edit(CALICO | {"addons/mirror": "https://helm.cilium.io/none"})
    project.edit({"addons/manifests": [pod], "addons/releases/lost/version": "1.0.0"})
    images, (problem,) = images_needed(project.plan())
    assert problem.key == "lost"
    assert {
        "docker.io/library/nginx",
        "docker.io/longhornio/longhorn-engine:v1.12.1",
        "nvcr.io/nvidia/k8s-device-plugin:v0.20.0",
        "quay.io/calico/node:v3.32.1",
        "quay.io/tigera/operator:v1.42.3",
    } <= set(images)


def test_a_chart_behind_a_private_ca_is_fetched_once(cluster, project, monkeypatch):
    for name in ("HOME", "HTTPS_PROXY"):
        monkeypatch.setenv(name, cluster.environment[name])
    monkeypatch.chdir(project.folder)
    project.edit({"addons/cilium/source": "oci://quay.io/cilium/charts"})
    (project.folder / "ca.pem").write_bytes(KeyPair.authority("another").certificate_pem)
    with pytest.raises(Refused, match="trusted_roots"):
        fetch_copies(project.edit({"talos/trusted_roots": ["ca.pem"]}).plan(), TOKENS)
    (project.folder / "ca.pem").write_bytes(cluster.proxmox.authority.certificate_pem)
    fetch_copies(project.plan(), TOKENS)
    calls = len(cluster.proxmox.calls())
    fetch_copies(project.plan(), TOKENS)
    assert len(cluster.proxmox.calls()) == calls
    assert "1.20.0" in cluster.run("helm", "show", "chart", by_name(project)["cilium"].copy).stdout


@pytest.mark.skipif(not SHARED.exists(), reason="needs the upstream CRDs in ../shared")
def test_every_object_passes_against_the_upstream_crds(cluster, api, tmp_path):
    def rendered(name, changes):
        return by_name(Project(tmp_path).edit(changes))[name]

    calico, pool = (
        rendered("calico", CALICO | IPV6 | {"air_gapped": True}),
        {"addons/cilium/pool": "10.0.0.200/29"},
    )
    felix = calico.values["defaultFelixConfiguration"].copy()
    del felix["enabled"]
    objects = [
        thing(
            "Installation", "default", "operator.tigera.io/v1", spec=calico.values["installation"]
        ),
        thing("FelixConfiguration", "default", "crd.projectcalico.org/v1", spec=felix),
        *calico.manifests,
        *rendered("metallb", METALLB).manifests,
        *rendered("cilium", pool).manifests,
        *rendered("cilium", pool | {"addons/cilium/bgp": BGP}).manifests[1:],
    ]
    kinds = {(each["apiVersion"].partition("/")[0], each["kind"]) for each in objects}
    texts = (file.read_bytes() for file in SHARED.glob("data/charts/*/crds/*.yaml"))
    upstream = [each for text in texts for each in yaml.load_all(text, yaml.CSafeLoader) if each]
    wanted = [
        each for each in upstream if (each["spec"]["group"], each["spec"]["names"]["kind"]) in kinds
    ]
    assert len(wanted) == len(kinds)
    cluster.halt("a")
    ours = [each["metadata"]["name"] for each in wanted]
    cluster.run("kubectl", "delete", "crd", "--ignore-not-found", *ours)
    cluster.apply(*wanted, thing("Namespace", rendered("metallb", METALLB).namespace))
    eventually(lambda: cluster.apply(objects[-1], check=False).returncode == 0)
    cluster.apply(*objects)
    misspelt = objects[0] | {"spec": {"calicoNetwork": {"linuxDataplane": "eBPF"}}}
    assert "Unsupported value" in cluster.apply(misspelt, check=False).stderr
