"""The overlay against the simulated Proxmox, without Pulumi, on the token that `token` prints."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from cluster.components.dynamic import sdn_steps
from cluster.observe.proxmox import connect, list_site
from cluster.observe.proxmox_details import with_details
from cluster.observe.sdn import check_removable
from cluster.plan.observed import Observed, Stack
from cluster.render.access import accounts, pveum_commands, scope_of
from cluster.sandbox.layout import BridgeLayout
from cluster.spec.problems import Failed, Refused
from cluster.spec.tokens import parse_token
from tests.networking.examples import SDN, example
from tests.sandbox.proxmox_site import running_site
from tests.support import GONE, said

pytestmark = pytest.mark.sandbox

API = "/cluster/sdn"
CONTROLLER = {"controller": "evpnctl", "type": "evpn", "asn": 65001, "peers": "192.0.2.1,192.0.2.2"}
THEIR_ZONE = {"zone": "theirs", "type": "evpn", "controller": "evpnctl", "vrf-vxlan": 500}


class Visit:
    def __init__(self, site, project):
        self.site, self.project, self.record = site, project, None
        commands = pveum_commands(accounts(scope_of(project.spec()))[0])
        token = parse_token([site.do("pveum", command) for command in commands][-1], "")
        self.proxmox = connect(project.spec(), token)

    def observe(self):
        observed = Observed(Stack(self.record), list_site(self.proxmox))
        with ThreadPoolExecutor() as pool:
            site = with_details(self.proxmox, self.project.spec(), observed, pool)
        return Observed(observed.stack, site)

    def plan(self):
        return self.project.plan(self.observe())

    def refusal(self):
        return said(self.project.problems(self.observe()))

    def build(self, seconds=30):
        plan = self.plan()
        self.record, self.claim = plan.record, plan.sdn.overlay.claim
        sdn_steps.build(self.proxmox, plan.sdn.overlay, None, seconds)

    def others_make(self, applied=True, **objects):
        for collection, settings in objects.items():
            self.site.call("POST", f"{API}/{collection}", settings)
        if applied:
            self.site.run("PUT", API)

    def applied(self, kind):
        return {each[kind]: each for each in self.site.get(f"{API}/{kind}s", running=1)}

    def writes(self):
        return [(c["method"], c["path"]) for c in self.site.calls() if c["method"] != "GET"]


@pytest.fixture
def visit(request, project, tmp_path, monkeypatch):
    layout = {"bridges": (BridgeLayout("vmbr0", mtu=9000),), "vnets": ()}
    with running_site(tmp_path, getattr(request, "param", "9.0"), **layout) as site:
        monkeypatch.setenv("HTTPS_PROXY", site.proxy)
        for name in ("https_proxy", "NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        yield Visit(site, example(project, "sdn").edit({"proxmox/tls_verify": str(site.ca_file)}))


@pytest.mark.parametrize("visit", ["8.4", "9.0"], indirect=True)
def test_an_overlay_is_made_edited_and_removed_and_its_controller_stays(visit):
    visit.project.edit({SDN: {}, "proxmox/nodes": GONE})
    visit.site.do("host_off", "pve3")
    visit.build()

    zone = visit.applied("zone")["overlay"]
    assert (zone["exitnodes"], zone["exitnodes-primary"]) == ("pve1,pve2,pve3", "pve1")
    assert (zone["advertise-subnets"], zone["disable-arp-nd-suppression"]) == (1, 1)
    (subnet,) = visit.site.get(f"{API}/vnets/overlay/subnets", running=1)
    assert (subnet["cidr"], subnet["gateway"], subnet["snat"]) == ("10.40.0.0/24", "10.40.0.1", 1)
    assert visit.applied("controller")["evpnctl"]["peers"] == "192.0.2.1,192.0.2.2,192.0.2.3"
    plan = visit.plan()
    assert (plan.sdn.outdated, plan.cni_mtu, "mtu" in zone) == (False, 8950, False)

    visit.project.edit({f"{SDN}/exit_nodes": ["pve2"]})
    visit.build()
    assert visit.applied("zone")["overlay"]["exitnodes-primary"] == "pve2"

    assert sdn_steps.remove(visit.proxmox, visit.claim) is None
    assert visit.applied("zone") == visit.applied("vnet") == {}
    assert list(visit.applied("controller")) == ["evpnctl"]


@pytest.mark.parametrize("writes_made", [1, 2, 3, 4])
def test_an_interrupted_build_is_finished(visit, monkeypatch, writes_made):
    post = visit.proxmox.post

    def post_then_die(*path, **params):
        post(*path, **params)
        if len(visit.writes()) == writes_made:
            raise KeyboardInterrupt

    with monkeypatch.context() as dying, contextlib.suppress(KeyboardInterrupt):
        dying.setattr(visit.proxmox, "post", post_then_die)
        visit.build()
    visit.build()

    assert [method for method, _ in visit.writes()] == ["POST"] * 4 + ["PUT"]
    assert not visit.plan().sdn.outdated


def test_an_existing_controller_is_used_as_it_is(visit):
    visit.others_make(controllers=CONTROLLER)
    visit.project.edit({f"{SDN}/asn": 65000})
    visit.build()
    assert visit.applied("controller")["evpnctl"] == CONTROLLER
    warnings = said(visit.plan().warnings)
    assert "has no effect" in warnings
    assert "pve3 (192.0.2.3) is not a peer" in warnings


def test_what_others_have_is_refused(visit):
    vnet = {"vnet": "blue", "zone": "theirs", "tag": 600}
    visit.others_make(controllers=CONTROLLER, zones=THEIR_ZONE, vnets=vnet)
    for sdn, words in [
        ({"name": "theirs"}, "the zone theirs, which this stack did not make"),
        ({"name": "blue"}, "the vnet blue, which this stack did not make"),
        ({"name": "vmbr0"}, "the bridge vmbr0"),
        ({"vrf_tag": 499}, "sdn.tag: VXLAN id 500 belongs to the zone theirs"),
        ({"vrf_tag": 600}, "sdn.vrf_tag: VXLAN id 600 belongs to the vnet blue"),
        ({"controller": "mine"}, "Set it to `evpnctl`"),
        ({"exit_nodes": ["pve9"]}, "no host pve9"),
        ({"nodes": ["pve1", "pve2"]}, "pve3 may hold VMs, outside the SDN zone"),
    ]:
        visit.project.edit({SDN: sdn, "proxmox/nodes": None})
        assert words in visit.refusal()


@pytest.mark.parametrize(
    ("edit", "pending"),
    [
        (lambda visit: visit.others_make(applied=False, zones=THEIR_ZONE), "zone theirs (new)"),
        (lambda visit: visit.site.do("network_edit", "pve2"), "network of host pve2 (changed)"),
    ],
)
def test_the_pending_changes_of_others_are_never_applied(visit, edit, pending):
    visit.build()
    edit(visit)
    before = visit.writes()
    assert pending in said(visit.plan().warnings)

    edited = visit.plan().sdn.overlay.model_copy(update={"mtu": 1450})
    with pytest.raises(Refused, match=re.escape(pending)):
        sdn_steps.build(visit.proxmox, edited, (), 1)
    with pytest.raises(Refused, match=re.escape(pending)):
        sdn_steps.remove(visit.proxmox, visit.claim)
    with pytest.raises(Refused, match=re.escape(pending)):
        check_removable(visit.proxmox, [visit.claim])
    visit.project.edit({f"{SDN}/mtu": 1450})
    assert pending in visit.refusal()
    assert visit.writes() == before


def test_pending_changes_to_our_own_objects_by_others_are_refused_too(visit):
    visit.build()
    visit.site.call("PUT", f"{API}/zones/overlay", {"ipam": "pve"})
    assert "zone overlay (changed)" in visit.refusal()


def test_a_host_that_lacks_the_bridge_is_named_and_told_again(visit):
    visit.site.do("sdn_stuck", "pve2")
    with pytest.raises(Failed, match="pve2 lacks it: local sdn network configuration is too old"):
        visit.build(seconds=0.3)
    later = visit.plan()
    assert (later.sdn.outdated, later.sdn.awaited) == (True, ("pve2",))
    assert "pve2 lacks the bridge `overlay`" in said(later.warnings)

    visit.site.do("sdn_stuck", "pve2")
    visit.build()
    assert not visit.plan().sdn.outdated


def test_an_mtu_beyond_the_hosts_links_gets_a_warning(visit):
    visit.project.edit({f"{SDN}/mtu": 9000})
    assert "Use 8950 at most" in said(visit.plan().warnings)


def test_what_others_have_come_to_use_is_not_removed(visit):
    visit.build()
    vm = visit.site.create_vm(500, net0="virtio,bridge=overlay")
    visit.others_make(vnets={"vnet": "blue", "zone": "overlay", "tag": 600})

    assert "for guest 500" in sdn_steps.remove(visit.proxmox, visit.claim)
    assert set(visit.applied("vnet")) == {"overlay", "blue"}

    visit.site.run("DELETE", vm)
    assert "zone overlay stayed, for vnet blue" in sdn_steps.remove(visit.proxmox, visit.claim)
    assert (set(visit.applied("vnet")), set(visit.applied("zone"))) == ({"blue"}, {"overlay"})
