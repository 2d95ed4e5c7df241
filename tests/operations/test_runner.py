"""What the runner does for every recipe: the lock, the second look, and chains of recipes."""

import re

import pytest

from cluster.operations.procedure import Action, Procedure
from cluster.operations.recipes.remove import plan_removal
from cluster.operations.recipes.replace.replace import plan_replacement
from cluster.operations.recipes.restart import plan_restart
from cluster.spec.problems import Failed, Refused
from tests.operations import test_repair_decisions
from tests.operations.test_repair_decisions import kill, refused, remove, replace, run, take_out
from tests.support import ROOT, TOKENS

mortal = test_repair_decisions.build


@pytest.fixture
def world(mortal):
    return mortal()


def holder(world):
    return (world.kubernetes.lease or {}).get("spec", {}).get("holderIdentity")


def test_the_second_plan_is_made_under_the_lock_and_is_the_one_that_runs(world):
    cluster, holders, ran = world.cluster(), [], []

    def plan():
        holders.append(holder(world))
        number = len(holders)
        stage = Action(lambda: ran.append(number), ["the same line"])
        return Procedure("restart", cluster, [stage], [f"warning {number}"])

    shown = run(plan)
    assert ([bool(each) for each in holders], ran, holder(world)) == ([False, True], [2], None)
    assert shown == "the same line warning 1 warning 2"


def test_after_a_no_nothing_is_locked_or_changed(world):
    def decline(_):
        raise Refused

    take_out(world, "worker-1")
    cluster = world.cluster()
    with pytest.raises(Refused):
        run(lambda: plan_removal(cluster, ["worker-1"]), decline)
    assert (world.log, world.kubernetes.lease) == ([], None)


def test_a_node_that_dies_while_the_question_stands_is_not_removed_undrained(world):
    take_out(world, "worker-1")
    cluster = world.cluster()
    with refused(world, "(?s)changed since the plan.*No longer: drain it"):
        run(lambda: plan_removal(cluster, ["worker-1"]), lambda _: kill(world, "worker-1"))


def test_a_replacement_does_not_take_on_a_vm_that_vanished_since_the_plan(world):
    cluster = world.cluster()
    with refused(world, "Now: Replace worker-2"):
        run(
            lambda: plan_replacement(cluster, TOKENS, ["worker-1"]),
            lambda _: world.nodes.pop("worker-2"),
        )


def test_a_replacement_applies_no_edit_that_was_made_since_the_plan(world):
    cluster = world.cluster()
    with refused(world, "was edited after this run read it"):
        run(
            lambda: plan_replacement(cluster, TOKENS, ["worker-1"]),
            lambda _: world.project.edit({"workers/general/cores": 6}),
        )


def test_an_edit_during_the_drain_keeps_the_node_until_the_next_run(world):
    world.triggers["cordon", "worker-1"] = lambda: world.project.edit({"workers/general/cores": 6})
    with pytest.raises(Failed, match="edited during this run, so worker-1 was not deleted"):
        replace(world, "worker-1")
    assert world.nodes["worker-1"].is_up
    replace(world, "worker-1")
    assert world.events("build") == ["worker-1"]


def test_the_second_look_reads_the_state_again(world):
    take_out(world, "worker-1")
    cluster = world.cluster()
    with pytest.raises(Refused, match="worker-1") as refusal:
        run(lambda: plan_removal(cluster, ["worker-1"]), lambda _: remove(world, "worker-1"))
    assert "changed since the plan" not in str(refusal.value)
    assert "worker-1" not in cluster.nodes


def test_a_new_etcd_leader_changes_the_order_and_not_the_plan(world):
    cluster = world.cluster()
    run(lambda: plan_restart(cluster, ["cp-1", "cp-2"], ()), lambda _: world.members.reverse())
    assert sorted(world.events("reboot")) == ["cp-1", "cp-2"]


def test_several_recipes_run_under_one_lock(world):
    take_out(world, "worker-1")
    cluster = world.cluster()
    with cluster.lock.held("apply"):
        run(lambda: plan_removal(cluster, ["worker-1"]))
        assert "just apply" in holder(world)
        run(lambda: plan_restart(cluster, ["worker-2"], ()))
        assert "just apply" in holder(world)
    assert (world.events("delete-vm"), world.events("reboot")) == (["worker-1"], ["worker-2"])
    assert holder(world) is None


def test_the_recipe_in_the_manual_works(world):
    page = (ROOT / "docs/architecture.md").read_text()
    example = {}
    exec(re.search(r"(?s)## Writing a recipe.*?```python\n(.*?)```", page)[1], example)
    world.nodes["worker-2"].powered = False
    cluster = world.cluster()

    def start():
        return run(lambda: example["plan_start"](cluster, ["worker-1", "worker-2"]))

    assert start() == "Start worker-2: - start VM 112 - wait until it is healthy Done."
    assert start() == "Nothing to do."
    assert world.log == [("start", "worker-2")]
