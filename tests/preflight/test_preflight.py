"""The preflight against the simulated Proxmox, with the tokens that `just token` prints."""

import contextlib
import socket

import pytest

from cluster.clients import probe
from cluster.observe.proxmox import connect
from cluster.plan.host_loss import planned_losses
from cluster.preflight import prepare
from cluster.render.access import accounts, pveum_commands, scope_of
from cluster.sandbox.layout import BridgeLayout, HostLayout, StorageLayout, VnetLayout
from cluster.sandbox.pace import Pace
from cluster.spec.problems import Refused
from cluster.spec.tokens import Token, parse_token
from cluster.state.stack_state import StackState
from tests.sandbox.proxmox_site import ENDPOINT, LAYOUT, OTHER_ENDPOINT, running_site
from tests.support import ONE_NODE, said

pytestmark = pytest.mark.sandbox

LINK = "proxmox/network/cluster"


@pytest.fixture
def visit(project, tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:

        def start(version="9.0", **layout):
            site = stack.enter_context(running_site(tmp_path, version, **layout))
            monkeypatch.setenv("HTTPS_PROXY", site.proxy)
            for name in ("https_proxy", "NO_PROXY", "no_proxy"):
                monkeypatch.delenv(name, raising=False)
            project.edit(ONE_NODE | {"proxmox/tls_verify": str(site.ca_file)})
            site.tokens = {
                account.key: parse_token(
                    [site.do("pveum", c) for c in pveum_commands(account)][-1], ""
                )
                for account in accounts(scope_of(project.spec()))
            }
            site.plan = lambda: prepare.live_plan(project.spec(), site.tokens, StackState())
            return site

        yield start


def refusal(site):
    with pytest.raises(Refused) as caught:
        site.plan()
    return caught.value


def run_remedies(site, problems):
    for problem in problems:
        role, *acls = problem.remedy.splitlines()[1:]
        for line in (role.partition(" || ")[2], *acls):
            site.pveum(line.removeprefix("pveum "))


@pytest.mark.parametrize("version", ["8.4", "9.0"])
def test_missing_privileges_are_named_by_path_and_the_printed_lines_grant_them(visit, version):
    site = visit(version)
    site.plan()
    assert {call["method"] for call in site.calls()} == {"GET"}
    site.pveum("role modify talos-prod.vms --privs 'VM.Audit VM.Allocate'")
    site.pveum("role modify talos-prod.ccm --privs Sys.Audit")
    site.pveum("acl modify /vms/101 --users talos-prod.csi@pve --roles PVEAuditor")
    problems = {problem.key: problem for problem in refusal(site).problems}
    assert problems["proxmoxToken"].message.endswith("VM.PowerMgmt on /vms/101.")
    assert problems["ccmToken"].message == "lacks VM.Audit on /."
    assert problems["csiToken"].message == "lacks VM.Config.Disk on /vms/101."
    run_remedies(site, problems.values())
    site.plan()


def test_the_token_gets_what_raw_vm_arguments_need(visit, project):
    site = visit()
    devices = {"usbs": [{"mapping": "dongle"}], "virtiofs": [{"mapping": "media"}]}
    project.edit({"controlplane/vm": devices | {"pool_id": "k8s"}})
    assert [problem.message for problem in refusal(site).problems] == [
        "lacks Mapping.Use on /mapping/dir/media.",
        "lacks Mapping.Use on /mapping/usb/dongle.",
        "lacks Pool.Allocate, Pool.Audit on /pool/k8s.",
    ]


def test_all_findings_come_in_one_report(visit, project):
    local = StorageLayout("local", "dir", frozenset({"iso"}))
    small = StorageLayout("local-lvm", "lvmthin", frozenset({"images"}), size_gib=20)
    site = visit(storages=(local, small))
    site.create_vm(101)
    site.tokens["ccmToken"] = Token("talos-prod.ccm@pve!api", "revoked")
    project.edit({f"{LINK}/bridge": "vmbr7", "talos/patches": [{"machine": {"nonsense": 1}}]})
    report = str(refusal(site))
    for finding in (
        "5 problems",
        "ccmToken: Proxmox rejects this token (401)",
        "pvesm set local --content import,iso",
        "pve1 has no bridge `vmbr7`",
        "held by `vm101` on pve1, which is not ours",
        "talos.patches[0]",
        "a thin pool that fills up",
    ):
        assert finding in report


def test_a_401_an_untrusted_certificate_and_silence_each_get_their_message(visit, project):
    site = visit()
    site.tokens["proxmoxToken"] = Token("talos-prod@pve!api", "revoked")
    assert "proxmoxToken: Proxmox rejects this token (401)" in str(refusal(site))
    project.edit({"proxmox/tls_verify": True})
    assert "is not trusted" in str(refusal(site))
    project.edit({"proxmox/url": "https://pve9.example.net:8006"})
    assert "pve9.example.net:8006 does not answer" in str(refusal(site))


def test_the_first_url_that_answers_is_used(visit, project):
    site = visit()
    project.edit({"proxmox/url": ["https://pve9.example.net:8006", OTHER_ENDPOINT, ENDPOINT]})
    plan = site.plan()
    assert plan.proxmox_url == OTHER_ENDPOINT
    assert "the CCM and CSI use only https://pve9.example.net:8006" in said(plan.warnings)


def test_a_tag_needs_a_bridge_that_carries_it(visit, project):
    bridges = (
        "vmbr0",
        BridgeLayout("few", vlan_aware=True, vids="10 20-29"),
        BridgeLayout("bare", ()),
    )
    site = visit(bridges=bridges, vnets=("plain", VnetLayout("aware", vlan_aware=True)))
    for link in ({"bridge": "vmbr0"}, {"bridge": "few"}, {"vnet": "aware"}):
        project.edit({LINK: link | {"vlan": 25}})
        site.plan()
    for link in ({"bridge": "few"}, {"bridge": "bare"}, {"vnet": "plain"}):
        project.edit({LINK: link | {"vlan": 30}})
        assert "cannot carry VLAN 30" in str(refusal(site))


def test_an_offline_host_blocks_only_a_new_vm_there(visit, project):
    site = visit()
    site.do("host_off", "pve3")
    assert "pve3 is offline" in said(site.plan().warnings)
    project.edit({"controlplane/nodes/cp-1/host": "pve3"})
    assert "so cp-1 cannot be made" in str(refusal(site))


def test_a_host_without_statistics_keeps_its_vote_and_takes_vms_that_need_no_ccm(visit, project):
    site = visit()
    usual = site.plan().site.hosts["pve1"].storages["local-lvm"]
    site.do("no_statistics", "pve1")
    assert "the CCM would not find the VM of cp-1" in str(refusal(site))
    project.edit({"addons/proxmox-ccm/enabled": False, "addons/proxmox-csi/enabled": False})
    plan = site.plan()
    assert plan.site.hosts["pve1"].storages["local-lvm"] == usual
    assert ("pvestatd" in said(plan.warnings), "offline" in said(plan.warnings)) == (True, False)
    losses = planned_losses(plan.spec, plan.nodes, plan.site)
    assert {str(loss.proxmox) for loss in losses} == {"keeps quorum (2/3)"}


def test_a_401_that_is_held_back_is_not_taken_for_silence(visit, project):
    site = visit(pace=Pace.REAL)
    project.edit({"proxmox/url": [ENDPOINT, OTHER_ENDPOINT]})
    assert connect(project.spec(), Token("talos-prod@pve!api", "revoked")).url == ENDPOINT
    assert {call["status"] for call in site.calls()} == {401}


@pytest.mark.parametrize("sparse", [True, False])
def test_a_zfs_pool_is_thin_only_if_it_is_sparse(visit, sparse):
    pool = StorageLayout("local-lvm", "zfspool", frozenset({"images"}), size_gib=20, sparse=sparse)
    site = visit(storages=(LAYOUT.storages[0], pool))
    if sparse:
        assert "a thin pool that fills up" in said(site.plan().warnings)
    else:
        assert "Make room there" in str(refusal(site))


def test_csi_is_refused_on_cifs(visit):
    share = StorageLayout("local-lvm", "cifs", frozenset({"images"}), shared=True)
    site = visit(storages=(LAYOUT.storages[0], share))
    assert "the CSI plugin makes no volumes on `local-lvm`" in str(refusal(site))


def test_votes_and_a_qdevice_reach_the_host_loss_report(visit):
    site = visit(hosts=(HostLayout("pve1", votes=2), HostLayout("pve2")), has_qdevice=True)
    plan = site.plan()
    losses = planned_losses(plan.spec, plan.nodes, plan.site)
    assert [str(loss.proxmox) for loss in losses] == ["LOSES quorum (2/4)", "keeps quorum (3/4)"]


@pytest.mark.parametrize("version", ["8.4", "9.0"])
def test_ha_resources_and_what_confines_them_are_read(visit, version):
    site = visit(version)
    site.create_vm(500)
    if version == "8.4":
        site.call("POST", "/cluster/ha/groups", {"group": "gg", "nodes": "pve1:2", "restricted": 1})
        site.call("POST", "/cluster/ha/resources", {"sid": "vm:500", "group": "gg"})
    else:
        site.call("POST", "/cluster/ha/resources", {"sid": "vm:500"})
        rule = {"rule": "rr", "type": "node-affinity", "resources": "vm:500", "nodes": "pve1:2"}
        site.call("POST", "/cluster/ha/rules", rule | {"strict": 1})
    ha = site.plan().site.ha
    assert (ha.managed, ha.confined) == ({500}, {500: {"pve1"}})


def test_an_address_answers_through_the_proxy_or_by_refusing(visit, monkeypatch):
    visit()
    assert (probe.answers("pve1.example.net", 8006), probe.answers("10.0.0.11", 50000)) == (
        True,
        False,
    )
    monkeypatch.delenv("HTTPS_PROXY")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert probe.answers(*closed.getsockname())
