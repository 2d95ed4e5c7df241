"""Edits to the networks of a built cluster."""

from dataclasses import replace

import pytest

from cluster.plan.overlay import SdnObject, SiteSdn
from cluster.plan.overlay_mtu import HOTPLUG
from cluster.render.talos import own_patch
from tests.addons import IPV6
from tests.hardware import proxmox_options
from tests.networking.examples import EXTERNAL, LINK, SDN, example, of_kind
from tests.support import GONE, after_building, empty_site, said, with_guest, with_site

ROUTED = {
    "bridge": "vmbr0",
    "cidr": "203.0.113.0/24",
    "gateway": "203.0.113.1",
    "anchor_cidr": "169.254.32.0/20",
}


def standing(project, running_mtus=None, hotplug=HOTPLUG):
    """What is observed once the project is built, with each node's NIC at that MTU."""
    plan = project.plan(empty_site())
    observed = after_building(plan)
    if plan.sdn is None:
        return observed
    controller = SdnObject("controller", "evpnctl", {"type": "evpn", "asn": "65000"})
    observed = with_site(observed, sdn=SiteSdn((controller, *plan.sdn.overlay.objects())))
    for node, mtu in zip(plan.nodes, running_mtus or [plan.sdn.mtus.wanted] * 4, strict=True):
        nic = f"virtio={node.record.mac},mtu={mtu}"
        options = proxmox_options(plan, node) | {"net0": nic, "hotplug": hotplug}
        observed = with_guest(observed, node.record.vmid, options=options if mtu else {})
    return observed


def inside(plan):
    links = (of_kind(own_patch(plan, node), "LinkConfig")["net0"] for node in plan.nodes)
    return [link.get("mtu") for link in links]


def test_an_unchanged_overlay_is_left_alone(project):
    plan = project.plan(standing(example(project, "sdn")))
    assert (plan.sdn.outdated, plan.warnings) == (False, ())
    assert (inside(plan), plan.cni_mtu) == ([8950] * 4, 8950)


@pytest.mark.parametrize(
    ("name", "changes", "words"),
    [
        ("sdn", {f"{SDN}/name": "other"}, "from overlay to other"),
        ("sdn", {f"{SDN}/vrf_tag": 7}, "to 7"),
        ("sdn", {f"{SDN}/tag": 7}, "to 7"),
        ("sdn", {f"{SDN}/controller": "other"}, "from evpnctl to other"),
        ("sdn", {f"{SDN}/asn": 1}, "from 65000 to 1"),
        ("sdn", {"network/cidr": "10.40.0.0/23"}, "network.cidr"),
        ("sdn", {SDN: GONE, f"{LINK}/vnet": "overlay"}, "sdn: cannot be removed"),
        ("sdn", {EXTERNAL: ROUTED}, "external: cannot be added"),
        (
            "external",
            {LINK: {"sdn": {}}},
            "sdn: cannot be added",
        ),
        ("external", {EXTERNAL: GONE, "network/endpoint": "k8s.lan"}, "cannot be removed"),
        ("external", {f"{EXTERNAL}/bridge": "vmbr1"}, "from vmbr0 to vmbr1"),
        ("external", {f"{EXTERNAL}/vlan": GONE}, "from 200 to none"),
        ("external", {f"{EXTERNAL}/ingress_pool": GONE}, "dataplane from kube-proxy to Cilium"),
    ],
)
def test_refused_edits(project, name, changes, words):
    built = standing(example(project, name))
    assert words in said(project.edit(changes).problems(built))


def test_an_ingress_pool_cannot_be_added_but_can_move(project):
    pool = {f"{EXTERNAL}/ingress_pool": "203.0.113.40-203.0.113.49"}
    with_pool = standing(example(project, "external"))
    without = standing(project.edit({f"{EXTERNAL}/ingress_pool": GONE, "addons": {}}))
    assert project.edit(pool).plan(with_pool).keeps_kube_proxy
    assert "dataplane from Cilium to kube-proxy" in project.problem(without).message


@pytest.mark.parametrize(
    ("old", "new", "running", "zone", "cni", "in_talos"),
    [
        (1450, 8950, [1450] * 4, 8950, 1450, [None] * 4),
        (1450, 8950, [8950, 8950, 8950, 1450], 8950, 1450, [8950, 8950, 8950, None]),
        (1450, 8950, [8950, 8950, 8950, None], 8950, 1450, [8950] * 4),
        (1450, 8950, [8950] * 4, 8950, 8950, [8950] * 4),
        (8950, 1450, [1450, 8950, 1450, 1450], 8950, 1450, [1450, None, 1450, 1450]),
        (8950, 1450, [1450, None, 1450, 1450], 8950, 1450, [1450] * 4),
        (8950, 1450, [1450] * 4, 1450, 1450, [1450] * 4),
    ],
)
def test_no_packet_outgrows_a_link_while_the_mtu_changes(
    project, old, new, running, zone, cni, in_talos
):
    built = standing(example(project, "sdn").edit({f"{SDN}/mtu": old}), running)
    plan = project.edit({f"{SDN}/mtu": new}).plan(built)
    assert (plan.sdn.overlay.mtu, plan.cni_mtu, inside(plan)) == (zone, cni, in_talos)
    assert (f"{new} is pending" in said(plan.warnings)) == (None in in_talos)


@pytest.mark.parametrize("networks", [{}, IPV6], ids=["ipv4", "dual-stack"])
def test_calico_keeps_its_mtu_while_a_vm_is_down(project, networks):
    built = standing(example(project, "sdn").edit({"cni": "calico"} | networks), [8950] * 3 + [0])
    assert project.plan(built).cni_mtu == 8950


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({f"{SDN}/mtu": 500}, "starts no VM with an MTU of 500"),
        ({f"{SDN}/exit_nodes": ["pve1", "pve9"]}, "exit_nodes: Proxmox has no host pve9"),
    ],
)
def test_what_proxmox_could_not_take_is_refused(project, changes, words):
    built = standing(example(project, "sdn"))
    assert words in said(project.edit(changes).problems(built))


def test_an_mtu_edit_is_refused_where_it_would_unplug_a_nic(project):
    built = standing(example(project, "sdn"), hotplug="network,disk,usb")
    assert "qm set VMID --hotplug" in project.edit({f"{SDN}/mtu": 1450}).problem(built).remedy


def test_removing_the_mtu_or_the_hosts_unsets_nothing(project):
    built = standing(example(project, "sdn").edit({f"{SDN}/nodes": ["pve1", "pve2", "pve3"]}))
    plan = project.edit({f"{SDN}/mtu": GONE, f"{SDN}/nodes": GONE}).plan(built)
    assert (plan.sdn.outdated, plan.cni_mtu) == (False, 8950)


def test_a_zone_that_keeps_its_hosts_gets_no_exit_node_outside_them(project):
    on_pve2 = {"proxmox/nodes": GONE, "controlplane/host": "pve2", "workers/apps/host": "pve2"}
    built = standing(example(project, "sdn").edit(on_pve2 | {SDN: {"nodes": ["pve2", "pve3"]}}))
    sdn = project.edit({SDN: {}}).plan(built).sdn
    assert (sdn.overlay.exit_nodes, sdn.overlay.primary_exit_node) == (("pve2", "pve3"), "pve2")
    assert not sdn.outdated
    for key, value in {"exit_nodes": ["pve1"], "primary_exit_node": "pve1"}.items():
        problem = project.edit({SDN: {key: value}}).problem(built)
        assert problem.key.endswith(key)
        assert "pve1 is outside the SDN zone" in problem.message


def test_the_zone_cannot_lose_a_host_that_holds_a_node(project):
    built = standing(example(project, "sdn"))
    fewer = {f"{SDN}/nodes": ["pve1", "pve3"], "proxmox/nodes": ["pve1", "pve3"]}
    assert "pve2 may hold VMs" in project.edit(fewer).problem(built).message


def test_silent_nodes_bring_up_the_route_into_the_overlay(project):
    plan = project.plan(replace(standing(example(project, "sdn")), nodes={}))
    assert "a route into the overlay, to 10.40.0.0/24 through the exit node pve1" in said(
        plan.warnings
    )
