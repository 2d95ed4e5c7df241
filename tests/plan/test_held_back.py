"""What `up` says at its end."""

from dataclasses import replace

import pytest

from cluster.plan.deferred import HOLDS
from cluster.plan.held_back import held_back
from cluster.plan.observed import Cause, Silence
from tests.hardware import running_as_planned
from tests.support import empty_site, said, with_guest, with_live, without_answer


@pytest.fixture
def built(project):
    return running_as_planned(project.plan(empty_site()))


def remaining(project, before, after):
    holds = HOLDS.validate_json(HOLDS.dump_json(project.plan(before).holds))
    return held_back(project.spec(), after, holds)


def test_a_settled_cluster_has_nothing_held_back(project, built):
    assert remaining(project, built, built) == []


def test_a_node_that_was_passed_over_is_named_although_it_answers_again(project, built):
    before = with_guest(without_answer(built, "cp-2"), 111, lock="backup")
    lines = [f"{each.key}: {each.message}" for each in remaining(project, before, built)]
    assert lines == [
        "cp-1, cp-3: any edit to its machine config was not applied: etcd cannot count on cp-2.",
        "cp-2: any edit to its machine config was not applied: Talos does not answer.",
        "worker-1: any edit to its VM was not applied: the VM is locked (backup).",
    ]


def test_a_node_that_fell_silent_during_the_run_is_not_taken_for_settled(project, built):
    silent = {"cp-2": Silence(Cause.MISSED_DEADLINE, "10.0.0.12")}
    after = replace(without_answer(built, "cp-2"), silent=silent)
    assert "cp-2: does not answer" in said(remaining(project, built, after))


def test_each_difference_comes_with_the_command_that_ends_it(project, built):
    project.pin({"kubernetes": "v1.36.0"}).edit({"workers/general/nodes/worker-1/cores": 6})
    after = with_guest(built, 111, pending=("cores",), pending_values={"cores": "6"})
    after = with_guest(with_live(after, "cp-1", staged=True), 112, host="pve3")
    found = remaining(project, built, after)
    assert [(each.key, each.message) for each in found[:3]] == [
        ("cp-1", "a new machine config is staged."),
        ("worker-1", "`cores` is 4, not 6."),
        ("worker-2", "`host` is pve3, not pve2."),
    ]
    advice = ["just restart", "just restart", "Make the config say", "just talos-upgrade-k8s"]
    assert all(words in each.remedy for words, each in zip(advice, found, strict=True))
    assert found[3].key == ", ".join(built.nodes)
