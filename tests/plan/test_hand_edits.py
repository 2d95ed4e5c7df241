"""A VM is compared with what Proxmox has, and what we advise leads to a settled cluster."""

from dataclasses import replace

import pytest

from cluster.components.dynamic.disks import DisksProvider
from cluster.plan.changes import changes
from cluster.plan.pending import staged_for
from tests.components.recording import declare
from tests.hardware import running_as_planned
from tests.support import GONE, empty_site, host, node_of, said, with_guest, with_site

WORKER = "workers/general/nodes/worker-1"
DEVICES = {
    "pci": ["gpu"],
    "rng": True,
    "memory_floor": "16GiB",
    "cpu_units": 50,
    "start_order": 2,
    "data_disks": {"media": {"size": "100GiB", "storage": "local-lvm"}},
}
BOOT, MEDIA = "vm-111-disk-1,size={}G".format, "vm-111-disk-2,serial=media,size={}G".format


@pytest.fixture
def built(project):
    site = empty_site(pve1=replace(host(), pci_devices={"gpu": 1}))
    project.edit({f"{WORKER}/{key}": value for key, value in DEVICES.items()})
    return with_site(running_as_planned(project.plan(site)), hosts=site.site.hosts)


def by_hand(observed, **options):
    """The VM of worker-1 runs with these options. None unsets one."""
    now = observed.site.guests[111].options | options
    return with_guest(observed, 111, options={k: v for k, v in now.items() if v is not None})


def pending(observed, options):
    values = {key: value for key, value in options.items() if value is not None}
    return with_guest(observed, 111, pending=tuple(options), pending_values=values)


def written(plan):
    return node_of(plan, "worker-1").vm_options


@pytest.mark.parametrize(
    ("option", "value", "mended", "restarts"),
    [
        ("cores", "1", "4", True),
        ("cores", None, "4", True),
        ("sockets", "2", "1", True),
        ("vcpus", "2", None, True),
        ("cpu", "x86-64-v2,flags=+aes", "cputype=host,flags=+aes", True),
        ("memory", "current=2048", "16384", True),
        ("balloon", "0", "16384", True),
        ("balloon", "4096", "16384", False),
        ("cpuunits", None, "50", False),
        ("startup", "order=9,up=30", "order=2,up=30", False),
        ("onboot", None, "1", False),
        ("scsihw", None, "virtio-scsi-single", True),
        ("machine", None, "q35", True),
        ("bios", None, "ovmf", True),
        ("ostype", "other", "l26", True),
        ("agent", "0,fstrim_cloned_disks=1", "enabled=1,fstrim_cloned_disks=1", True),
        ("serial0", None, "socket", True),
        ("rng0", None, "source=/dev/urandom", True),
        ("hostpci0", None, "mapping=gpu,pcie=1,rombar=1", True),
        ("hostpci0", "mapping=gpu,mdev=x,x-vga=1", "mapping=gpu,x-vga=1,pcie=1,rombar=1", True),
        ("boot", "order=net0;scsi0", "order=scsi0;net0", True),
        ("hotplug", "network,usb", "disk,network,usb", False),
        ("ipconfig0", "gw=10.0.0.1,ip=10.0.0.99/24", "gw=10.0.0.1,ip=10.0.0.21/24", False),
    ],
)
def test_a_hand_edit_is_named_and_written_back(project, built, option, value, mended, restarts):
    edited = by_hand(built, **{option: value})
    plan = project.plan(edited)
    assert written(plan) == {option: mended}
    assert "worker-1: its VM was changed in Proxmox" in said(plan.warnings)
    assert ("just restart" in said(plan.warnings)) == restarts
    if restarts:
        waiting = pending(edited, written(plan))
        assert written(project.plan(waiting)) is None
        assert staged_for(changes(project.spec(), waiting), "worker-1") == [option]
    assert changes(project.spec(), by_hand(edited, **written(plan))) == []


@pytest.mark.parametrize(
    "options",
    [
        {"machine": "pc-q35-9.0,viommu=intel"},
        {"cpu": "cputype=host,flags=+aes"},
        {"agent": "1"},
        {"hostpci1": "mapping=nic"},
        {"hostpci0": "0000:01:00.0"},
        {"serial0": "/dev/ttyS0"},
        {"boot": "order=scsi0;net0"},
        {"virtio5": "tank:vm-111-disk-9,serial=mine,size=1G"},
    ],
)
def test_what_the_config_does_not_speak_of_is_kept(project, built, options):
    assert changes(project.spec(), by_hand(built, **options)) == []


def test_raw_arguments_are_what_is_wanted(project):
    raw = {"cpu": {"type": "x86-64-v3", "sockets": 2}, "on_boot": False, "machine": None}
    built = running_as_planned(project.edit({f"{WORKER}/vm": raw}).plan(empty_site()))
    built = by_hand(built, cpu="x86-64-v3", sockets="2", onboot="0", machine=None)
    assert changes(project.spec(), built) == []


def test_a_pending_hand_edit_is_taken_back_without_a_restart(project, built):
    waiting = pending(built, {"cores": "1"})
    plan = project.plan(waiting)
    assert (written(plan), "restart" in said(plan.warnings)) == ({"cores": "4"}, False)
    assert staged_for(changes(project.spec(), waiting), "worker-1") == []


def test_an_edit_of_the_config_is_left_to_the_provider(project, built):
    plan = project.edit({f"{WORKER}/cores": 6, f"{WORKER}/pci": GONE}).plan(built)
    assert written(plan) is None
    assert [each.message for each in plan.warnings] == ["pending until it restarts: cores, pci."]


def test_a_floor_is_not_written_back_above_the_memory(project, built):
    project.edit({f"{WORKER}/memory": "32GiB"})
    plan = project.plan(by_hand(built, memory="2048", balloon="1024"))
    assert written(plan) == {"memory": "32768", "balloon": "16384"}


def test_the_config_may_follow_a_hand_edit(project, built):
    plan = project.edit({f"{WORKER}/cores": 1}).plan(by_hand(built, cores="1"))
    assert (written(plan), plan.warnings) == (None, ())


def test_nothing_is_written_to_a_vm_of_another_name(project, built):
    assert "may be someone else's" in project.problem(by_hand(built, cores="1", name="x")).message


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"scsi0": f"local-lvm:{BOOT(50)}"}, "grows `disk` to 100GiB"),
        ({"virtio0": f"local-lvm:{MEDIA(50)}"}, "grows `data_disks.media.size` to 100GiB"),
        ({"virtio0": None}, "makes `data_disks.media` anew, empty"),
    ],
)
def test_a_disk_that_has_less_than_the_state_says_is_seen_to(project, built, options, words):
    def differs(plan):
        inputs = declare(plan)["worker-1-disks"].inputs
        return DisksProvider().diff("", DisksProvider().outputs(inputs), inputs).changes

    plan = project.plan(by_hand(built, **options))
    assert words in said(plan.warnings)
    assert (differs(plan), differs(project.plan(built))) == (True, False)


def test_a_disk_that_was_grown_by_hand_blocks_nothing(project, built):
    grown = by_hand(built, scsi0=f"local-lvm:{BOOT(200)}")
    for size in ("100GiB", "150GiB"):
        assert "Set it to 200GiB" in said(
            project.edit({f"{WORKER}/disk": size}).plan(grown).warnings
        )
    assert "Give it 200GiB" in project.edit({f"{WORKER}/disk": "90GiB"}).problem(grown).remedy
    assert project.edit({f"{WORKER}/disk": "200GiB"}).plan(grown).warnings == ()


def test_a_size_that_only_the_state_has_is_no_bar(project, built):
    project.edit({f"{WORKER}/disk": "50GiB", f"{WORKER}/data_disks": GONE})
    plan = project.plan(by_hand(built, scsi0=f"local-lvm:{BOOT(50)}", virtio0=None))
    assert (plan.warnings, node_of(plan, "worker-1").record.data_disks) == ((), None)


def test_no_empty_disk_hides_one_that_was_detached(project, built):
    detached = by_hand(built, virtio0=None, unused0="local-lvm:vm-111-disk-2")
    assert "with `serial=media`" in project.problem(detached).remedy
    plan = project.plan(by_hand(detached, virtio3=f"local-lvm:{MEDIA(100)}", unused0=None))
    assert node_of(plan, "worker-1").record.data_disks["media"].slot == "virtio3"


def test_a_new_disk_passes_over_a_slot_that_was_filled_by_hand(project, built):
    project.edit({f"{WORKER}/data_disks/more": {"size": "1GiB"}})
    plan = project.plan(by_hand(built, virtio1="local-lvm:vm-111-disk-9,size=1G"))
    assert node_of(plan, "worker-1").record.data_disks["more"].slot == "virtio2"


def test_disks_that_were_moved_stay_and_the_config_may_follow(project, built):
    moved = by_hand(built, scsi0=f"tank:{BOOT(100)}", virtio0=f"tank:{MEDIA(100)}")
    assert node_of(project.plan(moved), "worker-1").record == built.stack.nodes["worker-1"].record
    project.edit({f"{WORKER}/storage": "tank", f"{WORKER}/data_disks/media/storage": "tank"})
    record = node_of(project.plan(moved), "worker-1").record
    assert (record.storage, record.data_disks["media"].storage) == ("tank", "tank")
    assert changes(project.spec(), moved) == []
