"""The Talos and Kubernetes stand-ins, which build one small cluster between them.

With SANDBOX_PLUGINS=real, the real Talos plugin must pass in its stand-in's place.
"""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml
from aiohttp import web

from cluster.sandbox import aging
from cluster.sandbox.plugins.base import UNKNOWN, Stored
from cluster.sandbox.plugins.kubernetes import Kubernetes
from cluster.sandbox.plugins.talos_secrets import Secrets
from tests.sandbox.talos_plugin import Refusal, plugin, real_talos_plugin
from tests.sandbox.talos_site import Site, address, document, eventually, machine

pytestmark = pytest.mark.sandbox

APPLY = "machine/configurationApply:ConfigurationApply"
BOOTSTRAP = "machine/bootstrap:Bootstrap"
RELEASE, SECRET = "helm.sh/v3:Release", "core/v1:Secret"
CCM = {"chart": "oci://ghcr.io/sergelogvinov/charts/proxmox-cloud-controller-manager"}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def talos(site):
    with plugin(site, "talos", real_talos_plugin()) as talos:
        yield talos


@pytest.fixture(scope="module")
def secrets(talos):
    return talos.create("machine/secrets:Secrets", talosVersion="v1.12.6")


@pytest.fixture(scope="module")
def generate(talos, secrets):
    def generate(*patches, **changes):
        arguments = {
            "clusterName": "test",
            "clusterEndpoint": "https://kubernetes.example.net:6443",
            "machineType": "controlplane",
            "machineSecrets": secrets.outputs["machineSecrets"],
            "configPatches": [yaml.safe_dump(patch) for patch in patches],
        }
        result = talos.invoke("machine/getConfiguration:getConfiguration", **arguments | changes)
        return result["machineConfiguration"]

    return generate


@pytest.fixture(scope="module")
def at(secrets):
    return lambda number, **timeouts: {
        **({"timeouts": timeouts} if timeouts else {}),
        "node": address(number),
        "clientConfiguration": secrets.outputs["clientConfiguration"],
    }


@pytest.fixture(scope="module")
def kubeconfig(site, talos, generate, at):
    site.power_on(machine("cp-1", 1))
    talos.create(APPLY, machineConfigurationInput=generate(), **at(1))
    talos.create(BOOTSTRAP, **at(1))
    kubeconfig = talos.create("cluster/kubeconfig:Kubeconfig", **at(1))
    Path(site.environment["KUBECONFIG"]).write_text(kubeconfig.outputs["kubeconfigRaw"])
    eventually(lambda: (site.kubernetes("nodes") or {}).get("items"))
    return kubeconfig


@pytest.fixture(scope="module")
def kubernetes(site, kubeconfig):
    """Given no kubeconfig, so that it falls back to the ambient one."""
    with plugin(site, "kubernetes") as kubernetes:
        yield kubernetes


@pytest.mark.parametrize(
    ("version", "plan"),
    [("v1.12.6", "same"), ("v1.13", "update"), (None, "same"), ("v1.12", "replace")],
)
def test_a_lower_version_replaces_the_pki(secrets, version, plan):
    assert secrets.plan(talosVersion=version) == plan


def test_keys_are_secret_and_certificates_are_not(secrets):
    assert {"machineSecrets.certs.os.key", "clientConfiguration.clientKey"} <= secrets.secrets
    assert "machineSecrets.secrets.bootstrapToken" in secrets.secrets
    assert not [path for path in secrets.secrets if "ert" in path.rpartition(".")[2]]


@pytest.mark.parametrize(("days", "renewed"), [(330, False), (340, True), (400, True)])
def test_the_client_certificate_is_renewed_from_its_last_month_on(secrets, days, renewed):
    text = json.dumps(secrets.outputs)
    outputs = json.loads(aging.aged(text, list(aging.authorities_in(text)), days))
    inputs = {"talosVersion": "v1.12.6"}
    updated = Secrets({}, "secrets").update(Stored("machine_secrets", inputs, outputs), inputs)
    assert (updated["clientConfiguration"] != outputs["clientConfiguration"]) is renewed
    assert updated["machineSecrets"] == secrets.outputs["machineSecrets"]


def test_snake_case_keys_are_refused(secrets, generate):
    given = json.dumps(secrets.outputs["machineSecrets"])
    with pytest.raises(Refusal, match=r"bootstrapToken.*Missing"):
        generate(machineSecrets=json.loads(given.replace("bootstrapToken", "bootstrap_token")))


def test_a_config_gets_the_plugins_defaults_and_no_validation(generate):
    invalid = {"cluster": {"network": {"cni": {"name": "cilium"}}}}
    rule = document("RoutingRuleConfig", name="1000", src="192.0.2.0/24", table="100")
    other_table = document("RoutingRuleConfig", name="1000", table="101")
    main, *others = yaml.safe_load_all(generate(rule, invalid))
    assert main["machine"]["install"]["image"] == "ghcr.io/siderolabs/installer:v1.13.0"
    assert main["machine"]["kubelet"]["image"].endswith(":v1.36.0")
    assert main["cluster"]["network"]["cni"] == {"name": "cilium"}
    assert others[-1] == rule
    with pytest.raises(Refusal, match=r"merge field network\.Prefix"):
        generate(rule, other_table)
    with pytest.raises(Refusal, match="unknown keys"):
        generate({"machine": {"typo": 1}})


def test_an_invalid_config_fails_at_once(site, talos, generate, at):
    site.power_on(machine("cp-2", 2, version="v1.12.6"))
    with pytest.raises(Refusal, match="too new to be used with Talos"):
        talos.create(APPLY, machineConfigurationInput=generate(), **at(2))
    assert len(site.logged(method="ApplyConfiguration", node="cp-2")) == 1


def test_staged_if_needing_reboot_fails_on_a_fresh_1_12_node(site, talos, generate, at):
    site.power_on(machine("cp-3", 3, version="v1.12.6"))
    timeouts = dict.fromkeys(("create", "update", "delete"), "2s")
    inputs = {"applyMode": "staged_if_needing_reboot", **at(3, **timeouts)}
    with pytest.raises(Refusal, match="not supported in maintenance mode"):
        talos.create(
            APPLY, machineConfigurationInput=generate(kubernetesVersion="1.35.2"), **inputs
        )


def test_an_edit_in_auto_mode_reboots(site, talos, generate, at, kubeconfig):
    worker = site.power_on(machine("worker-1", 4))
    inputs = {"machineConfigurationInput": generate(machineType="worker"), **at(4)}
    applied = talos.create(APPLY, **inputs)
    assert applied.plan(**inputs) == "same"
    assert applied.without_output("machineConfigurationHash").plan(**inputs) == "update"
    applied.update(configPatches=["machine: {env: {A: b}}"], **inputs)
    assert worker.disk.machine_config == applied.outputs["machineConfiguration"]
    assert "machineConfiguration" in applied.secrets
    assert eventually(lambda: len(site.logged(event="boot", node="worker-1")) == 2)


def test_partial_timeouts_fail_after_the_call(site, talos, generate, at, kubeconfig):
    worker = site.power_on(machine("worker-2", 5))
    config = generate(machineType="worker")
    with pytest.raises(Refusal, match="does not byte-for-byte match"):
        talos.create(APPLY, machineConfigurationInput=config, **at(5, create="60s"))
    assert eventually(lambda: worker.disk.machine_config)
    with pytest.raises(Refusal, match="does not byte-for-byte match"):
        talos.create("cluster/kubeconfig:Kubeconfig", **at(1, create="60s"))


def test_the_state_names_its_schema_version(secrets, kubeconfig):
    for resource in (secrets, kubeconfig):
        assert json.loads(resource.outputs["__meta"]) == {"schema_version": "1"}


def test_bootstrap_is_not_idempotent(talos, at, kubeconfig):
    with pytest.raises(Refusal, match="AlreadyExists"):
        talos.create(BOOTSTRAP, **at(1, create="2s"))


def test_the_kubeconfig_is_cached_until_its_certificate_runs_out(kubeconfig, at):
    first = kubeconfig.outputs["kubeconfigRaw"]
    kubeconfig.update(**at(99))
    assert kubeconfig.outputs["kubeconfigRaw"] == first
    kubeconfig.update(certificateRenewalDuration="9000h", **at(1))
    assert kubeconfig.outputs["kubeconfigRaw"] != first


def test_the_talosconfig_works(site, talos, at, kubeconfig):
    made = talos.invoke(
        "client/getConfiguration:getConfiguration",
        clusterName="test",
        clientConfiguration=at(1)["clientConfiguration"],
        endpoints=[address(1)],
        nodes=[address(1)],
    )
    Path(site.environment["TALOSCONFIG"]).write_text(made["talosConfig"])
    assert "cp-1" in site.run("talosctl", "etcd", "members").stdout


def test_a_schematic_drops_misspelt_keys_and_keeps_its_first_id(site, talos):
    posted = []

    async def register(request):
        posted.append(yaml.safe_load(await request.text()))
        return web.json_response({"id": f"id-{len(posted)}"}, status=201)

    factory = web.Application()
    factory.router.add_post("/schematics", register)
    site.serve(factory, "factory.talos.dev")
    schematic = talos.create("imageFactory/schematic:Schematic", schematic="customisation: {}")
    edited = "customization: {extraKernelArgs: [quiet]}"
    assert schematic.plan(schematic=edited) == "update"
    schematic.update(schematic=edited)
    assert (schematic.id, posted) == ("id-1", [{"customization": {}}, yaml.safe_load(edited)])


def test_flannel_alone_makes_a_node_ready(site, kubeconfig):
    assert site.run("kubectl", "wait", "node/cp-1", "--for=condition=Ready", "--timeout=90s").stdout


def test_a_secret_stays_secret_and_cannot_be_created_twice(site, kubernetes):
    inputs = {"metadata": {"name": "token"}, "stringData": {"key": "hush"}}
    secret = kubernetes.create(SECRET, **inputs)
    assert secret.outputs["data"] == {"key": base64.b64encode(b"hush").decode()}
    assert secret.secrets == {"data"}
    with pytest.raises(Refusal, match="already exists"):
        kubernetes.create(SECRET, **inputs)
    assert secret.refresh()
    assert secret.plan(**inputs) == "same"
    assert secret.plan(**inputs | {"stringData": {"key": "new"}}) == "replace"
    secret.delete()
    assert not secret.refresh()


def test_a_mutable_config_map_is_updated_and_shows_drift(site, kubeconfig):
    settings = {"kubeconfig": kubeconfig.outputs["kubeconfigRaw"], "enableConfigMapMutable": "true"}
    with plugin(site, "kubernetes", **settings) as kubernetes:
        namespace = kubernetes.create("core/v1:Namespace").id
        inputs = {"metadata": {"name": "map", "namespace": namespace}, "data": {"a": "1"}}
        config_map = kubernetes.create("core/v1:ConfigMap", **inputs)
        site.run("kubectl", "-n", namespace, "patch", "configmap/map", '-p={"data":{"a":"2"}}')
        assert config_map.refresh()
        assert config_map.plan(**inputs) == "update"


def test_any_kind_is_applied_and_an_upsert_adopts_it(site, kubeconfig, kubernetes):
    token, kind = "node.k8s.io/v1:RuntimeClass", {"kind": "RuntimeClass"}
    inputs = kind | {"apiVersion": "node.k8s.io/v1", "metadata": {"name": "a"}, "handler": "a"}
    with pytest.raises(Refusal, match="field not declared"):
        kubernetes.create(token, **inputs, misspelt=True)
    with pytest.raises(Refusal, match="no matches for kind"):
        kubernetes.create("late.test/v1:RuntimeClass", **inputs | {"apiVersion": "late.test/v1"})
    first = kubernetes.create(token, **inputs)
    settings = {"kubeconfig": kubeconfig.outputs["kubeconfigRaw"], "upsertExistingObjects": "true"}
    with plugin(site, "kubernetes", **settings) as upserting:
        upserting.create(token, **inputs).delete()
    assert not first.refresh()


def test_a_killed_install_leaves_a_pending_release(site, kubeconfig, kubernetes):
    inputs = {"name": "cut", "namespace": "default", "version": "0.2.27", **CCM}
    never_ready = {"nodeSelector": {"no": "where"}, "updateStrategy": {"type": "Recreate"}}
    raw = kubeconfig.outputs["kubeconfigRaw"]
    with ThreadPoolExecutor() as pool, plugin(site, "kubernetes", kubeconfig=raw) as doomed:
        pool.submit(doomed.create, RELEASE, values=never_ready, timeout=60, **inputs)
        eventually(lambda: site.kubernetes("deployments")["items"])
    with pytest.raises(Refusal, match="cannot re-use a name that is still in use"):
        kubernetes.create(RELEASE, replace=True, **inputs)
    assert "pending-install" in site.run("helm", "status", "cut").stdout
    site.run("helm", "uninstall", "cut")


def test_a_release_is_installed_upgraded_and_removed(site, kubernetes):
    inputs = {"name": "ccm", "namespace": "kube-system", "skipAwait": True, **CCM}
    release = kubernetes.create(RELEASE, version="0.2.27", **inputs)
    release.update(version="0.2.27", values={"replicaCount": 2}, **inputs)
    assert release.outputs["status"]["revision"] == 2
    (deployment,) = site.kubernetes("deployments", "-A")["items"]
    assert deployment["spec"]["replicas"] == 2
    assert deployment["metadata"]["annotations"]["meta.helm.sh/release-name"] == "ccm"
    with pytest.raises(Refusal, match="check the chart name"):
        release.plan(version="9.0.0", **inputs)
    release.delete()
    assert not release.refresh()


def test_an_unreachable_cluster_fails_a_release(site, kubeconfig):
    elsewhere = kubeconfig.outputs["kubeconfigRaw"].replace("kubernetes.example", "gone.example")
    with (
        plugin(site, "kubernetes", kubeconfig=elsewhere) as kubernetes,
        pytest.raises(Refusal, match="can't create Helm Release with unreachable cluster"),
    ):
        kubernetes.create(RELEASE, version="0.2.27", **CCM)


def access(server, user="first"):
    return yaml.safe_dump(
        {
            "current-context": "only",
            "contexts": [{"name": "only", "context": {"cluster": "only", "user": user}}],
            "clusters": [{"name": "only", "cluster": {"server": server}}],
        }
    )


@pytest.mark.parametrize(
    ("old_identifier", "new", "replaced"),
    [
        (None, {"kubeconfig": access("https://a", user="rotated")}, False),
        (None, {"kubeconfig": access("https://b")}, True),
        (None, {"kubeconfig": UNKNOWN}, True),
        (None, {"clusterIdentifier": "x"}, False),
        ("x", {"kubeconfig": UNKNOWN}, False),
        ("x", {"kubeconfig": access("https://b")}, False),
        ("x", {"clusterIdentifier": "y"}, True),
    ],
)
def test_what_replaces_the_kubernetes_provider(old_identifier, new, replaced):
    old = {"kubeconfig": access("https://a"), "clusterIdentifier": old_identifier}
    (key,) = new
    assert Kubernetes().config_replaces(key, old, old | new) is replaced
