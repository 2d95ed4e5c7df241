import copy
import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from cluster.operations.actions.store_state import edit_state
from cluster.plan.catch_up_releases import ReleaseCorrection
from cluster.plan.observed import InstalledChart
from cluster.state.export import is_ours, name_of, resources_in
from cluster.state.names import Component, NodePart, Plugin
from cluster.state.stack_state import StackState
from tests.operations.repair_fakes import CLUSTER, FakeStack, MortalWorld, resource

RECORD = SimpleNamespace(name="prod", id="abc")


def state_of(*resources):
    return StackState({"version": 3, "deployment": {"resources": list(resources)}})


def small_state():
    provider = resource(Plugin.PROXMOX_PROVIDER, "proxmox", CLUSTER, endpoint="old")
    node = resource(Component.VM, "cilium", CLUSTER)
    vm = resource(Plugin.VM, "cilium-vm", node["urn"]) | {"provider": f"{provider['urn']}::1"}
    addon = resource(Component.ADDON, "cilium", CLUSTER) | {
        "dependencies": [vm["urn"], provider["urn"]],
        "propertyDependencies": {"a": [vm["urn"]], "b": None},
        "deletedWith": vm["urn"],
    }
    return state_of(provider, node, vm, addon)


def users(type_, name, /, **values):
    sides = {"inputs": values, "outputs": dict(values), "modified": "1"}
    return {"urn": f"urn:pulumi:prod::p::{type_}::{name}", "type": type_, "custom": True, **sides}


@pytest.fixture
def ours(project, authority):
    return StackState.of(MortalWorld(project, authority).state)


@pytest.fixture
def shared(ours):
    """The user's own resources have the names, and even the VMID, that ours have."""
    vmid = ours.stack.nodes["cp-1"].record.vmid
    image = next(each for each in resources_in(ours.export) if each["type"] == Plugin.IMAGE)
    release = users(Plugin.RELEASE, "calico-crds-release", name="db", namespace="db")
    state = state_of(
        *resources_in(ours.export),
        users(Plugin.VM, "cp-1-vm", vmId=vmid, nodeName="elsewhere", onBoot=False),
        users(Plugin.IMAGE, "image", **image["inputs"]),
        users(Plugin.PROXMOX_PROVIDER, "proxmox", endpoint="theirs"),
        release,
    )
    state.export["deployment"]["pending_operations"] = [{"type": "creating", "resource": release}]
    return state


def test_a_node_goes_with_its_children_and_its_dependents_stay():
    before = small_state()
    provider, addon = resources_in(before.without_node("cilium").export)
    assert addon == resource(Component.ADDON, "cilium", CLUSTER) | {
        "dependencies": [provider["urn"]],
        "propertyDependencies": {"a": [], "b": None},
    }
    assert before == small_state()


def test_an_empty_state_stays_as_it_is():
    empty = StackState({"deployment": None})
    assert empty.without_node("cp-1").without_pending_operations() == empty


def test_a_users_own_vm_and_release_are_not_read_as_the_clusters(ours, shared):
    assert shared.stack == ours.stack
    assert (shared.awaited_addons, shared.cut_short_releases, shared.addon_stamps) == ([], [], {})
    assert shared.starts_with_host("cp-1")
    assert shared.vm_urns(["cp-1"]) == ours.vm_urns(["cp-1"]) != []
    names = [each.name for each in shared.users_resources]
    assert names == ["cp-1-vm", "image", "calico-crds-release"]


def test_no_edit_touches_a_users_own_resources(shared):
    theirs = copy.deepcopy([each for each in resources_in(shared.export) if not is_ours(each)])
    edited = shared.with_host("cp-1", "pve9").with_proxmox_url("new")
    assert edited.stack.nodes["cp-1"].vm_host == "pve9"
    edited = edited.without_parts(["cp-1"], [NodePart.VM]).without_node(*shared.stack.nodes)
    edited = edited.without_release("calico-crds").without_images(shared.stack.images)
    assert (edited.stack.nodes, edited.stack.images) == ({}, frozenset())
    assert [each for each in resources_in(edited.export) if not is_ours(each)] == theirs


def test_a_node_is_added_to_a_state_that_has_no_other(ours):
    record = ours.stack.nodes["cp-1"].record
    edited = ours.without_node(*ours.stack.nodes).with_node(record)
    assert [node.record for node in edited.stack.nodes.values()] == [record]
    added = {each["urn"] for each in resources_in(edited.export) if "cp-1" in name_of(each)}
    assert added < {each["urn"] for each in resources_in(ours.export)}


def test_a_release_is_taken_in_under_the_clusters_provider_with_its_values_secret(ours):
    provider = resource(Plugin.KUBERNETES_PROVIDER, "kubernetes", CLUSTER) | {"id": "7"}
    chart = InstalledChart("1.0.0", {"password": "planted"}, "db")
    state = state_of(*resources_in(ours.export), provider)
    state = state.with_releases([ReleaseCorrection("db", chart)])
    assert state.stack.charts["db"] == replace(chart, retained=True, origin=("", None, None))
    release = resources_in(state.export)[-1]
    assert (release["id"], release["provider"]) == ("db/db", f"{provider['urn']}::7")
    assert "plaintext" in release["inputs"]["values"]
    assert state.with_releases([ReleaseCorrection("db", None)]).stack.charts == {}


def test_each_edit_leaves_its_own_private_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stack = FakeStack(resources_in(small_state().export))
    before = stack.export()
    first = edit_state(stack, RECORD, "remove", lambda it: it.without_node("cilium"))
    second = edit_state(stack, RECORD, "remove", lambda it: it.with_proxmox_url("new"))
    assert edit_state(stack, RECORD, "remove", lambda it: it.without_node("cilium")) is None
    assert (first != second, first.stat().st_mode & 0o777) == (True, 0o600)
    assert json.loads(first.read_text()) == before
    assert stack.held[0]["inputs"] == {"endpoint": "new"}
