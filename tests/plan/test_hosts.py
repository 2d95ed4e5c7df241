"""Host loss, HA and capacity."""

from dataclasses import replace

import pytest

from cluster.plan.host_loss import planned_losses
from cluster.plan.observed import Guest, HighAvailability, Observed, Site, Storage
from cluster.plan.placement import csi_owner
from tests.support import COUNTED, ONE_NODE, empty_site, host, said, with_site

CONTROL_PLANES = frozenset({101, 102, 103})


def verdicts(project, observed):
    plan = project.plan(observed)
    losses = planned_losses(plan.spec, plan.nodes, plan.site)
    return {loss.host: (loss.etcd.kept, loss.proxmox.kept) for loss in losses}


def test_the_reference_build_survives_the_loss_of_any_host(project):
    assert set(verdicts(project, Observed()).values()) == {(True, True)}
    assert project.plan(empty_site()).warnings == ()


def test_a_two_and_one_split_is_allowed_with_a_warning(project):
    project.edit({"controlplane/nodes/cp-3/host": "pve1"})
    assert verdicts(project, empty_site())["pve1"] == (False, True)
    assert "pve1 holds 2 of 3 control planes; etcd loses quorum" in said(project.plan().warnings)


def test_two_hosts_keep_their_quorum_only_with_a_qdevice(project):
    two = Observed(site=Site({"pve1": host(), "pve2": host()}))
    project.edit(ONE_NODE)
    assert verdicts(project, two) == {"pve1": (False, False), "pve2": (True, False)}
    assert verdicts(project, with_site(two, tie_breaker_votes=1))["pve2"] == (True, True)


def test_a_host_that_is_off_already_counts_as_lost(project, built):
    hosts = built.site.hosts | {"pve3": host(online=False)}
    assert verdicts(project, with_site(built, hosts=hosts))["pve1"] == (False, False)


def test_spread_never_stacks_control_planes_silently(project):
    project.edit(COUNTED | {"controlplane/count": 5})
    assert "`spread` found no other host with room" in said(project.plan(empty_site()).warnings)


@pytest.mark.parametrize(
    ("ha", "warns"),
    [
        (HighAvailability(CONTROL_PLANES), True),
        (HighAvailability(frozenset({101})), True),
        (HighAvailability(frozenset({111})), False),
        (HighAvailability(CONTROL_PLANES, apart=(CONTROL_PLANES,)), False),
        (HighAvailability(CONTROL_PLANES, apart=(frozenset({101, 102}),)), True),
        (HighAvailability(frozenset({101}), confined={101: frozenset({"pve1", "pve4"})}), False),
    ],
)
def test_ha_that_could_stack_control_planes_gets_a_warning(project, built, ha, warns):
    assert ("--affinity negative" in said(project.plan(with_site(built, ha=ha)).warnings)) is warns


def test_memory_counts_the_hosts_reserve_and_other_peoples_guests(project):
    project.edit({"proxmox/reserved_memory": "8GiB"})
    site = empty_site(pve1=host(free_gib=24))
    assert project.plan(site).warnings == ()
    theirs = {500: Guest("db", "pve1", "running", memory_mib=2048)}
    warnings = project.plan(with_site(site, guests=theirs)).warnings
    assert "pve1 is overcommitted by 2.0 GiB" in said(warnings)


def test_spread_leaves_the_reserve(project):
    project.edit(ONE_NODE | {"controlplane/nodes": {"cp-1": {"ip": "10.0.0.11"}}})
    tight = Observed(site=Site({"pve1": replace(host(free_gib=9), memory_mib=9 * 1024)}))
    assert "beyond its reserve" in project.problem(tight).message


def test_a_thin_pool_may_be_overcommitted_and_a_thick_one_may_not(project):
    pool = Storage(frozenset({"images"}), size_gib=200, promised_gib=100)
    thin, thick = (host(**{"local-lvm": replace(pool, thin=each)}) for each in (True, False))
    assert "add up to 250 GiB, and it holds 200" in said(
        project.plan(empty_site(pve1=thin)).warnings
    )
    assert "Make room" in project.problem(empty_site(pve1=thick)).remedy


def test_new_vms_queue_per_storage(project):
    shared = host(**{"local-lvm": Storage(frozenset({"images"}), shared=True)})
    assert {node.created_after for node in project.plan(empty_site()).nodes} == {None}
    plan = project.plan(empty_site(pve1=shared, pve2=shared, pve3=shared))
    waits = [node.created_after for node in plan.nodes]
    assert waits == [None, None, "cp-1", "cp-2", "cp-3", "worker-1"]


def test_no_vm_is_made_without_proxmoxs_quorum(project):
    assert "no quorum" in project.problem(with_site(empty_site(), quorate=False)).message


def test_no_vm_may_have_an_id_that_owns_csi_volumes(project):
    neighbour = Guest("cp-1", "pve1", "running", frozenset({"talos", "cluster-other"}))
    in_the_way = {csi_owner("prod"): Guest("db", "pve1", "stopped"), 500: neighbour}
    project.edit({"controlplane/nodes/cp-1/vmid": csi_owner("other")})
    report = said(project.problems(with_site(empty_site(), guests=in_the_way)))
    assert "owns the CSI volumes of `other`" in report
    assert "owns this cluster's CSI volumes, is also used by a VM" in report


def test_a_clone_of_one_of_our_vms_is_named(project, built):
    built.site.guests[900] = built.site.guests[101]
    assert "VM 900 on pve1 has this cluster's id tag" in said(project.plan(built).warnings)
