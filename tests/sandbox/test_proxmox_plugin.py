"""What the Proxmox plugin does: the stand-in, or with SANDBOX_PLUGINS=real the real one.

A Pulumi run takes seconds, so one stack with a VM for each fact goes through a fixed history, and
the tests look at what was recorded along the way.
"""

from types import SimpleNamespace

import pytest

from tests.sandbox.proxmox_site import OTHER_ENDPOINT, running_site
from tests.sandbox.proxmox_stack import SAFE_OPTIONS, Stack, image, vm

pytestmark = pytest.mark.sandbox

P1, P2, P3, P3_GROWN, P4, P6, P7, P8, P10, P11, P14 = range(101, 112)
P5_UNSET, P5_MIGRATE, P5_IGNORED, P5_STALE, STOPPED, EQUIPPED = range(121, 127)
DISKS_IGNORED = {"delete_before_replace": True, "ignore_changes": ["disks"]}
PATHS_IGNORED = {"ignore_changes": ["disks[0].speed", "disks[0].importFrom"]}
VM_PRIVILEGES = (
    "VM.Allocate VM.Audit VM.PowerMgmt VM.Config.CPU VM.Config.Cloudinit VM.Config.Disk "
    "VM.Config.HWType VM.Config.Memory VM.Config.Network VM.Config.Options"
)
LEAST_PRIVILEGES = {
    "/vms": VM_PRIVILEGES,
    "/storage/local-lvm": "Datastore.AllocateSpace Datastore.Audit",
    "/storage/nas": "Datastore.Allocate Datastore.AllocateTemplate Datastore.Audit",
    "/nodes": "Sys.AccessNetwork",
    "/sdn/zones/localnetwork/vmbr0": "SDN.Use",
}


def path(vmid, host="pve1"):
    return f"/nodes/{host}/qemu/{vmid}"


def configs(site):
    listed = site.get("/cluster/resources", type="vm")
    return {
        entry["vmid"]: site.get(f"{path(entry['vmid'], entry['node'])}/config") | entry
        for entry in listed
    }


def deleted_options(run, vmid):
    puts = [params for call, params in run.writes(vmid) if call == "PUT config"]
    return {option for params in puts for option in params.get("delete", "").split(",")}


def one_vm_per_fact():
    lower_case_nic = {"bridge": "vmbr0", "mac_address": "02:aa:bb:cc:dd:ee"}
    return {
        "image": image(),
        "p1": vm(P1, {}),
        "p2": vm(P2, {"ignore_changes": ["disks[*].speed"]}),
        "p3": vm(P3, PATHS_IGNORED),
        "p3-grown": vm(P3_GROWN, PATHS_IGNORED),
        "p4": vm(P4),
        "p5-unset": vm(P5_UNSET, DISKS_IGNORED),
        "p5-migrate": vm(P5_MIGRATE, DISKS_IGNORED, migrate=True),
        "p5-ignored": vm(P5_IGNORED),
        "p5-stale": vm(P5_STALE),
        "p6": vm(P6, {"ignore_changes": ["disks"]}),
        "p7": vm(P7),
        "p8": vm(P8),
        "p10": vm(P10, network_devices=[lower_case_nic]),
        "p11": vm(P11, cdrom=None),
        "p14": vm(P14),
        "stopped": vm(STOPPED),
        "equipped": vm(
            EQUIPPED,
            hostpcis=[{"device": "hostpci0", "mapping": "gpu", "pcie": True}],
            rngs=[{"source": "/dev/urandom"}],
            startup={"order": 2, "up_delay": 30},
            tpm_state={"datastore_id": "local-lvm"},
            vga={"type": "serial0"},
            cpu={"type": "host", "cores": 2, "units": 200},
            smbios={"serial": "rack 1"},
            usbs=[{"host": "spice", "usb3": True}],
            watchdog={"enabled": True, "action": "reset"},
            network_devices=[{"bridge": "vmbr0"}, {"bridge": "vnet1", "mtu": 1400}],
        ),
    }


def edit(stack):
    stack.provider["endpoint"] = OTHER_ENDPOINT
    stack.resources = {"newer": image(version="v1.13.10"), **stack.resources}
    del stack.resources["p8"]
    args = {name: resource["args"] for name, resource in stack.resources.items()}
    args["p3"]["memory"]["dedicated"] = 4096
    args["p3"]["disks"][0]["import_from"] = "newer"
    args["p3-grown"]["disks"][0]["size"] = 30
    args["p4"] |= {"memory": {"dedicated": 4096}, "cpu": {"type": "host", "cores": 4}}
    for name in ("p4", "p7"):
        args[name]["disks"][0] |= {"import_from": "newer", "size": 30}
    args["p14"]["initialization"]["ip_configs"][0]["ipv4"]["address"] = "192.0.2.214/24"
    args["stopped"]["description"] = "Edited."
    args["equipped"] |= {"hostpcis": None, "rngs": None, "startup": None, "vga": None}
    args["equipped"]["cpu"] = {"type": "host", "cores": 4}
    args["equipped"]["network_devices"][1]["mtu"] = 1300


@pytest.fixture(scope="module")
def history(tmp_path_factory):
    seen = SimpleNamespace()
    mappings = {"gpu": {"pve1": ("0000:01:00.0",)}}
    with running_site(tmp_path_factory.mktemp("site"), pci_mappings=mappings) as site:
        stack = Stack(site, tmp_path_factory.mktemp("stack"))
        site.create_vm(P8, name="theirs", scsi0="local-lvm:8")
        stack.resources = one_vm_per_fact()
        seen.create = stack.run("up")
        seen.created = configs(site)
        urns = {name: resource["urn"] for name, resource in stack.state().items()}

        seen.claims = {n: site.attach_claim(path(n), n) for n in (P1, P3, P3_GROWN, P4)}
        seen.unchanged = stack.run("preview")

        site.run("POST", f"{path(STOPPED)}/status/stop")
        edit(stack)
        boots_before = len(site.guests.boots)
        seen.edit = stack.run("up", "--replace", urns["p6"], "--replace", urns["p7"])
        seen.edited, seen.edited_state = configs(site), stack.state()
        seen.edit_boots = site.guests.boots[boots_before:]
        seen.guests = dict(site.guests.running)
        seen.pending = site.get(f"{path(P4)}/pending")
        seen.unplugged = site.events("nic-unplugged")

        site.run("PUT", f"{path(P4)}/resize", {"disk": "scsi0", "size": "40G"})
        for vmid in (P5_UNSET, P5_MIGRATE, P5_IGNORED, P5_STALE):
            move = {"target": "pve2", "online": 1, "with-local-disks": 1}
            site.run("POST", f"{path(vmid)}/migrate", move)
        stack.resources["p5-stale"]["args"]["description"] = "Edited."
        seen.stale_edit = stack.attempt("up", "--target", urns["p5-stale"])

        stack.resources["p5-ignored"]["args"]["description"] = "Edited."
        seen.refresh = stack.run("up", "--refresh")
        seen.refreshed = configs(site)

        stack.run("destroy")
        seen.destroyed = configs(site)
        seen.volumes_left = site.volumes() | site.volumes("pve2") | site.volumes(storage="nas")
    return seen


@pytest.fixture(scope="module")
def outage(tmp_path_factory):
    seen = SimpleNamespace()
    with running_site(tmp_path_factory.mktemp("site")) as site:
        stack = Stack(site, tmp_path_factory.mktemp("stack"))
        stack.resources = {"image": image("pve3", "local"), "node": vm(101, node_name="pve3")}
        stack.run("up")

        site.do("host_off", "pve3")
        seen.preview = stack.run("preview")
        stack.resources["node"]["args"]["memory"]["dedicated"] = 4096
        seen.edit = stack.attempt("up")
        seen.refresh = stack.attempt("refresh")
        seen.state = stack.state()

        site.do("host_on", "pve3")
        seen.retry = stack.run("up")
        seen.config = configs(site)[101]
    return seen


@pytest.fixture
def stack(tmp_path_factory):
    with running_site(tmp_path_factory.mktemp("site")) as site:
        yield Stack(site, tmp_path_factory.mktemp("stack"))


def test_p1_an_unchanged_up_detaches_live_volumes(history):
    assert history.unchanged.diffs["p1"] == {"disks[0].speed"}
    assert "scsi1" in deleted_options(history.edit, P1)
    assert "scsi1" not in history.edited[P1]


def test_p2_a_wildcard_in_ignore_changes_has_no_effect(history):
    assert history.unchanged.diffs["p2"] == {"disks[0].speed"}


def test_p3_ignoring_single_paths_is_safe_until_the_boot_disk_grows(history):
    assert not {"p3", "p3-grown"} & history.unchanged.changed
    assert history.edited[P3]["memory"] == "4096"
    assert history.claims[P3] in history.edited[P3]["scsi1"]
    assert "size=30G" in history.edited[P3_GROWN]["scsi0"]
    assert "scsi1" in deleted_options(history.edit, P3_GROWN)


def test_p4_ignoring_disks_leaves_every_disk_alone(history):
    edited = history.edited[P4]
    assert (edited["memory"], edited["cores"]) == ("4096", 4)
    assert edited["scsi0"] == history.created[P4]["scsi0"]
    assert history.claims[P4] in edited["scsi1"]
    assert "size=40G" in history.refreshed[P4]["scsi0"]
    assert "p4" not in history.refresh.changed


def test_p5_a_moved_vm_is_replaced_after_a_refresh(history):
    assert "replace" in history.refresh.steps["p5-unset"]
    assert history.refreshed[P5_UNSET]["smbios1"] != history.created[P5_UNSET]["smbios1"]


def test_p5_with_migrate_a_moved_vm_is_moved_back(history):
    assert history.refreshed[P5_MIGRATE]["node"] == "pve1"
    assert history.refreshed[P5_MIGRATE]["smbios1"] == history.created[P5_MIGRATE]["smbios1"]


def test_p5_with_the_host_ignored_edits_follow_a_moved_vm(history):
    assert history.refresh.diffs["p5-ignored"] - {"nodeName"} == {"description"}
    assert history.refreshed[P5_IGNORED]["node"] == "pve2"
    assert history.refreshed[P5_IGNORED]["description"] == "Edited."


def test_p5_without_a_refresh_an_edit_of_a_moved_vm_fails(history):
    assert not history.stale_edit.succeeded
    assert "does not exist" in history.stale_edit.output
    assert history.refreshed[P5_STALE]["description"] == "Edited."


def test_p6_replacing_a_vm_with_a_fixed_id_loses_it(history):
    assert P6 not in history.edited
    assert history.edited_state["p6"]["id"] == str(P6)


def test_p7_deleting_first_rebuilds_from_the_current_image_and_size(history):
    assert history.edited[P7]["smbios1"] != history.created[P7]["smbios1"]
    assert "size=30G" in history.edited[P7]["scsi0"]
    assert history.guests[P7].disk.image.version == "v1.13.10"


def test_p8_someone_elses_vm_is_adopted_resized_started_and_deleted(history):
    theirs = history.created[P8]
    assert (theirs["name"], theirs["status"]) == ("theirs", "running")
    assert "size=20G" in theirs["scsi0"]
    assert P8 not in history.edited


def test_p9_with_a_host_down_preview_passes_and_refresh_drops_the_image(outage):
    assert not outage.preview.changed
    assert not outage.refresh.succeeded
    assert "595" in outage.refresh.output
    assert outage.state.keys() & {"image", "node"} == {"node"}


def test_p10_a_lower_case_mac_differs_on_the_next_run(history):
    unknown_again = {"ipv4Addresses", "ipv6Addresses", "networkInterfaceNames"}
    assert history.unchanged.diffs["p10"] == {"networkDevices[0].macAddress", *unknown_again}


def test_p11_without_a_cdrom_the_hosts_drive_is_attached(history):
    assert history.created[P11]["ide3"] == "cdrom,media=cdrom"
    assert "ide3" not in history.created[P4]


def test_p12_the_plugin_panics_after_it_made_an_evpn_zone(stack):
    controller = {"controller": "evpn1", "type": "evpn", "asn": 65000, "peers": "192.0.2.1"}
    stack.site.call("POST", "/cluster/sdn/controllers", controller)
    zone = {"resource_id": "talos", "controller": "evpn1", "vrf_vxlan": 4000}
    stack.resources = {"zone": {"class": "sdn.zone.Evpn", "args": zone}}

    run = stack.attempt("up")

    assert not run.succeeded
    assert "panic:" in run.output
    assert stack.site.get("/cluster/sdn/zones/talos")["vrf-vxlan"] == 4000
    assert "zone" not in stack.state()


def test_p13_a_new_endpoint_updates_only_the_provider(history):
    assert history.edit.steps["proxmox"] == ["update"]
    assert not {"image", "p5-ignored", "p11"} & history.edit.changed


def test_p14_a_new_address_rewrites_cloud_init_without_a_restart(history):
    assert [call for call, _ in history.edit.writes(P14)] == ["PUT config", "PUT cloudinit"]
    assert "ip=192.0.2.214/24" in history.edited[P14]["ipconfig0"]
    assert str(history.guests[P14].nics[0].cloud_init_address) == f"192.0.2.{P14}/24"


def test_p15_a_private_ca_is_trusted_through_ssl_cert_file_alone(history, stack):
    assert history.create.succeeded
    del stack.env["SSL_CERT_FILE"]
    stack.resources = {"image": image()}

    untrusting = stack.attempt("up")
    stack.provider["insecure"] = True
    stack.run("up")

    assert not untrusting.succeeded
    assert "x509: certificate signed by unknown authority" in untrusting.output
    assert stack.site.volumes(storage="nas") == {"nas:import/talos-v1.13.9.qcow2"}


def test_hardware_edits_stay_pending_and_restart_nothing(history):
    pending = {entry["key"]: entry["pending"] for entry in history.pending if "pending" in entry}
    assert pending == {"memory": "4096", "cores": 4}
    assert P4 not in history.edit_boots


def test_devices_reach_the_guest_and_read_back_unchanged(history):
    created, guest = history.created[EQUIPPED], history.guests[EQUIPPED]
    assert (guest.pci_mappings, guest.has_tpm) == (("gpu",), True)
    assert "rombar=0" in created["hostpci0"]
    assert "serial=cmFjayAx" in created["smbios1"]
    assert ("usb3=1" in created["usb0"], "action=reset" in created["watchdog"]) == (True, True)
    assert created["startup"] == "order=2,up=30"
    assert "equipped" not in history.unchanged.changed


def test_a_dropped_rng_stays_while_other_devices_go(history):
    assert history.edited[EQUIPPED].keys() & {"hostpci0", "rng0", "startup"} == {"rng0"}


def test_a_dropped_cpu_weight_and_display_stay(history):
    edited = history.edited[EQUIPPED]
    assert (edited["cpuunits"], "serial0" in edited["vga"]) == (200, True)


def test_drives_that_were_moved_by_hand_fail_every_run_unless_they_are_ignored(stack):
    site, drives = stack.site, ["efiDisk", "tpmState", "initialization.datastoreId"]
    ignoring = {"ignore_changes": [*SAFE_OPTIONS["ignore_changes"], *drives]}
    tpm = {"datastore_id": "local-lvm"}
    stack.resources = {"image": image(), "ignoring": vm(101, ignoring, tpm_state=tpm)}
    stack.resources["heeding"] = vm(102, tpm_state=tpm)
    stack.run("up")
    moved = {"efidisk0": "ceph:1,efitype=4m", "tpmstate0": "ceph:1,version=v2.0"}
    for vmid in (101, 102):
        site.run("POST", f"{path(vmid)}/status/stop")
        site.call("PUT", f"{path(vmid)}/config", {"delete": "efidisk0,tpmstate0,ide2"})
        site.call("PUT", f"{path(vmid)}/config", moved | {"ide2": "ceph:cloudinit"})
        site.run("POST", f"{path(vmid)}/status/start")
    before = configs(site)[101]
    stack.resources["ignoring"]["args"]["initialization"]["dns"]["servers"] = ["192.0.2.53"]

    run = stack.attempt("up", "--refresh")

    assert (run.succeeded, "reboot_after_update" in run.output) == (False, True)
    assert [bool(stack.state()[n].get("initErrors")) for n in ("ignoring", "heeding")] == [0, 1]
    after = configs(site)[101]
    assert {key for key in (*moved, "ide2", "nameserver") if after[key] != before[key]} == {
        "nameserver"
    }


def test_a_new_mtu_unplugs_the_live_nic(history):
    assert [(event["node"], event["nic"]) for event in history.unplugged] == [("vm126", "net1")]


def test_any_edit_starts_a_stopped_vm_although_started_is_ignored(history):
    assert STOPPED in history.edit_boots


def test_an_edit_that_failed_is_not_made_by_the_next_run(outage):
    assert not outage.edit.succeeded
    assert outage.retry.steps["node"] == ["update"]
    assert outage.config["memory"] == "2048"


def test_destroy_leaves_only_the_volumes_of_other_owners(history):
    assert history.destroyed == {}
    assert history.volumes_left == set(history.claims.values())


def test_a_node_lives_its_life_on_least_privileges_without_drift(stack):
    site = stack.site
    site.download(storage="nas", name="talos-v1.13.9.qcow2")
    token = stack.provider["api_token"] = site.token("iac", LEAST_PRIVILEGES)
    stack.resources = {"image": image(), "node": vm(101)}

    runs = [stack.run("up"), stack.run("preview", "--expect-no-changes")]
    stack.resources["node"] = vm(101, tags=["edited"], memory={"dedicated": 4096})
    stack.resources["node"]["args"]["initialization"]["dns"]["servers"] = ["192.0.2.53"]
    runs += [stack.run("up"), stack.run("preview", "--refresh", "--expect-no-changes")]
    state = stack.export()
    runs.append(stack.run("destroy"))

    assert [run.changed & {"node"} for run in runs] == [{"node"}, set(), {"node"}, set(), {"node"}]
    assert site.guests.boots == [101]
    assert not [call for call in site.calls() if "/agent" in call["path"] or call["status"] == 403]
    assert not site.volumes() | site.volumes(storage="nas")
    for text in (state, site.log.path.read_text(), *(run.output for run in runs)):
        assert token.partition("=")[2] not in text


def test_unknown_keys_are_refused_before_any_call(stack):
    stack.resources = {"node": vm(101, cpu={"type": "host", "core_count": 2})}

    run = stack.attempt("up")

    assert not run.succeeded
    assert "Invalid or unknown key" in run.output
    assert run.calls == []
