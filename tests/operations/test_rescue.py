"""No control plane is deleted or wiped before etcd is saved, as long as a member answers."""

from pathlib import Path

import pytest

from cluster.operations.actions import pulumi
from cluster.spec.problems import Failed
from tests.operations import test_repair_decisions
from tests.operations.test_repair_decisions import (
    PLANES,
    destroy,
    kill,
    remove,
    replace,
    restore_from,
    take_out,
)

mortal = test_repair_decisions.build


@pytest.fixture
def world(mortal, monkeypatch):
    monkeypatch.setattr(pulumi, "run_pulumi", lambda *_: 0)
    return mortal()


def removing(world, forced):
    take_out(world, "cp-3")
    return remove(world, "cp-3", forced=forced)


def replacing(world, forced):
    return replace(world, "cp-3", forced=forced)


def restoring(world, forced):
    """The only member that answers has no quorum, and is itself deleted."""
    kill(world, "cp-1", "cp-2")
    take_out(world, "cp-3")
    return restore_from(world, force=forced)


RECIPES = pytest.mark.parametrize("recipe", [removing, replacing, restoring, destroy])


@RECIPES
def test_etcd_is_saved_before_anything_else_and_the_plan_says_so(world, recipe):
    assert "a snapshot of etcd as it is now is saved and kept in .backups" in recipe(world, False)
    assert world.log[0][0] == "snapshot"
    assert "cp-3" in world.events("delete-vm")
    assert len(list(Path(".backups").glob("*/etcd-*.snapshot"))) == 1


@RECIPES
def test_a_failed_snapshot_stops_the_run_unless_it_is_forced(world, recipe, monkeypatch):
    for name in PLANES:
        world.nodes[name].faults.add("rot")
    with pytest.raises(Failed, match=r"(?s)its checksum.*--force goes on without"):
        recipe(world, False)
    assert {event for event, _ in world.log} == {"snapshot"}
    monkeypatch.setattr(f"{__name__}.take_out", lambda *_: None)
    recipe(world, True)
    assert "cp-3" in world.events("delete-vm")


def test_a_cluster_that_answers_nothing_can_still_be_destroyed(world):
    kill(world, *world.nodes)
    shown = destroy(world)
    assert "No etcd member answers" in shown
    assert "Kubernetes does not say which volumes" in shown
    assert world.nodes == {}
