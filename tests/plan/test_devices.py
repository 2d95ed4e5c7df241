from dataclasses import replace

import pytest

from cluster.plan.images import Schematic
from cluster.plan.observed import Storage
from cluster.plan.software import wanted_installer
from cluster.preflight import boot_media
from cluster.sandbox.factory import id_of
from tests.hardware import running_as_planned
from tests.support import (
    COUNTED,
    after_building,
    empty_site,
    host,
    node_of,
    said,
    with_live,
)

WORKER = "workers/general/nodes/worker-1"
DISKS = f"{WORKER}/data_disks"


def with_gpus(count):
    return replace(host(), pci_devices={"gpu": count})


@pytest.fixture
def with_data(project):
    project.edit({DISKS: {"media": {"size": "100GiB"}}})
    return after_building(project.plan(empty_site()))


def test_a_mapping_must_have_enough_devices_on_the_nodes_host(project):
    project.edit({f"{WORKER}/pci": ["gpu"], "controlplane/nodes/cp-1/pci": ["gpu"]})
    assert "pve1, the host of cp-1, has no PCI mapping `gpu`" in said(
        project.problems(empty_site(pve2=with_gpus(2)))
    )
    assert (
        "has 1 on pve1, for cp-1, worker-1"
        in project.problem(empty_site(pve1=with_gpus(1))).message
    )
    assert project.plan(empty_site(pve1=with_gpus(2))).warnings == ()


def test_spread_takes_a_node_to_its_device(project):
    plan = (
        project.edit(COUNTED)
        .edit({"workers/batch/pci": ["gpu"]})
        .plan(empty_site(pve2=with_gpus(1)))
    )
    assert node_of(plan, "prod-batch-01").host == "pve2"


@pytest.mark.parametrize(
    ("changes", "pending"),
    [
        ({"pci": ["gpu"]}, "pci"),
        ({"rng": True}, "rng0"),
        ({"memory_floor": "8GiB"}, "balloon"),
        ({"scsi_controller": "virtio-scsi-pci"}, "scsihw"),
    ],
)
def test_a_new_device_is_pending(project, changes, pending):
    built = running_as_planned(project.plan(empty_site()))
    built.site.hosts["pve1"] = with_gpus(1)
    project.edit({f"{WORKER}/{key}": value for key, value in changes.items()})
    warnings = project.plan(built).warnings
    assert f"worker-1: pending until it restarts: {pending}." in said(warnings)


def test_a_data_disk_keeps_its_slot_when_another_comes_before_it(project, with_data):
    plan = project.edit({f"{DISKS}/archive": {"size": "1GiB"}}).plan(with_data)
    disks = node_of(plan, "worker-1").record.data_disks
    assert {name: disk.slot for name, disk in disks.items()} == {
        "archive": "virtio1",
        "media": "virtio0",
    }


@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({DISKS: {}}, "`media` of worker-1 cannot be removed"),
        ({f"{DISKS}/media/size": "50GiB"}, "shrink from 100GiB to 50GiB"),
        ({f"{DISKS}/media/storage": "tank"}, "move from local-lvm to tank"),
        ({f"{DISKS}/more": {"size": "1GiB", "storage": "tank"}}, "no active storage `tank`"),
        ({f"{WORKER}/encryption": "node-id"}, "from none to node-id"),
        ({"talos/platform": "metal"}, "from nocloud to metal"),
        ({"talos/secure_boot": True}, "from false to true"),
        ({"network/dhcp": True}, "from false to true"),
        ({"network/ipv6": {"cidr": "fd00:10::/64"}}, "from none to fd00:10::/64"),
        ({"proxmox/network/storage": {"bridge": "b", "cidr": "10.9.0.0/24"}}, "from none to b"),
        ({"network/mtu": 9000}, "`vmbr0` on pve1 carries 1500"),
    ],
)
def test_refused_on_a_built_cluster(project, with_data, changes, expected):
    assert expected in said(project.edit(changes).problems(with_data))


def test_an_upgrade_keeps_the_platform_and_signing_that_a_node_was_built_with(project):
    record = project.plan().nodes[0].record
    spec = project.edit({"talos/secure_boot": True, "talos/factory": "https://f.lan"}).spec()
    assert wanted_installer(spec, spec.members[0], record).startswith("f.lan/nocloud-installer/")


def test_a_node_that_lost_secure_boot_is_named(project, built):
    warnings = project.plan(with_live(built, "cp-2", secure_boot=False)).warnings
    assert "cp-2: runs without SecureBoot" in said(warnings)


def test_kernel_arguments_are_hashed_as_the_factory_does():
    arguments = ["console=ttyS0,115200", "-selinux", "a=b:c#d", "quiet"]
    expected = id_of({"customization": {"extraKernelArgs": arguments}})
    assert Schematic((), tuple(arguments)).id == expected


def test_a_misspelt_iso_and_a_missing_installer_are_named(project, monkeypatch):
    monkeypatch.setattr(
        boot_media, "is_missing", lambda reference, _: reference == "r.lan/instaler:v1.13.9"
    )
    project.edit({"talos/boot": "iso"})
    project.pin(
        {"images/base/file": "local:iso/talos.iso", "images/base/installer": "r.lan/instaler"}
    )
    local = host(local=Storage(frozenset({"iso"}), volumes=frozenset({"local:iso/talos-1.iso"})))
    report = said(
        boot_media.check_boot_media(project.plan(empty_site(pve1=local, pve2=local, pve3=local)))
    )
    assert "Did you mean `local:iso/talos-1.iso`?" in report
    assert report.count("the registry has no r.lan/instaler:v1.13.9") == 1
