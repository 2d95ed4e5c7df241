"""What the wait for an add-on sees and blames, with the real scheduler and controllers."""

import json
from dataclasses import replace

import pytest

from cluster.clients.kubernetes import Kubernetes
from cluster.clients.waiting import NotYet
from cluster.observe.workloads import release_runs
from cluster.sandbox.kubernetes.settings import Taint
from tests.addons import METALLB, by_name, thing
from tests.sandbox.bare_cluster import bare_cluster
from tests.sandbox.talos_site import eventually
from tests.sandbox.test_addons_on_the_api import install

pytestmark = pytest.mark.sandbox

ANYWHERE = {"tolerations": [{"key": "dedicated", "operator": "Exists"}]}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with bare_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.change(flannel=True, kube_proxy=True)
        taints = (Taint("dedicated", "ai", "NoSchedule"),)
        cluster.add_node("a", "pve1", first_taints=taints)
        yield cluster


@pytest.fixture(scope="module")
def trouble(cluster):
    api = Kubernetes((cluster.folder / "admin.kubeconfig").read_text())

    def trouble(name, namespace="default"):
        try:
            release_runs(api, name, namespace)
        except NotYet as reason:
            return str(reason)
        return ""

    return trouble


def workload(kind, release, pod, namespace="default", **spec):
    labels = {"app": release}
    containers = [{"name": "main", "image": "registry.k8s.io/pause:3.10"}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers} | pod}
    spec = {"selector": {"matchLabels": labels}, "template": template} | spec
    made = thing(kind, release, "apps/v1", spec=spec)
    owner = {"meta.helm.sh/release-name": release, "meta.helm.sh/release-namespace": "default"}
    made["metadata"] |= {"namespace": namespace, "annotations": owner}
    return made


def test_a_stateful_set_is_waited_for_and_the_scheduler_is_quoted(cluster, trouble):
    cluster.apply(workload("StatefulSet", "db", {}))
    eventually(lambda: "the pod db-0 is Pending: 0/1 nodes are available" in trouble("db"))
    cluster.apply(workload("StatefulSet", "db", ANYWHERE))
    cluster.run("kubectl", "delete", "pod", "db-0")
    eventually(lambda: not trouble("db"))


def test_a_workload_in_another_namespace_counts(cluster, trouble):
    cluster.apply(workload("Deployment", "far", {}, namespace="kube-system"))
    eventually(lambda: "is Pending" in trouble("far"))
    assert not trouble("far", "kube-public"), "that would be another release of the same name"


@pytest.mark.parametrize(
    ("kind", "strategy"),
    [
        ("DaemonSet", {"type": "OnDelete"}),
        ("StatefulSet", {"type": "OnDelete"}),
        ("StatefulSet", {"rollingUpdate": {"partition": 1}}),
    ],
)
def test_pods_that_an_edit_leaves_alone_are_not_waited_for(cluster, trouble, kind, strategy):
    name = f"{kind}-{next(iter(strategy))}".lower()
    for pod in (ANYWHERE, ANYWHERE | {"hostname": "edited"}):
        cluster.apply(workload(kind, name, pod, updateStrategy=strategy))
        eventually(lambda: not trouble(name))


def test_a_strangers_pod_is_not_blamed(cluster, trouble):
    lacking = ANYWHERE | {"volumes": [{"name": "v", "secret": {"secretName": "absent"}}]}
    cluster.apply(workload("Deployment", "stranger", lacking))
    eventually(lambda: "ContainerCreating; see `kubectl describe pod" in trouble("stranger"))
    selector = {"matchExpressions": [{"key": "app", "operator": "In", "values": ["picky"]}]}
    cluster.apply(workload("Deployment", "picky", ANYWHERE, selector=selector))
    eventually(lambda: not trouble("picky"))


def test_metallb_runs_where_every_worker_is_tainted(cluster, trouble, project):
    project.edit(METALLB | {"workers/general/taints": ["dedicated=ai:NoSchedule"]})
    metallb = by_name(project)["metallb"]
    install(cluster, replace(metallb, values=metallb.values | {"controller": {}}))
    # Its speakers wait for a Secret that the controller makes.
    eventually(lambda: "the pod metallb-controller" in trouble("metallb", metallb.namespace))
    source = [metallb.chart, "--repo", metallb.repository, "--version", metallb.version]
    upgrade = ["helm", "upgrade", "metallb", *source, "-n", metallb.namespace, "-f-"]
    cluster.run(*upgrade, stdin=json.dumps(metallb.values))
    eventually(lambda: not trouble("metallb", metallb.namespace))


def test_without_coredns_only_a_newer_ccm_can_look_up_proxmox(cluster, project):
    def install_ccm(version):
        ccm = by_name(project.pin({"charts/proxmox-ccm": version}))["proxmox-ccm"]
        secret = thing("Secret", ccm.name, stringData=ccm.secrets[ccm.name])
        secret["metadata"]["namespace"] = ccm.namespace
        cluster.apply(secret)
        upgrade = ["helm", "upgrade", "-i", ccm.name, ccm.chart, "--version", version]
        cluster.run(*upgrade, "-n", ccm.namespace, "-f-", stdin=json.dumps(ccm.values))

    project.edit({"proxmox/url": "https://pve.invalid:8006"})
    cluster.change(cluster_dns=False)
    cluster.add_node("cp", "pve1")
    install_ccm("0.2.27")
    eventually(lambda: cluster.told("ccm-failed", "lookup pve.invalid"))
    install_ccm("0.2.28")
    # It gets as far as dialling, and the site has no such server.
    eventually(lambda: cluster.told("ccm-failed", "GET https://pve.invalid"))
