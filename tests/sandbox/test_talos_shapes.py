"""Nodes of other shapes: DHCP, an ISO, SecureBoot, data disks, encryption and the air gap."""

import dataclasses
import itertools
import time
from ipaddress import IPv4Interface

import pytest

from cluster.sandbox.hardware import BootDisk, Drive, EfiStore
from cluster.sandbox.intranet import Intranet
from cluster.sandbox.pki import KeyPair
from cluster.sandbox.talos import api_pb2 as api
from cluster.sandbox.talos.rpcs import RPCS
from cluster.sandbox.talos.rpcs.call import ADMIN, Call
from tests.sandbox.talos_site import (
    Configs,
    Site,
    address,
    document,
    eventually,
    installer,
    machine,
)

pytestmark = pytest.mark.sandbox

VERSION = "v1.13.9"
PLAIN, SIGNED = (installer(VERSION, f"metal-installer{each}") for each in ("", "-secureboot"))
BY_BUS_PATH = {"diskSelector": {"busPath": "*:0:0:0"}}
REGISTRY = "registry.example.test"
PRIVATE_CA = KeyPair.authority("site")
numbers = itertools.count(20)


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with Site(tmp_path_factory.mktemp("site")) as site:
        site.configs = Configs(site)
        yield site


def from_iso(signed=False, **hardware):
    """A VM with an empty system disk and an empty data disk, on DHCP."""
    number = next(numbers)
    vm = machine(f"vm-{number}", number, platform="metal")
    iso = dataclasses.replace(vm.disk.image, is_iso=True, secure_boot=signed)
    lease = vm.nics[0].cloud_init_address
    nic = dataclasses.replace(vm.nics[0], cloud_init_address=None, lease=lease)
    drives = tuple(Drive(f"scsi{slot}", 50, None, BootDisk()) for slot in (0, 1))
    parts = {"nics": (nic,), "disk": drives[0].contents, "drives": drives, "iso": lambda: iso}
    return dataclasses.replace(vm, **parts | hardware)


def with_secure_boot(**hardware):
    return from_iso(signed=True, efi=EfiStore(supports_secure_boot=True), **hardware)


def install(site, vm, *documents, image=PLAIN, where=BY_BUS_PATH):
    """Returns the first boot, or failure to boot, after the installer has run."""
    config = site.configs.make(
        "controlplane", *documents, machine__install={"image": image, **where}
    )
    site.apply(site.power_on(vm), config, "--insecure")

    def boots():
        return [e for e in site.logged(node=vm.name) if e.get("event", "").startswith("boot")]

    return eventually(lambda: boots()[1:])[0]


def configured(site, *documents, **sections):
    """A nocloud node that boots with its config, which saves the validation."""
    number = next(numbers)
    vm = machine(f"vm-{number}", number)
    vm.disk.machine_config = site.configs.make("controlplane", *documents, **sections)
    return site.power_on(vm)


def encrypted(volume, key):
    encryption = {"provider": "luks2", "keys": [{"slot": 0, key: {}}]}
    return document("VolumeConfig", name=volume, encryption=encryption)


def user_volume(name, match):
    provisioning = {"diskSelector": {"match": match}, "minSize": "1GiB"}
    return document("UserVolumeConfig", name=name, provisioning=provisioning)


def test_a_metal_node_gives_up_its_lease_for_a_static_address(site):
    vm, static = from_iso(), IPv4Interface(f"{address(200)}/24")
    nic = site.power_on(vm).nics[0]
    assert site.on_loop(site.nodes.agent_addresses, vm.vmid) == {nic.mac: [nic.lease]}
    link = document("LinkConfig", name="ens18", addresses=[{"address": str(static)}])
    config = site.configs.make(
        "controlplane", link, machine__install={"image": PLAIN} | BY_BUS_PATH
    )
    site.apply(vm, config, "--insecure")
    eventually(lambda: site.logged(event="boot", node=vm.name, iso=False))
    assert site.on_loop(site.nodes.agent_addresses, vm.vmid) == {nic.mac: [static]}
    assert (site.answers(address(vm.vmid), 50000), vm.disk.machine_config) == (False, config)


def test_an_install_to_dev_sda_may_take_the_data_disk_and_last_until_a_cold_boot(site):
    vm = from_iso()
    assert install(site, vm, where={"disk": "/dev/sda"})["event"] == "boot"
    assert site.logged(event="install", node=vm.name)[0]["slot"] == "scsi1"
    site.power_on(vm)
    assert "already installed" in site.logged(event="boot-failed", node=vm.name)[0]["reason"]


def test_a_failed_install_returns_to_maintenance_mode(site):
    vm = from_iso()
    assert install(site, vm, image=PLAIN.replace("ce4c", "0000"))["iso"]
    assert "not found" in site.logged(event="sequence-failed", node=vm.name)[0]["reason"]
    nowhere = {"diskSelector": {"size": ">= 1TB"}}
    config = site.configs.make("controlplane", machine__install=nowhere)
    assert "no disks matched" in site.apply(vm, config, "--insecure", check=False)


def test_secure_boot_a_tpm_and_user_volumes(site):
    vm = with_secure_boot(has_tpm=True)
    volumes = (
        encrypted("EPHEMERAL", "tpm"),
        user_volume("data", 'glob("*:0:0:1", disk.bus_path) && disk.size > 10u * GiB'),
        user_volume("crowded", "system_disk"),
    )
    assert install(site, vm, *volumes, image=SIGNED)["secure_boot"]
    assert site.resource(vm, "securitystate")["secureBoot"] is True
    assert site.resource(vm, "volumestatus", "EPHEMERAL")["encryptionProvider"] == "luks2"
    assert site.resource(vm, "systemdisk")["devPath"] == "/dev/sdb"
    assert site.logged(event="volume", volume="u-data")[0]["slot"] == "scsi1"
    assert "enough space" in site.resource(vm, "volumestatus", "u-crowded")["errorMessage"]


def test_a_waiting_volume_takes_a_hot_plugged_disk_and_no_disk_is_renamed(site):
    vm = configured(site, user_volume("late", "!system_disk"))
    drives = Drive("scsi0", 50, None, vm.disk), Drive("scsi1", 5, None, BootDisk())
    assert site.resource(vm, "volumestatus", "u-late")["phase"] == "failed"
    site.on_loop(site.nodes.change_drives, vm.vmid, drives)
    assert site.resource(vm, "volumestatus", "u-late")["parentLocation"] == "/dev/sdb"


def test_enrolled_keys_refuse_the_plain_installer(site):
    vm = with_secure_boot()
    assert install(site, vm)["event"] == "boot-failed"
    site.power_on(dataclasses.replace(vm, iso=lambda: None))
    assert "Access Denied" in site.logged(event="boot-failed", node=vm.name)[-1]["reason"]


@pytest.mark.parametrize(("keys", "event"), [(None, "boot"), ("microsoft", "boot-failed")])
def test_only_the_signed_iso_enrols_and_only_into_an_empty_store(site, keys, event):
    vm = from_iso(signed=keys is not None, efi=EfiStore(True, keys))
    site.power_on(vm)
    assert not site.logged(event=event, node=vm.name)[0].get("secure_boot")
    assert vm.efi.keys == keys


def test_a_tpm_key_needs_a_tpm(site):
    vm = configured(site, encrypted("EPHEMERAL", "tpm"))
    assert 'volume "EPHEMERAL" to be ready' in site.talosctl(vm, "service", "cri").stdout
    assert "/dev/tpm0" in site.logged(event="volume-failed", node=vm.name)[0]["reason"]


def test_encrypting_a_volume_that_has_data_breaks_the_next_boot(site):
    vm = configured(site)
    site.apply(vm, site.configs.make("controlplane", encrypted("EPHEMERAL", "nodeID")))
    assert not site.logged(event="volume-failed", node=vm.name)
    site.power_on(vm)
    assert "xfs != luks" in site.logged(event="volume-failed", node=vm.name)[0]["reason"]


def test_an_unplugged_nic_answers_nothing(site):
    vm = machine("unplugged", 2)
    site.power_on(dataclasses.replace(vm, nics=(dataclasses.replace(vm.nics[0], bridge=""),)))
    assert not site.answers(address(2), 50000)


def test_the_upgrade_of_talosctl_1_13_leaves_the_reboot_to_the_client(site):
    vm, request = configured(site), api.InstallRequest(source={"image": installer("v1.14.0")})
    rpc = next(each for each in RPCS if each.path == "/machine.LifecycleService/Upgrade")

    async def replies():
        return [each async for each in rpc.run(Call(site.nodes.running[vm.vmid], ADMIN), request)]

    assert site.wait_for(replies())[-1].progress == api.InstallResponse.Progress(exit_code=0)
    assert site.resource(vm, "version")["version"] == VERSION
    since = time.time()
    site.talosctl(vm, "reboot", "--wait=false")
    assert site.after(since, event="boot", node=vm.name)["version"] == "v1.14.0"


def test_a_shutdown_switches_the_vm_off(site):
    halted = []
    vm = site.power_on(dataclasses.replace(configured(site), halt=lambda: halted.append(True)))
    site.talosctl(vm, "shutdown", "--wait=false")
    assert eventually(lambda: halted)
    assert not site.answers(address(vm.vmid), 50000)


@pytest.fixture(scope="module")
def gap(tmp_path_factory):
    servers, logins = frozenset({REGISTRY, "ntp.example.test"}), {REGISTRY: ("talos", "secret")}
    intranet = Intranet(air_gapped=True, servers=servers, authority=PRIVATE_CA, logins=logins)
    with Site(tmp_path_factory.mktemp("gap"), intranet) as site:
        site.configs = Configs(site)
        yield site


def mirror(override_path=True):
    endpoint = {"url": f"https://{REGISTRY}/v2/cache", "overridePath": override_path}
    return document("RegistryMirrorConfig", name="*", endpoints=[endpoint])


INSIDE = {
    "dns": document("ResolverConfig", nameservers=[{"address": address(53)}]),
    "ntp": document("TimeSyncConfig", ntp={"servers": ["ntp.example.test"]}),
    "mirror": mirror(),
    "login": document("RegistryAuthConfig", name=REGISTRY, username="talos", password="secret"),
    "roots": document(
        "TrustedRootsConfig", name="site", certificates=PRIVATE_CA.certificate_pem.decode()
    ),
}


def inside(site, discovery=False, **changed):
    documents = filter(None, (INSIDE | changed).values())
    return configured(site, *documents, cluster__discovery={"enabled": discovery})


def outside_hosts(site, vm):
    return {entry["host"] for entry in site.logged(event="contact", node=vm.name, outside=True)}


def test_a_node_with_everything_inside_turns_to_nothing_outside(gap):
    vm = inside(gap)
    assert "HEALTH   OK" in gap.talosctl(vm, "service", "kubelet").stdout
    assert not outside_hosts(gap, vm)


@pytest.mark.parametrize(
    ("changed", "host"),
    [
        ({"dns": None}, "1.1.1.1"),
        ({"ntp": None}, "time.cloudflare.com"),
        ({"mirror": None}, "registry.k8s.io"),
        ({"discovery": True}, "discovery.talos.dev"),
    ],
)
def test_each_default_would_leave_the_site(gap, changed, host):
    assert host in outside_hosts(gap, inside(gap, **changed))


@pytest.mark.parametrize(
    ("changed", "failure"),
    [
        ({"roots": None}, "unknown authority"),
        ({"login": None}, "401"),
        ({"mirror": mirror(override_path=False)}, "404"),
    ],
)
def test_a_mirror_needs_its_ca_its_login_and_its_path(gap, changed, failure):
    vm = inside(gap, **changed)
    assert failure in gap.logged(event="pull-failed", node=vm.name)[0]["reason"]
    assert "ghcr.io" in outside_hosts(gap, vm)


@pytest.mark.parametrize(("late", "failure"), [("login", "401"), ("roots", "unknown authority")])
def test_pods_get_a_new_login_or_root_only_after_a_boot(gap, late, failure):
    vm = inside(gap, **{late: None})
    gap.apply(vm, gap.configs.make("controlplane", *INSIDE.values()), "--mode=no-reboot")

    def pull(image, for_pod):
        return gap.on_loop(gap.nodes.uplink.pull, gap.nodes.running[vm.vmid], image, for_pod)

    assert pull(f"{REGISTRY}/etcd:1", for_pod=False) is None
    assert failure in pull(f"{REGISTRY}/app:1", for_pod=True)
    gap.power_on(vm)
    assert pull(f"{REGISTRY}/app:1", for_pod=True) is None
