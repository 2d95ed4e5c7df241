"""The simulated Proxmox: who may do what."""

import pytest

from cluster.sandbox.proxmox import ProxmoxError
from tests.sandbox.proxmox_site import image_url, running_site

pytestmark = pytest.mark.sandbox

CREATOR = {"/vms": "VM.Allocate VM.Audit VM.Config.Network VM.Config.HWType"}


@pytest.fixture
def site(tmp_path):
    with running_site(tmp_path) as site:
        yield site


def held(site, token, path):
    return site.get("/access/permissions", token, path=path)[path]


def test_a_wrong_secret_gets_401_and_no_secret_is_logged(site):
    made = site.call("POST", "/access/users/admin@pve/token/second", {"privsep": 0})
    assert site.get("/version", f"{made['full-tokenid']}={made['value']}")["release"] == "9.0"
    assert site.request("GET", "/version", token="admin@pve!second=guessed").status_code == 401
    assert made["value"] not in site.log.path.read_text()
    assert "guessed" not in site.log.path.read_text()


def test_a_deeper_entry_replaces_what_was_inherited(site):
    token = site.token("iac", {"/": "VM.Audit Sys.Audit", "/vms/101": "VM.PowerMgmt"})
    assert held(site, token, "/vms/102") == {"VM.Audit": 1, "Sys.Audit": 1}
    assert held(site, token, "/vms/101") == {"VM.PowerMgmt": 1}


def test_an_entry_that_does_not_propagate_shows_as_zero_and_stops_there(site):
    token = site.token("iac", {})
    site.pveum("acl modify / --users iac@pve --roles PVEAuditor --propagate 0")
    assert site.get("/access/permissions", token).keys() == {"/"}
    assert held(site, token, "/")["Sys.Audit"] == 0
    assert site.get("/cluster/status", token)[0]["quorate"] == 1


def test_a_separated_token_gets_what_both_it_and_its_user_hold(site):
    site.token("iac", {"/": "VM.Audit VM.Allocate"})
    token = site.pveum("user token add iac@pve separate --privsep 1")
    assert held(site, token, "/vms") == {}
    site.pveum("acl modify /vms --tokens iac@pve!separate --roles PVEAuditor")
    assert held(site, token, "/vms") == {"VM.Audit": 1}


@pytest.mark.parametrize(
    ("version", "known", "unknown"),
    [("8.4", "VM.Monitor", "VM.GuestAgent.Audit"), ("9.0", "VM.GuestAgent.Audit", "VM.Monitor")],
)
def test_each_release_knows_its_own_agent_privilege(tmp_path, version, known, unknown):
    with running_site(tmp_path, version) as site:
        vm = site.create_vm(101, agent=1, start=True)
        ask = f"{vm}/agent/network-get-interfaces"
        allowed, other = site.token("a", {"/": known}), site.token("b", {"/": "VM.Audit"})
        assert site.request("GET", ask, token=allowed).reason == "QEMU guest agent is not running"
        assert site.request("GET", ask, token=other).status_code == 403
        with pytest.raises(ProxmoxError, match=f"invalid privilege '{unknown}'"):
            site.pveum(f"role add Wrong --privs {unknown}")


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ("role add PVEMine --privs VM.Audit", "'PVE' namespace"),
        ("user add admin@pve", "already exists"),
        ("user add someone@nowhere", "auth domain 'nowhere' does not exist"),
        ("user token add nobody@pve api", "no such user"),
        ("acl modify /vm --users admin@pve --roles PVEAuditor", "invalid ACL path"),
        ("acl modify / --users admin@pve --roles Missing", "role 'Missing' does not exist"),
        ("acl modify / --users admin@pve --roles PVEAuditor --deep 1", "deep: property is not"),
        ("group add admins", "unknown command"),
    ],
)
def test_pveum_refuses_what_proxmox_refuses(site, command, complaint):
    with pytest.raises(ProxmoxError, match=complaint):
        site.pveum(command)


def test_access_is_managed_through_the_api_by_administrators_only(site):
    token = site.token("iac", {"/": "VM.Audit"})
    assert site.request("POST", "/access/roles", {"roleid": "More"}, token).status_code == 403
    site.call("PUT", "/access/roles/iac0", {"privs": "Sys.Audit", "append": 1})
    assert held(site, token, "/").keys() == {"Sys.Audit", "VM.Audit"}
    site.call("DELETE", "/access/users/iac@pve/token/api")
    assert site.request("GET", "/version", token=token).status_code == 401
    site.call("DELETE", "/access/users/iac@pve")
    assert [entry["ugid"] for entry in site.get("/access/acl")] == ["admin@pve"]


def test_lists_hide_what_the_caller_may_not_audit_but_nextid_does_not(site):
    site.create_vm(101)
    site.create_vm(102)
    token = site.token("iac", {"/vms/102": "VM.Audit"})
    resources = site.get("/cluster/resources", token)
    assert [entry["id"] for entry in resources if entry["type"] != "node"] == ["qemu/102"]
    assert not [entry for entry in resources if entry["type"] == "node" and "maxmem" in entry]
    assert site.get("/nodes/pve1/network", token, type="any_bridge") == []
    taken = site.request("GET", "/cluster/nextid", {"vmid": 101}, token)
    assert (taken.status_code, taken.json()["errors"]) == (400, {"vmid": "VM 101 already exists"})


@pytest.mark.parametrize(
    ("option", "missing"),
    [
        ({"cores": 2}, "/vms/101, VM.Config.CPU"),
        ({"tags": "a"}, "/vms/101, VM.Config.Options"),
        ({"ide3": "cdrom,media=cdrom"}, "/, Sys.Console"),
        ({"scsi0": "local-lvm:8"}, "/storage/local-lvm, Datastore.AllocateSpace"),
        ({"net0": "virtio,bridge=vmbr0,tag=7"}, "/sdn/zones/localnetwork/vmbr0/7, SDN.Use"),
        ({"net0": "virtio,bridge=vnet1"}, "/sdn/zones/zone1/vnet1, SDN.Use"),
    ],
)
def test_each_option_needs_its_privilege(site, option, missing):
    token = site.token("iac", CREATOR)
    response = site.request("POST", "/nodes/pve1/qemu", {"vmid": 101, **option}, token)
    assert (response.status_code, response.reason) == (403, f"Permission check failed ({missing})")


@pytest.mark.parametrize(
    "option",
    [{"args": "-S"}, {"hostpci0": "01:00.0"}, {"serial0": "/dev/ttyS0"}, {"scsi0": "/dev/sdb"}],
)
def test_some_options_need_a_root_login_which_no_token_is(site, option):
    token = site.pveum("user token add root@pam api --privsep 0")
    response = site.request("POST", "/nodes/pve1/qemu", {"vmid": 101, **option}, token)
    assert response.reason.lower().startswith("only root can")


def test_a_download_needs_the_network_and_its_deletion_needs_allocate(site):
    storage = {"/storage/local": "Datastore.AllocateTemplate Datastore.Audit"}
    offline = site.token("offline", storage)
    online = site.token("online", storage | {"/nodes": "Sys.AccessNetwork"})
    local = "/nodes/pve1/storage/local"
    params = {"content": "import", "filename": "a.qcow2", "url": image_url()}
    assert site.request("POST", f"{local}/download-url", params, offline).status_code == 403
    site.run("POST", f"{local}/download-url", params, online)
    deletion = site.request("DELETE", f"{local}/content/import/a.qcow2", token=online)
    assert deletion.reason == "Permission check failed (/storage/local, Datastore.Allocate)"
