"""From the config to the add-on's objects, the router's lines and the bundle's folder."""

import contextlib
import shutil
from types import SimpleNamespace

import pytest
import yaml

from cluster.cli import ingress
from cluster.operations.ingress import write_bundle
from cluster.render.addons import releases
from cluster.render.addons.router import router_instructions
from cluster.render.ingress_bundle import bundle
from cluster.spec.addons.haproxy import Haproxy
from cluster.spec.problems import Refused
from tests.ingress.support import ACCOUNT, HOST, PODS, ROUTER, SETTINGS
from tests.support import GONE, ROOT, TOKENS, said

NODES_BGP = {"asn": 64512, "peers": {"router": {"address": "10.0.0.1", "asn": 64520}}}


@pytest.fixture
def routed(project):
    shutil.copy(ROOT / "config/examples/manifests/echo.yaml", project.folder)
    addons = {"calico": {"bgp": NODES_BGP}, "haproxy": SETTINGS, "manifests": ["echo.yaml"]}
    return project.edit({"cni": "calico", "addons": addons})


def objects(release):
    return {(each["kind"], each["metadata"]["name"]): each for each in release.manifests}


def test_it_is_off_until_it_is_set_up(project):
    assert not any("haproxy" in each.name for each in releases(project.plan(), TOKENS))
    assert router_instructions(project.plan()) == []


def test_the_class_precedes_the_ingresses_and_the_account_its_token(routed):
    plan = routed.edit({"addons/haproxy/config": {"ssl-redirect": True, "maxconn": 10}}).plan()
    ours, theirs, access = releases(plan, TOKENS)[-3:]
    assert not [each for each in plan.warnings if "addons" in each.key]
    assert {("IngressClass", "haproxy"), ("ServiceAccount", "haproxy")} <= objects(ours).keys()
    assert objects(ours)["ConfigMap", "haproxy"]["data"] == {
        "ssl-redirect": "true",
        "maxconn": "10",
        "ssl-redirect-port": "443",
    }
    assert (("Ingress", "echo") in objects(theirs), ours.name in theirs.after) == (True, True)
    assert (("Secret", "haproxy-token") in objects(access), ours.name in access.after) == (
        True,
        True,
    )


def test_only_namespaces_that_nothing_else_makes_are_made(routed):
    routed.edit({"addons/haproxy/namespaces": ["echo", "shop", "default"]})
    access = releases(routed.plan(), TOKENS)[-1]
    assert [name for kind, name in objects(access) if kind == "Namespace"] == ["shop"]
    assert "manifests" in access.after
    assert not any(kind.startswith("Cluster") for kind, _ in objects(access))


def test_the_router_is_told_of_the_host_after_the_nodes(routed):
    lines = router_instructions(routed.plan())
    assert lines[0] == "Tell the router router at 10.0.0.1, AS 64520:"
    assert lines[-4:] == [
        f"Tell the router router at {ROUTER}, AS 64520:",
        f"  peer with {HOST} (ingress host), AS 64513",
        "  send it the routes inside 10.244.0.0/16, and accept none from it",
        f"  let {HOST} reach 10.244.0.0/16 (pods) and https://10.0.0.10:6443 (Kubernetes)",
    ]


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("address", GONE, "is missing"),
        ("address", "10.0.0.21", "address of worker-1"),
        ("address", ROUTER, "address of the router"),
        ("address", "10.244.0.5", "pod_cidr"),
        ("address", "1.2.3.4; reboot", "not an IPv4 address"),
        ("bgp/asn", 64512, "as a loop"),
        ("bgp/peers", {}, "peers"),
        ("bgp/peers", {name: {"address": ROUTER, "asn": 1} for name in "ab"}, "an address twice"),
        ("ingress_class", "a --kubeconfig=/x", "not a valid name"),
        ("version", "3.2", "not a full version"),
        ("arguments", ["--kubeconfig=/root/admin"], "is set for you"),
        ("arguments", ["--log debug"], "with `=`"),
        ("arguments", ["debug"], "not a flag"),
        ("config", {"ssl-redirect": ["a"]}, "must be text"),
    ],
)
def test_mistakes_are_refused_at_their_key(routed, key, value, words):
    problem = routed.edit({f"addons/haproxy/{key}": value}).problem()
    assert problem.key.startswith(f"addons.haproxy.{key.replace('/', '.')}")
    assert words in str(problem)


@pytest.mark.parametrize(
    ("key", "value", "words"),
    [
        ("haproxy", GONE, "the class haproxy, which nothing here makes"),
        ("haproxy/ingress_class", "edge", "the class haproxy, which nothing here makes"),
        ("haproxy/namespaces", ["shop"], "lacks echo"),
        ("calico", GONE, "no router learns"),
    ],
)
def test_an_ingress_that_would_not_be_served_is_a_warning(routed, key, value, words):
    assert words in said(routed.edit({f"addons/{key}": value}).plan().warnings)


def test_a_bundle_replaces_an_earlier_one_and_nothing_else(tmp_path):
    files = bundle(Haproxy.model_validate(SETTINGS), PODS, ACCOUNT)
    (tmp_path / "kubeconfig").write_text("the admin's")
    with pytest.raises(Refused, match="not from an earlier bundle"):
        write_bundle(tmp_path, files)
    assert [each.read_text() for each in tmp_path.iterdir()] == ["the admin's"]

    write_bundle(tmp_path / "new", files)
    write_bundle(tmp_path / "new", bundle(Haproxy(address=HOST), PODS, ACCOUNT))
    left = {each.name for each in (tmp_path / "new").iterdir()}
    assert left == {".gitignore", "haproxy-ingress.service", "install.sh", "kubeconfig"}


def test_the_command_names_the_clusters_endpoint_and_prints_no_token(routed, monkeypatch, capsys):
    def run():
        plan = routed.plan()
        secret = {"data": {"token": "c2VjcmV0LXRva2Vu", "ca.crt": "Q0E="}}
        cluster = SimpleNamespace(
            spec=plan.spec,
            record=plan.record,
            state=SimpleNamespace(stack=SimpleNamespace(endpoint="https://moved.test:6443")),
            kubernetes=SimpleNamespace(find=lambda _: secret),
        )
        monkeypatch.setattr(ingress, "opened", lambda _: contextlib.nullcontext(cluster))
        ingress.ingress_bundle(routed.folder / "out")

    run()
    written = yaml.safe_load((routed.folder / "out/kubeconfig").read_text())
    assert written["clusters"][0]["cluster"]["server"] == "https://moved.test:6443"
    assert written["users"][0]["user"] == {"token": "secret-token"}
    assert "secret-token" not in capsys.readouterr().out
    routed.edit({"addons/haproxy/enabled": False})
    with pytest.raises(Refused, match=r"addons\.haproxy: is off"):
        run()
