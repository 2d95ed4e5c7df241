"""The simulated Talos API, through the real talosctl."""

import dataclasses
import itertools
import json

import pytest
import yaml

from cluster.sandbox.hardware import BootDisk
from tests.sandbox.talos_site import (
    SCHEMATIC,
    Configs,
    Site,
    address,
    document,
    eventually,
    machine,
)

pytestmark = pytest.mark.sandbox

NEEDS_REBOOT = {"machine__env": {"GRPC_GO_LOG_SEVERITY_LEVEL": "info"}}
APPLIES_LIVE = {"machine__sysctls": {"vm.swappiness": "1"}}
ROUTING_RULE = document("RoutingRuleConfig", name="1000", src="192.0.2.0/24", table="100")
numbers = itertools.count(20)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def configs(site):
    return Configs(site)


@pytest.fixture
def boot(site):
    """Boots machines that are switched off again after the test."""
    booted = []

    def boot(**options):
        number = next(numbers)
        booted.append(site.power_on(machine(f"vm-{number}", number, **options)))
        return booted[-1]

    yield boot
    for vm in booted:
        site.power_off(vm)


@pytest.fixture
def node(site, configs, boot):
    vm = boot()
    site.apply(vm, configs.make("controlplane"), "--insecure")
    return vm


def boots(site, vm):
    return len(site.logged(event="boot", node=vm.name))


def held_config(site, vm, name="v1alpha1"):
    return json.loads(site.talosctl(vm, "get", "machineconfig", name, "-o", "json").stdout)["spec"]


def test_only_1_13_tells_its_version_in_maintenance_mode(site, boot):
    assert "v1.13.9" in site.talosctl(boot(), "version", "--insecure").stdout
    refusal = site.refusal(boot(version="v1.12.6"), "version", "--insecure")
    assert "API is not implemented in maintenance mode" in refusal


def test_1_12_refuses_to_stage_in_maintenance_mode(site, configs, boot):
    vm = boot(version="v1.12.6")
    said = site.apply(vm, configs.make("controlplane"), "-i", "--mode=staged", check=False)
    assert "--mode='staged' is not supported in maintenance mode" in said
    assert "does not have a config yet" in site.apply(vm, configs.make("worker"), "-i", "--dry-run")
    assert vm.disk.machine_config is None


def test_a_machine_needs_an_image_and_a_cloud_init_address(site, boot):
    blank = site.power_on(dataclasses.replace(machine("blank", 2), disk=BootDisk()))
    metal = boot(platform="metal")
    assert (boots(site, blank), boots(site, metal)) == (0, 1)
    assert not site.answers(address(blank.vmid), 50000)
    assert not site.answers(address(metal.vmid), 50000)


def test_a_configured_node_wants_a_client_certificate(site, configs, node):
    assert node.disk.machine_config == configs.make("controlplane")
    assert "v1.13.9" in site.talosctl(node, "version").stdout
    assert "certificate required" in site.refusal(node, "version", "--insecure")
    assert boots(site, node) == 1


def test_a_node_in_maintenance_mode_is_not_trusted(site, configs, node, boot):
    fresh = boot()
    assert "unknown authority" in site.refusal(fresh, "version")
    assert "unknown authority" in site.refusal(fresh, "version", via=node)


@pytest.mark.parametrize(
    ("version", "documents", "sections", "complaint"),
    [
        ("v1.13.9", [], {"machine__kubelet__evictionHard": {}}, "unknown keys found"),
        ("v1.13.9", [], {"cluster__network__cni": {"name": "cilium"}}, "cni name should be one"),
        ("v1.12.6", [ROUTING_RULE], {}, '"RoutingRuleConfig" "v1alpha1": not registered'),
        (
            "v1.12.6",
            [],
            {"machine__kubelet__image": "ghcr.io/siderolabs/kubelet:v1.36.0"},
            "Kubernetes 1.36.0 is too new to be used with Talos 1.12.6",
        ),
    ],
)
def test_a_bad_config_is_refused(site, configs, boot, version, documents, sections, complaint):
    vm = boot(version=version)
    config = configs.make("controlplane", *documents, **sections)
    assert complaint in site.apply(vm, config, "--insecure", check=False)
    assert vm.disk.machine_config is None


def test_1_13_takes_its_own_documents_live(site, configs, node):
    config = configs.make("controlplane", ROUTING_RULE, **APPLIES_LIVE)
    assert "without a reboot" in site.apply(node, config)
    assert held_config(site, node) == config
    assert boots(site, node) == 1


def test_a_dry_run_shows_secrets_and_changes_nothing(site, configs, node):
    before = node.disk.machine_config
    assert "No changes." in site.apply(node, before, "--dry-run")
    said = site.apply(node, configs.make("controlplane", machine__env={"A": "hush"}), "--dry-run")
    assert "Applied configuration with a reboot (skipped in dry-run)." in said
    assert "+        A: hush" in said
    assert (node.disk.machine_config, boots(site, node)) == (before, 1)
    logged = site.logged(api="talos", method="ApplyConfiguration", node=node.name)[-1]
    assert logged["params"] == {"mode": "auto", "dry_run": True}


def test_auto_reboots_where_no_reboot_refuses(site, configs, node):
    config = configs.make("controlplane", **NEEDS_REBOOT)
    said = site.apply(node, config, "--mode=no-reboot", check=False)
    assert "can't be applied in immediate mode" in said
    assert boots(site, node) == 1
    assert "with a reboot" in site.apply(node, config, "--mode=auto")
    assert eventually(lambda: boots(site, node) == 2)
    assert held_config(site, node) == config


def test_1_14_never_reboots_for_a_config(site, configs, boot):
    vm, config = boot(version="v1.14.0"), configs.make("controlplane", **NEEDS_REBOOT)
    site.apply(vm, configs.make("controlplane"), "--insecure")
    assert "REBOOT mode is not supported" in site.apply(vm, config, "--mode=reboot", check=False)
    assert "without a reboot" in site.apply(vm, config)
    assert held_config(site, vm) == config


def test_a_staged_config_waits_for_the_next_boot(site, configs, node):
    before, staged = node.disk.machine_config, configs.make("controlplane", **NEEDS_REBOOT)
    site.apply(node, staged, "--mode=staged")
    assert (held_config(site, node), held_config(site, node, "persistent")) == (before, staged)
    site.power_off(node)
    assert not site.answers(address(node.vmid), 50000)
    site.power_on(node)
    shown = site.talosctl(node, "get", "mc", "v1alpha1", "-o", "yaml").stdout
    assert yaml.safe_load(shown)["spec"] == staged


def test_a_tried_config_is_rolled_back(site, configs, node):
    before = node.disk.machine_config
    said = site.apply(node, configs.make("controlplane", **APPLIES_LIVE), "-m=try", "--timeout=1ms")
    assert "automatically reverted" in said
    assert eventually(lambda: held_config(site, node) == before)
    assert node.disk.machine_config == before


def test_extensions_name_the_schematic(site, node):
    shown = site.talosctl(node, "get", "extensions", "-o", "json").stdout
    resources = json.loads("[" + shown.replace("}\n{", "},{") + "]")
    entries = [each["spec"]["metadata"] for each in resources]
    assert [each["name"] for each in entries] == ["qemu-guest-agent", "schematic"]
    assert entries[1]["version"] == SCHEMATIC


def test_a_worker_needs_trustd_and_forwards_nothing(site, configs, boot):
    worker, control_plane = boot(), boot()
    site.apply(worker, configs.make("worker"), "--insecure")
    assert not site.answers(address(worker.vmid), 50000)
    site.apply(control_plane, configs.make("controlplane"), "--insecure")
    assert "kubelet" in site.talosctl(worker, "services", via=control_plane).stdout
    assert site.logged(method="ServiceList")[-1]["node"] == worker.name
    assert "no request forwarding" in site.refusal(control_plane, "version", via=worker)
    assert "only available on control plane nodes" in site.refusal(worker, "bootstrap")


def test_a_fan_out_reports_each_node(site, node):
    both = f"{address(node.vmid)},{address(250)}"
    result = site.run("talosctl", "services", "-e", address(node.vmid), "-n", both, check=False)
    assert f"{address(node.vmid)}   apid" in result.stdout
    assert f"dial tcp {address(250)}:50000: connect: no route to host" in result.stderr


def test_without_ntp_etcd_waits_and_bootstrap_is_refused(site, configs, boot):
    vm = boot()
    site.fault("no-ntp", vm.name)
    site.apply(vm, configs.make("controlplane"), "--insecure")
    assert "[Waiting]: Waiting for time sync" in site.talosctl(vm, "service", "etcd").stdout
    assert "time is not in sync yet" in site.refusal(vm, "bootstrap")
    site.fault("heal", vm.name)
    assert "STATE    Preparing" in site.talosctl(vm, "service", "etcd").stdout


def test_no_boot_can_be_set_before_the_machine_exists(site):
    site.fault("no-boot", "late")
    vm = site.power_on(machine("late", 3))
    assert not site.answers(address(3), 50000)
    assert site.on_loop(site.nodes.agent_addresses, vm.vmid) is None
    site.fault("heal", "late")
    assert site.answers(address(3), 50000)
    nic = vm.nics[0]
    assert site.on_loop(site.nodes.agent_addresses, 3) == {nic.mac: [nic.cloud_init_address]}


@pytest.mark.parametrize(("name", "target"), [("no-such-fault", "cp-1"), ("no-ntp", "")])
def test_a_bad_fault_is_refused(site, name, target):
    with pytest.raises(ValueError, match=name):
        site.fault(name, target)
