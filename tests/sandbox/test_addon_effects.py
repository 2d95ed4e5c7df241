"""Volumes, drains and budgets on one cluster. Each test asks for the workload it needs."""

import json

import pytest

from tests.sandbox.bare_cluster import bare_cluster
from tests.sandbox.proxmox_site import ENDPOINT
from tests.sandbox.talos_site import eventually

pytestmark = pytest.mark.sandbox

CHARTS = "oci://ghcr.io/sergelogvinov/charts"
LONGHORN = "/apis/longhorn.io/v1beta2"
WORKERS = {"a": "pve1", "b": "pve1", "c": "pve2"}
CSI_GRANTS = {
    "/vms": "VM.Audit VM.Config.Disk",
    "/storage": "Datastore.Allocate Datastore.AllocateSpace Datastore.Audit",
}


def install(cluster, name, chart, version, values):
    command = ["helm", "upgrade", "--install", name, *chart.split(), "--version", version]
    cluster.run(*command, "-n", "kube-system", "-f", "-", stdin=json.dumps(values))


def access(token):
    token_id, secret = token.split("=")
    site = {"url": f"{ENDPOINT}/api2/json", "token_id": token_id, "token_secret": secret}
    features = {"controllerVmID": 9001}
    return {"config": {"clusters": [site | {"region": "lab"}], "features": features}}


def install_csi(cluster, token):
    classes = {"storageClass": [{"name": "disk", "storage": "local-lvm"}]}
    placed = {"nodeSelector": {"kubernetes.io/hostname": "cp"}}
    values = access(token) | classes | placed | {"tolerations": [{"operator": "Exists"}]}
    install(cluster, "csi", f"{CHARTS}/proxmox-csi-plugin", "0.5.9", values)


def deploy(cluster, name, storage_class, prefers="a"):
    size = {"requests": {"storage": "1Gi"}}
    claim = {"accessModes": ["ReadWriteOnce"], "storageClassName": storage_class, "resources": size}
    near = {"key": "kubernetes.io/hostname", "operator": "In", "values": [prefers]}
    wish = [{"weight": 100, "preference": {"matchExpressions": [near]}}]
    pod = {
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}},
        "containers": [{"name": "main", "image": "example.test/app"}],
        "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": name}}],
    }
    labels, metadata = {"app": name}, {"metadata": {"name": name}}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    cluster.apply(
        {"apiVersion": "v1", "kind": "PersistentVolumeClaim", "spec": claim} | metadata,
        {"apiVersion": "apps/v1", "kind": "Deployment", "spec": spec} | metadata,
    )


def runs_on(cluster, app):
    pods = cluster.get(f"/api/v1/pods?labelSelector=app={app}")["items"]
    return [pod["spec"]["nodeName"] for pod in pods if pod["status"]["phase"] == "Running"]


def disk_of(cluster, node):
    return cluster.proxmox.get(f"{cluster.vms[node][0]}/config").get("scsi1", "").split(",")[0]


def robustness(cluster):
    volumes = cluster.get(f"{LONGHORN}/volumes")["items"]
    return [each.get("status", {}).get("robustness") for each in volumes]


def drain(cluster, node, seconds):
    flags = ["--ignore-daemonsets", f"--timeout={seconds}s"]
    return cluster.run("kubectl", "drain", node, *flags, check=False)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with bare_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.change(flannel=True, kube_proxy=True)
        cluster.add_node("cp", "pve3")
        for name, host in WORKERS.items():
            cluster.add_node(name, host, extensions=("siderolabs/iscsi-tools",))
        ccm = f"{CHARTS}/proxmox-cloud-controller-manager"
        install(cluster, "ccm", ccm, "0.2.27", access(cluster.proxmox.proxmox.admin_token))
        install_csi(cluster, cluster.proxmox.token("csi", CSI_GRANTS))
        eventually(lambda: len(cluster.proxmox.events("pod-started")) >= 5)
        yield cluster


@pytest.fixture(scope="module")
def db(cluster):
    """A pod with a Proxmox disk."""
    deploy(cluster, "db", "disk")
    eventually(lambda: runs_on(cluster, "db"))


@pytest.fixture(scope="module")
def files(cluster):
    """A pod with a Longhorn volume."""
    install(cluster, "longhorn", "longhorn --repo https://charts.longhorn.io", "1.12.1", {})
    eventually(
        lambda: "longhorn" in json.dumps(cluster.get("/apis/storage.k8s.io/v1/storageclasses"))
    )
    deploy(cluster, "files", "longhorn")
    eventually(lambda: robustness(cluster) == ["healthy"] and runs_on(cluster, "files"))


@pytest.fixture
def uncordon_afterwards(cluster):
    yield
    cluster.run("kubectl", "uncordon", *WORKERS)


def test_a_claim_gets_a_disk_on_its_pods_vm(cluster, db):
    assert runs_on(cluster, "db") == ["a"]
    (volume,) = cluster.get("/api/v1/persistentvolumes")["items"]
    assert disk_of(cluster, "a") == f"local-lvm:vm-9001-{volume['metadata']['name']}"
    assert '"pve1"' in json.dumps(volume["spec"]["nodeAffinity"])


def test_a_budget_blocks_a_drain_and_then_the_disk_follows_its_pod(
    cluster, db, uncordon_afterwards
):
    disk = disk_of(cluster, "a")
    cluster.run("kubectl", "create", "pdb", "db", "--selector=app=db", "--min-available=1")
    eviction = {"apiVersion": "policy/v1", "kind": "Eviction"}
    (pod,) = cluster.get("/api/v1/pods?labelSelector=app=db")["items"]
    name = pod["metadata"]["name"]
    evict = ["kubectl", "create", "-f-", f"--raw=/api/v1/namespaces/default/pods/{name}/eviction"]
    body = json.dumps(eviction | {"metadata": {"name": name}})
    try:
        assert "disruption budget" in cluster.run(*evict, stdin=body, check=False).stderr
    finally:
        cluster.run("kubectl", "delete", "pdb", "db")
    assert drain(cluster, "a", 60).returncode == 0
    eventually(lambda: runs_on(cluster, "db") == ["b"])
    assert (disk_of(cluster, "a"), disk_of(cluster, "b")) == ("", disk)


def test_with_a_revoked_token_csi_frees_nothing_until_it_gets_a_new_one(cluster, db):
    (node,) = runs_on(cluster, "db")
    cluster.proxmox.pveum("user token remove csi@pve api")
    cluster.run("kubectl", "delete", "deployment/db", "pvc/db", "--wait=false")
    eventually(lambda: cluster.told("csi-failed", "401"))
    assert disk_of(cluster, node) in cluster.proxmox.volumes()
    install_csi(cluster, cluster.proxmox.token("renewed", CSI_GRANTS))
    eventually(lambda: not cluster.get("/api/v1/persistentvolumes")["items"])
    assert not disk_of(cluster, node)
    assert not cluster.proxmox.volumes()


def test_a_longhorn_volume_is_degraded_while_a_node_is_down(cluster, files):
    cluster.halt("c")
    try:
        eventually(lambda: robustness(cluster) == ["degraded"])
    finally:
        cluster.boot("c")
    eventually(lambda: robustness(cluster) == ["healthy"])


def test_longhorns_budget_goes_once_a_cordoned_node_serves_no_volume(
    cluster, files, uncordon_afterwards
):
    def guarded():
        budgets = cluster.get("/apis/policy/v1/poddisruptionbudgets")["items"]
        return {each["spec"]["selector"]["matchLabels"]["longhorn.io/node"] for each in budgets}

    (user,) = runs_on(cluster, "files")
    spare = min(WORKERS.keys() - {user})
    assert guarded() == set(WORKERS)
    cluster.run("kubectl", "cordon", user, spare)
    eventually(lambda: guarded() == WORKERS.keys() - {spare})


def test_longhorn_refuses_to_be_uninstalled_without_its_flag(cluster, files):
    result = cluster.run("helm", "uninstall", "longhorn", "-n", "kube-system", check=False)
    assert "BackoffLimitExceeded" in result.stderr


def test_inline_manifests_are_created_once_their_kind_exists_and_never_changed(cluster):
    def manifest(name, value):
        data = {"metadata": {"name": name, "namespace": "inline"}, "data": {"key": value}}
        return json.dumps({"apiVersion": "v1", "kind": "ConfigMap"} | data)

    def values():
        found = cluster.get("/api/v1/namespaces/inline/configmaps")["items"]
        return [each["data"]["key"] for each in found if "key" in each["data"]]

    namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: inline}}"
    unknown = "{apiVersion: late.test/v1, kind: Thing, metadata: {name: thing}}"
    cluster.change(manifests=(unknown, manifest("a", "first"), namespace))
    eventually(values)
    cluster.change(manifests=(manifest("a", "second"), manifest("b", "second"), namespace))
    eventually(lambda: values() == ["first", "second"])
    assert cluster.told("manifest-failed", "thing")
