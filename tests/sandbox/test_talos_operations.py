"""Upgrades, etcd's repairs and recovery, through the real talosctl.

The tests share one cluster, and those that need it smaller ask for `shrunk`.
"""

import dataclasses
import hashlib
import json
import re
import subprocess
import time
from ipaddress import IPv4Interface
from types import SimpleNamespace

import pytest

from cluster.sandbox import aging
from tests.sandbox.talos_site import (
    SCHEMATIC,
    VIP,
    Configs,
    Site,
    address,
    document,
    eventually,
    installer,
    machine,
    vip_documents,
)

pytestmark = pytest.mark.sandbox

OLD, NEW = "v1.12.6", "v1.13.9"
SEEDED = json.dumps({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "seeded"}})
WIPE = ("reset", "--graceful=false", "--reboot", "--system-labels-to-wipe=EPHEMERAL")


class Lab:
    def __init__(self, site):
        self.site = site
        self.configs = Configs(site, kubernetes="1.34.1")
        self.cp1, self.cp2, self.cp3 = (self.join(f"cp-{n}", n) for n in (1, 2, 3))
        self.worker = self.join("worker", 4)

    def config(self, vm, *documents, **sections):
        if not vm.name.startswith("cp"):
            return self.configs.make("worker", *documents, **sections)
        sections["cluster__inlineManifests"] = [{"name": "seeded", "contents": SEEDED}]
        vip = vip_documents(vm.nics[0].mac.lower())
        return self.configs.make("controlplane", *vip, *documents, **sections)

    def join(self, name, number):
        vm = self.site.power_on(machine(name, number, OLD))
        self.site.apply(vm, self.config(vm), "--insecure")
        return vm

    def is_up(self, vm):
        seen = [e["event"] for e in self.site.logged(node=vm.name) if "control_plane" in e]
        return seen[-1:] == ["up"]

    def wait(self, *vms, up=True):
        eventually(lambda: all(self.is_up(vm) == up for vm in vms))

    def node(self, vm):
        return eventually(lambda: self.site.kubernetes("node", vm.name))

    def members(self, via):
        rows = self.site.talosctl(via, "etcd", "members").stdout
        return {name: id_ for id_, name in re.findall(r"([0-9a-f]{16}) +(\S+)", rows)}

    def version(self, vm):
        return self.site.logged(event="boot", node=vm.name)[-1]["version"]


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        yield site


@pytest.fixture(scope="module")
def lab(site):
    lab = Lab(site)
    site.talosctl(lab.cp1, "bootstrap")
    site.talosctl(lab.cp1, "kubeconfig", site.environment["KUBECONFIG"])
    lab.wait(lab.cp1, lab.cp2, lab.cp3, lab.worker)
    return lab


def test_upgrade_k8s_moves_static_pods_and_kubelets(site, lab):
    eventually(lambda: len(site.kubernetes("pods", "-A", "-l=tier=control-plane")["items"]) == 9)
    said = site.talosctl(lab.cp1, "upgrade-k8s", "--to=1.35.2", "--with-docs=false")
    assert "seeded" in said.stdout + said.stderr
    pods = site.kubernetes("pods", "-A", "-l=tier=control-plane")["items"]
    assert {pod["spec"]["containers"][0]["image"][-7:] for pod in pods} == {"v1.35.2"}
    assert lab.node(lab.worker)["status"]["nodeInfo"]["kubeletVersion"] == "v1.35.2"
    assert "kubelet:v1.35.2" in lab.worker.disk.machine_config


def test_a_reboot_moves_the_vip_and_brings_a_new_boot_id(site, lab):
    site.talosctl(lab.cp1, "reboot")
    boot_id = site.talosctl(lab.cp1, "read", "/proc/sys/kernel/random/boot_id").stdout
    assert lab.node(lab.cp1)["status"]["nodeInfo"]["bootID"] == boot_id.strip()
    assert [entry["node"] for entry in site.logged(event="vip")] == ["cp-1", "cp-2"]
    assert [entry["reason"] for entry in site.logged(event="down", node="cp-1")][-1] == "rebooting"


def test_an_upgrade_drains_gives_up_on_a_budget_and_uncordons(site, lab):
    for name in ("free", "held"):
        site.run("kubectl", "create", "deployment", name, "--image=example.test/app")
    site.run("kubectl", "create", "pdb", "held", "--selector=app=held", "--min-available=1")
    site.run("kubectl", "wait", "--for=condition=Available", "deployment", "--all")
    try:
        site.talosctl(lab.worker, "upgrade", "--image", installer(NEW), via=lab.cp2)
        (left,) = site.logged(event="drain-gave-up")[0]["pods"]
        assert left.startswith("default/held-")
        assert site.logged(event="upgrade")[0]["schematic"] == SCHEMATIC
        assert NEW in site.talosctl(lab.worker, "version").stdout
        assert eventually(lambda: not lab.node(lab.worker)["spec"].get("unschedulable"))
    finally:
        site.run("kubectl", "delete", "deployment,pdb", "--all")


def test_a_bad_upgrade_rolls_back_and_talosctl_does_not_notice(site, lab):
    site.run("kubectl", "cordon", "cp-3")
    with site.faulty("bad-upgrade", "cp-3"):
        site.talosctl(lab.cp3, "upgrade", "--image", installer(NEW))
    assert (lab.version(lab.cp3), site.logged(event="rollback")[0]["failed"]) == (OLD, NEW)
    assert lab.node(lab.cp3)["spec"]["unschedulable"]


def test_the_installer_must_exist_and_be_near_enough(site, lab):
    for image in (installer(NEW).replace("ce4c", "0000"), "ghcr.io/siderolabs/installer:v1.14.0"):
        assert "not found" in site.refusal(lab.cp3, "upgrade", "--wait=false", "--image", image)
    said = site.refusal(lab.cp3, "upgrade", "--image", installer("v1.15.0"))
    assert "host version 1.12.6 is too old to upgrade to Talos 1.15.0" in said
    lab.wait(lab.cp3)
    assert lab.version(lab.cp3) == OLD


def test_a_sick_member_blocks_upgrades_and_a_healthy_ones_leaving(site, lab):
    with site.faulty("etcd-down", "cp-3"):
        upgrade = ("upgrade", "--wait=false", "--image", installer(NEW))
        assert "all members must be healthy" in site.refusal(lab.cp1, *upgrade)
        assert "unhealthy cluster" in site.refusal(lab.cp1, "etcd", "leave")
        unmet = site.resource(lab.cp3, "machinestatus")["status"]["unmetConditions"]
        assert {"name": "services", "reason": "etcd not running"} in unmet


def test_live_patches_can_break_a_node(site, lab):
    flag = {"extraArgs": {"network-plugin": "cni"}}
    try:
        site.apply(lab.worker, lab.config(lab.worker, machine__kubelet=flag))
        assert "going to restart forever" in site.talosctl(lab.worker, "service", "kubelet").stdout
        site.apply(lab.cp3, lab.config(lab.cp3, cluster__apiServer__extraArgs={"no-such": "x"}))
        eventually(lambda: "unknown flag: --no-such" in site.talosctl(lab.cp3, "dmesg").stdout)
        assert not site.answers(address(3), 6443)
        assert not lab.is_up(lab.cp3)
        pod = ("pod", "-n", "kube-system", "kube-apiserver-cp-3")
        assert eventually(lambda: "CrashLoopBackOff" in str(site.kubernetes(*pod)))
    finally:
        for vm in (lab.worker, lab.cp3):
            site.apply(vm, lab.config(vm))
    lab.wait(lab.worker, lab.cp3)


def test_a_node_can_flap_and_hang(site, lab):
    with site.faulty("flap", "worker"):
        lab.wait(lab.worker, up=False)
        lab.wait(lab.worker)
    site.fault("hang", "worker")
    try:
        with pytest.raises(subprocess.TimeoutExpired):
            site.talosctl(lab.worker, "version", timeout=1)
        assert not site.on_loop(site.nodes.obeys_shutdown, lab.worker.vmid)
    finally:
        site.power_on(lab.worker)
    lab.wait(lab.worker)


def test_a_restarted_kubelet_registers_again(site, lab):
    site.run("kubectl", "delete", "node", "worker")
    lab.wait(lab.worker, up=False)
    site.talosctl(lab.worker, "service", "kubelet", "restart")
    lab.wait(lab.worker)


def test_a_second_address_family_and_a_static_pod_reach_kubernetes(site, lab):
    link = document("LinkConfig", name="eth0", addresses=[{"address": "2001:db8::4/64"}])
    both = {"validSubnets": ["192.0.2.0/24", "2001:db8::/64"]}
    spec = {"hostNetwork": True, "containers": [{"name": "mark", "image": "example.test/mark"}]}
    pod = {"metadata": {"name": "mark", "namespace": "kube-system"}, "spec": spec}
    config = lab.config(lab.worker, link, machine__kubelet__nodeIP=both, machine__pods=[pod])
    site.apply(lab.worker, config)
    assert eventually(lambda: "2001:db8::4" in str(lab.node(lab.worker)["status"]["addresses"]))
    mirror = ("pod", "-n", "kube-system", "mark-worker")
    assert eventually(lambda: "Running" in str(site.kubernetes(*mirror)))
    site.apply(lab.worker, lab.config(lab.worker))
    assert eventually(lambda: site.kubernetes(*mirror) is None)


def test_a_staged_address_takes_etcd_along_at_the_next_boot(site, lab):
    moved = IPv4Interface(f"{address(33)}/24")
    link = document("LinkConfig", name="net0", addresses=[{"address": str(moved)}])
    site.apply(lab.cp3, lab.config(lab.cp3, link), "--mode=staged")
    assert not site.answers(address(33), 50000)
    site.power_off(lab.cp3)
    nic = dataclasses.replace(lab.cp3.nics[0], cloud_init_address=moved)
    lab.cp3 = site.power_on(dataclasses.replace(lab.cp3, vmid=33, nics=(nic,)))
    lab.wait(lab.cp3)
    assert f"https://{address(33)}:2380" in site.talosctl(lab.cp1, "etcd", "members").stdout


def test_a_dead_member_blocks_a_newcomer_until_it_is_removed(site, lab):
    site.power_off(lab.cp3)
    newcomer = lab.join("cp-5", 5)
    assert "unhealthy cluster" in site.logged(event="etcd-join-refused")[0]["reason"]
    site.talosctl(lab.cp1, "etcd", "remove-member", lab.members(lab.cp1)["cp-3"])
    assert set(lab.members(newcomer)) == {"cp-1", "cp-2", "cp-5"}
    site.power_on(lab.cp3)
    assert "going to restart forever" in site.talosctl(lab.cp3, "service", "etcd").stdout
    site.power_off(lab.cp3)

    stale = lab.members(lab.cp1)["cp-5"]
    lab.cp3 = lab.join("cp-5", 5)
    assert lab.members(lab.cp1)["cp-5"] != stale
    lab.wait(lab.cp3)


@pytest.fixture(scope="module")
def shrunk(site, lab):
    """cp-2 gave up the lead, and the third control plane was reset."""
    site.talosctl(lab.cp2, "etcd", "forfeit-leadership")
    leader = site.logged(event="leader")[-1]["node"]
    since = time.time()
    site.talosctl(lab.cp3, "reset")
    site.after(since, event="halt", node=lab.cp3.name)
    return SimpleNamespace(leader=leader)


def test_a_graceful_reset_leaves_etcd_and_wipes_talos_itself(site, lab, shrunk):
    assert shrunk.leader != "cp-2"
    assert (lab.cp3.disk.image, set(lab.members(lab.cp1))) == (None, {"cp-1", "cp-2"})
    upgrade = ("upgrade", "--wait=false", "--image", installer(NEW))
    assert "member count(2) is insufficient" in site.refusal(lab.cp1, *upgrade)


def test_only_a_sound_snapshot_brings_the_data_back(site, lab, shrunk):
    site.run("kubectl", "create", "configmap", "before")
    site.talosctl(lab.cp1, "etcd", "snapshot", "sound.db")
    site.run("kubectl", "create", "configmap", "after")
    sound = (site.folder / "sound.db").read_bytes()
    assert hashlib.sha256(sound[:-32]).digest() == sound[-32:]
    (site.folder / "damaged.db").write_bytes(sound[:-32] + bytes(32))
    for vm in (lab.cp1, lab.cp2):
        site.talosctl(vm, *WIPE)
    assert not site.answers(VIP, 6443)
    assert "STATE    Preparing" in site.talosctl(lab.cp2, "service", "etcd").stdout

    site.talosctl(lab.cp2, "bootstrap", "--recover-from=damaged.db")
    assert "STATE    Failed" in site.talosctl(lab.cp2, "service", "etcd").stdout
    site.talosctl(lab.cp2, "bootstrap", "--recover-from=sound.db")
    lab.wait(lab.cp1, lab.cp2, lab.worker)
    names = {each["metadata"]["name"] for each in site.kubernetes("configmaps")["items"]}
    assert names & {"before", "after"} == {"before"}


def test_without_discovery_a_worker_needs_its_endpoint(site, lab, shrunk):
    alone = {"cluster__discovery": {"enabled": False}}
    site.apply(lab.worker, lab.config(lab.worker, **alone))
    endpoint = {"cluster__controlPlane": {"endpoint": f"https://{address(11)}:6443"}}
    pinned = dict.fromkeys(("service-account-issuer", "api-audiences"), f"https://{VIP}:6443")
    for vm in (lab.cp1, lab.cp2):
        moved = lab.config(vm, cluster__apiServer__extraArgs=pinned, **endpoint)
        site.apply(vm, moved.replace(f"name: {VIP}", f"name: {address(11)}"))
    assert not site.answers(VIP, 6443)
    assert not lab.is_up(lab.worker)
    site.talosctl(lab.cp1, "kubeconfig", "--merge=false", "--force", site.environment["KUBECONFIG"])
    site.apply(lab.worker, lab.config(lab.worker, **alone | endpoint))
    lab.wait(lab.worker)
    assert lab.node(lab.worker)


def test_aged_client_certificates_are_refused(site, lab):
    authorities = list(aging.authorities_in(lab.cp1.disk.machine_config))
    files = [site.folder / name for name in ("talosconfig", "kubeconfig")]
    for days, works in ((300, True), (100, False)):
        for file in files:
            file.write_text(aging.aged(file.read_text(), authorities, days))
        assert bool(site.kubernetes("nodes")) is works
        assert ("expired" in site.talosctl(lab.cp1, "version", check=False).stderr) is not works
