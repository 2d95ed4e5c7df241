"""The add-on's objects and the bundle's kubeconfig, on the real API server."""

import stat

import pytest
import yaml

from cluster.clients.kubernetes import Kubernetes
from cluster.clients.waiting import wait_for
from cluster.operations.ingress import read_account, write_bundle
from cluster.render.addons import haproxy as addon
from cluster.render.ingress_bundle import bundle
from cluster.spec.addons.haproxy import Haproxy
from cluster.spec.problems import Refused
from tests.ingress.support import PODS, SETTINGS
from tests.sandbox.bare_cluster import bare_cluster
from tests.support import ROOT

pytestmark = pytest.mark.sandbox

HAPROXY = Haproxy.model_validate(SETTINGS)
ECHO = list(yaml.safe_load_all((ROOT / "config/examples/manifests/echo.yaml").read_text()))


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with bare_cluster(tmp_path_factory.mktemp("cluster")) as cluster:
        cluster.admin = Kubernetes(cluster.run("kubectl", "config", "view", "--flatten").stdout)
        applied = cluster.apply(*addon.manifests(HAPROXY), *addon.access(HAPROXY), *ECHO)
        assert "PodSecurity" not in applied.stderr
        yield cluster


def account(cluster, haproxy=HAPROXY):
    return read_account(cluster.admin, haproxy, "prod", cluster.admin.server)


@pytest.fixture(scope="module")
def as_haproxy(cluster):
    wait_for("the token", lambda: account(cluster), 30)
    write_bundle(cluster.folder / "bundle", bundle(HAPROXY, PODS, account(cluster)))
    flag = f"--kubeconfig={cluster.folder}/bundle/kubeconfig"
    return lambda words: cluster.run("kubectl", flag, *words.split(), check=False)


def test_the_kubeconfig_is_private_and_not_the_admins(cluster, as_haproxy):
    assert stat.S_IMODE((cluster.folder / "bundle/kubeconfig").stat().st_mode) == 0o600
    assert "system:serviceaccount:haproxy:haproxy" in as_haproxy("auth whoami").stdout


def test_it_reads_ingresses_and_what_they_name(as_haproxy):
    listed = as_haproxy("get ingresses,ingressclasses,services,secrets,endpointslices -A -o name")
    assert (listed.returncode, "ingress.networking.k8s.io/echo" in listed.stdout) == (0, True)
    assert "ssl-redirect" in as_haproxy("get configmaps -n haproxy -o yaml").stdout


@pytest.mark.parametrize(
    "words",
    [
        "create secret generic mine -n echo",
        "create secret generic mine -n haproxy",
        "delete secret haproxy-token -n haproxy",
        "delete ingress echo -n echo",
        "get configmaps -n kube-system",
        "get pods -A",
    ],
)
def test_it_can_do_little_else(as_haproxy, words):
    assert "forbidden" in as_haproxy(words).stderr


def test_all_that_it_may_write_is_an_ingresss_status(as_haproxy):
    rows = as_haproxy("auth can-i --list -n haproxy --no-headers").stdout.splitlines()
    verbs = {row.split()[0]: set(row.rpartition("[")[2].strip("] ").split()) for row in rows}
    written = {name for name, its in verbs.items() if its - {"get", "list", "watch"}}
    assert {name for name in written if not name.startswith("selfsubject")} == {
        "ingresses.networking.k8s.io/status"
    }


def test_with_namespaces_it_reads_no_secret_elsewhere(cluster, as_haproxy):
    narrow = HAPROXY.model_copy(update={"namespaces": ("echo",)})
    with pytest.raises(Refused, match=r"no namespaces/echo/rolebindings/.*\n.*just up"):
        account(cluster, narrow)
    cluster.apply(*addon.access(narrow))
    cluster.run("kubectl", "delete", "clusterrolebinding", "haproxy-workloads")
    assert account(cluster, narrow).token
    assert as_haproxy("get secrets,ingresses -n echo").returncode == 0
    assert "forbidden" in as_haproxy("get secrets -n kube-system").stderr


def test_a_deleted_token_is_explained(cluster):
    cluster.apply(*addon.access(HAPROXY))
    cluster.admin.delete("/api/v1/namespaces/haproxy/secrets/haproxy-token")
    with pytest.raises(Refused, match="just up --refresh"):
        account(cluster)
