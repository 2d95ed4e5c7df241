from dataclasses import replace

import pytest

from cluster.plan.images import Schematic
from cluster.plan.observed import Guest, Observed, Storage
from cluster.render.access import accounts, scope_of
from tests.support import COUNTED, GONE, GUEST_AGENT_SCHEMATIC, ONE_NODE, empty_site, host, node_of

SHARED_IMAGES = Storage(frozenset({"import"}), shared=True)


def hosts_of(plan):
    return {node.name.removeprefix("prod-"): node.record.host for node in plan.nodes}


def test_schematic_ids_are_those_of_the_image_factory():
    assert Schematic(("siderolabs/qemu-guest-agent",)).id == GUEST_AGENT_SCHEMATIC
    assert Schematic(()).id.startswith("37656798")


def test_the_order_of_extensions_does_not_matter(project):
    names = ["util-linux-tools", "qemu-guest-agent", "iscsi-tools"]
    project.pin({"images/base/extensions": [f"siderolabs/{name}" for name in names]})
    assert project.plan().nodes[0].schematic_id.startswith("88d1f7a5")


def test_each_node_boots_and_installs_its_own_schematic(project):
    project.pin({"images/bare/extensions": []}).edit(
        {"workers/general/nodes/worker-3/image": "bare"}
    )
    plan = project.plan(empty_site())
    for name, schematic in (("cp-3", GUEST_AGENT_SCHEMATIC), ("worker-3", Schematic(()).id)):
        node = node_of(plan, name)
        image = node.record.image("prod")
        assert node.installer == f"factory.talos.dev/nocloud-installer/{schematic}:v1.13.9"
        assert (
            image.url == f"https://factory.talos.dev/image/{schematic}/v1.13.9/nocloud-amd64.qcow2"
        )
        assert image in plan.images


def test_the_image_is_downloaded_once_per_host_or_once_if_shared(project):
    assert [image.host for image in project.plan(empty_site()).images] == ["pve1", "pve2", "pve3"]
    shared = empty_site(**{f"pve{n}": host(local=SHARED_IMAGES) for n in (1, 2, 3)})
    plan = project.plan(shared)
    assert {node.record.image("prod") for node in plan.nodes} == set(plan.images)
    assert len(plan.images) == 1


@pytest.mark.parametrize(
    ("changes", "endpoint"),
    [
        ({}, "https://10.0.0.10:6443"),
        (ONE_NODE, "https://10.0.0.11:6443"),
        (
            {"proxmox/network/cluster/kubeapi_vip": GONE, "network/endpoint": "k8s.example.net"},
            "https://k8s.example.net:6443",
        ),
    ],
)
def test_the_endpoint_is_the_name_the_vip_or_the_only_control_plane(project, changes, endpoint):
    assert project.edit(changes).plan().endpoint == endpoint


def test_spread_parts_control_planes_and_gives_workers_the_most_free_memory(project):
    plan = project.edit(COUNTED).plan(empty_site(pve1=host(40), pve2=host(60), pve3=host(50)))
    assert hosts_of(plan) == {
        "controlplane-01": "pve1",
        "controlplane-02": "pve2",
        "controlplane-03": "pve3",
        "apps-01": "pve2",  # 32, 52 and 42 GiB are free
        "apps-02": "pve3",  # 32, 36 and 42
        "batch-01": "pve2",  # 32, 36 and 26
    }
    assert plan.warnings == ()


@pytest.mark.parametrize(
    ("changes", "first"),
    [
        ({}, host(online=False)),
        ({}, host(free_gib=1)),
        ({}, replace(host(), storages={})),
        ({"proxmox/nodes": ["pve2", "pve3"]}, host()),
    ],
)
def test_spread_skips_a_host_that_will_not_do_and_says_that_it_stacks(project, changes, first):
    plan = project.edit(COUNTED | changes).plan(empty_site(pve1=first))
    assert set(hosts_of(plan).values()) == {"pve2", "pve3"}
    assert "holds 2 of 3 control planes" in plan.warnings[-1].message


def test_spread_reserves_the_memory_of_pinned_nodes_first(project):
    workers = {"apps": {"count": 1}, "zoo": {"count": 1, "host": "pve1", "memory": "100GiB"}}
    plan = project.edit(COUNTED | {"workers": workers}).plan(empty_site(pve1=host(150)))
    assert hosts_of(plan)["apps-01"] == "pve2"


def test_a_node_that_fits_nowhere_is_refused(project):
    project.edit(COUNTED | {"workers": {"big": {"count": 1, "memory": "1TiB"}}})
    assert "no online host has 1048576 MiB free" in project.problem(empty_site()).message


def test_chosen_vmids_follow_the_address_and_differ_between_clusters(project):
    first = [node.record.vmid for node in project.edit(COUNTED).plan().nodes]
    second = [node.record.vmid for node in project.edit({"name": "lab"}).plan().nodes]
    assert [vmid % 1000 for vmid in first] == [11, 12, 13, 61, 62, 111]
    assert not set(first) & set(second)


def test_the_owner_of_the_csi_volumes_is_no_vm(project):
    owner = project.plan().record.csi_owner
    problem = project.edit({"controlplane/nodes/cp-1/vmid": owner}).problem()
    assert "this cluster's CSI volumes" in problem.message


@pytest.mark.parametrize(
    ("site_changes", "said"),
    [
        ({"guests": {101: Guest("cp-1", "pve1", "running")}}, "`cp-1` on pve1, which is not ours"),
        ({"hidden_vmids": frozenset({101})}, "a guest that the token cannot see"),
    ],
)
def test_a_vmid_that_someone_else_holds_is_refused(project, site_changes, said):
    problem = project.problem(Observed(site=replace(empty_site().site, **site_changes)))
    assert (problem.key, said in problem.message) == ("controlplane.nodes.cp-1.vmid", True)


@pytest.mark.parametrize(
    ("changes", "first", "said"),
    [
        ({"controlplane/nodes/cp-1/host": "pve9"}, host(), "The hosts are pve1, pve2, pve3"),
        ({}, host(online=False), "pve1 is offline"),
        ({"proxmox/storage": "tank"}, host(), "no active storage `tank`"),
        ({}, host(local=Storage(frozenset({"iso"}))), "pvesm set local --content import,iso"),
        ({"proxmox/cidata_storage": "local"}, host(), "lacks the content type `images`"),
        ({"proxmox/network/cluster/bridge": "vmbr7"}, host(), "no bridge `vmbr7`"),
    ],
)
def test_what_proxmox_lacks_is_refused(project, changes, first, said):
    assert said in str(project.edit(ONE_NODE | changes).problem(empty_site(pve1=first)))


def test_two_clusters_with_the_same_node_names_share_nothing(project):
    def names(cluster):
        plan = project.edit(nodes | {"name": cluster}).plan(empty_site())
        tokens = accounts(scope_of(plan.spec))
        return {
            plan.record.csi_owner,
            *(image.volume for image in plan.images),
            *(value for node in plan.nodes for value in (node.record.vmid, node.record.mac)),
            *(account.user for account in tokens),
            *(grant.role for account in tokens for grant in account.grants),
        }

    nodes = {"controlplane/nodes": {"cp-1": {"ip": "10.0.0.11"}}, "workers": {}}
    assert not names("one") & names("two")
