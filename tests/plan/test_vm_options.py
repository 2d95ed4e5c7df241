"""What the Proxmox provider would leave on a VM, and what a VM's NICs are told."""

from dataclasses import replace

import pytest

from cluster.plan.observed import Bridge, Storage
from cluster.render.vm import vm_arguments
from tests.support import (
    after_building,
    empty_site,
    host,
    node_of,
    said,
    with_guest,
    with_site,
    with_stack,
)

RNG = {"rng0": "source=/dev/urandom"}


def with_node(observed, name, **changes):
    nodes = observed.stack.nodes
    return with_stack(observed, nodes=nodes | {name: replace(nodes[name], **changes)})


def arguments(plan):
    return vm_arguments(plan, node_of(plan, "cp-1"))


@pytest.mark.parametrize(
    ("guest", "options"),
    [
        ({}, None),
        ({"options": RNG}, {"rng0": None}),
        ({"pending": ("rng0",), "pending_values": RNG}, {"rng0": None}),
        ({"options": RNG, "pending": ("rng0",)}, None),
        ({"options": RNG, "lock": "backup"}, None),
    ],
)
def test_an_rng_is_deleted_once_and_not_from_a_vm_that_is_held(project, built, guest, options):
    assert node_of(project.plan(with_guest(built, 101, **guest)), "cp-1").vm_options == options


def test_the_resource_stays_once_it_has_done_its_work(project, built):
    plan = project.plan(with_node(built, "cp-1", has_vm_options=True))
    assert node_of(plan, "cp-1").vm_options == {}


def test_only_what_we_have_set_is_put_back_to_its_default(project, built):
    untouched = arguments(project.plan(built))
    assert ("units" in untouched["cpu"], "vga" in untouched) == (False, False)
    sticky = frozenset({"cpu.units", "vga", "pool_id"})
    plan = project.plan(with_node(built, "cp-1", sticky_arguments=sticky))
    assert (arguments(plan)["cpu"]["units"], arguments(plan)["vga"]) == (100, {"type": "std"})
    assert "--vms 101 --delete 1" in said(plan.warnings)


@pytest.mark.parametrize(("carried", "told"), [(1450, 1), (1500, 1), (9000, None)])
def test_a_nic_takes_its_bridges_mtu_unless_that_is_jumbo(project, carried, told):
    site = empty_site(pve1=replace(host(), bridges={"vmbr0": Bridge(mtu=carried)}))
    assert arguments(project.plan(site))["network_devices"][0].get("mtu") == told


@pytest.mark.parametrize(
    ("vm", "key"),
    [
        ({"usbs": [{"host": "spice"}, {"host": "1a86:7523"}]}, "usbs[1].host"),
        ({"serial_devices": [{}, {"device": "/dev/ttyS0"}]}, "serial_devices[1].device"),
    ],
)
def test_a_hosts_own_device_needs_root(project, vm, key):
    problem = project.edit({"controlplane/vm": vm}).problem()
    assert (problem.key, "root login" in problem.message) == (f"controlplane.vm.{key}", True)


def test_a_cluster_with_a_class_on_cifs_stays_manageable_but_gets_no_further_one(project, built):
    share = Storage(frozenset({"images"}), shared=True, type="cifs")
    built = with_site(built, hosts={name: host(smb=share) for name in built.site.hosts})
    project.edit({"addons/proxmox-csi/storage_classes/files": {"storage": "smb"}})
    assert "a CIFS share" in project.problem(built).message
    released = after_building(project.plan())
    assert "a CIFS share" in said(project.plan(replace(released, site=built.site)).warnings)
