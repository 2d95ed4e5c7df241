import json
from functools import partial
from types import SimpleNamespace

from cluster.clients.stack import resources_in
from cluster.operations.actions.store_state import edit_state
from cluster.state import edit
from cluster.state.read import CLUSTER_TYPE

RECORD = SimpleNamespace(name="prod", id="abc")


def resource(type_, name, **more):
    return {"urn": f"urn:pulumi:prod::p::{CLUSTER_TYPE}${type_}::{name}", "type": type_, **more}


def state():
    provider = resource("pulumi:providers:proxmoxve", "proxmox", inputs={"endpoint": "old"})
    node = resource("talos-proxmox:index:Vm", "cilium")
    vm = resource("vm", "cilium-vm", parent=node["urn"], provider=f"{provider['urn']}::1")
    addon = resource(
        "talos-proxmox:index:Addon",
        "cilium",
        dependencies=[vm["urn"], provider["urn"]],
        propertyDependencies={"a": [vm["urn"]], "b": None},
        deletedWith=vm["urn"],
    )
    return {"version": 3, "deployment": {"resources": [provider, node, vm, addon]}}


class Stack:
    def __init__(self):
        self.state, self.imports = state(), 0

    def export(self):
        return self.state

    def replace_state(self, export):
        self.state, self.imports = export, self.imports + 1


def test_a_node_goes_with_its_children_and_its_dependents_stay():
    before = state()
    provider, addon = resources_in(edit.without(before, edit.node_urns(before, ["cilium"])))
    assert addon == resource(
        "talos-proxmox:index:Addon",
        "cilium",
        dependencies=[provider["urn"]],
        propertyDependencies={"a": [], "b": None},
    )
    assert before == state()


def test_a_provider_takes_its_resources_along():
    left = edit.without(state(), [resources_in(state())[0]["urn"]])
    assert [each["type"].rpartition(":")[2] for each in resources_in(left)] == ["Vm", "Addon"]


def test_an_empty_state_stays_as_it_is():
    assert edit.without({"deployment": None}, ["urn"]) == {"deployment": None}


def test_each_edit_leaves_its_own_private_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    stack = Stack()
    less = partial(edit.without, urns=[resources_in(state())[1]["urn"]])
    first = edit_state(stack, RECORD, "remove", less)
    second = edit_state(
        stack, RECORD, "remove", lambda it: edit.with_proxmox_inputs(it, endpoint="new")
    )
    assert edit_state(stack, RECORD, "remove", less) is None
    assert (stack.imports, first != second, first.stat().st_mode & 0o777) == (2, True, 0o600)
    assert json.loads(first.read_text()) == state()
    assert resources_in(stack.state)[0]["inputs"] == {"endpoint": "new"}
