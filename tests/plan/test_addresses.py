from dataclasses import replace

from cluster.plan.addresses import addresses_to_take
from tests.support import (
    ONE_NODE,
    after_building,
    empty_site,
    node_of,
    said,
    with_guest,
    with_live,
    without_answer,
)

IP = "workers/general/nodes/worker-1/ip"
VIP = "proxmox/network/cluster/kubeapi_vip"


def moving(project, built):
    """Observed after a run that staged 10.0.0.31 on worker-1."""
    staged = after_building(project.edit({IP: "10.0.0.31"}).plan(built))
    return with_live(staged, "worker-1", address="10.0.0.21", staged=True)


def test_a_new_address_is_staged_at_the_old_one(project, built):
    plan = project.edit({IP: "10.0.0.31"}).plan(built)
    node = node_of(plan, "worker-1")
    assert (node.ip, str(node.record.address), node.is_moving) == (
        "10.0.0.21",
        "10.0.0.31/24",
        True,
    )
    assert "pending until it restarts: the address 10.0.0.31" in said(plan.warnings)


def test_a_staged_move_shows_no_further_diff(project, built):
    staged = moving(project, built)
    assert node_of(project.plan(staged), "worker-1").record == staged.stack.nodes["worker-1"].record


def test_the_old_address_is_forgotten_once_the_node_answers_at_the_new(project, built):
    restarted = with_live(moving(project, built), "worker-1", address="10.0.0.31", staged=False)
    plan = project.plan(restarted)
    assert node_of(plan, "worker-1").record.known_addresses == ("10.0.0.31",)
    assert plan.warnings == ()


def test_a_move_that_is_taken_back_is_remembered_while_it_is_staged(project, built):
    staged = moving(project, built)
    node = node_of(project.edit({IP: "10.0.0.21"}).plan(staged), "worker-1")
    assert (node.record.known_addresses, node.is_moving) == (("10.0.0.21", "10.0.0.31"), False)


def test_a_node_that_is_away_keeps_its_address_on_record(project, built):
    project.edit({IP: "10.0.0.31"})
    for away in (without_answer(built, "worker-1"), with_guest(built, 111, host="pve2")):
        assert node_of(project.plan(away), "worker-1").record.known_addresses == ("10.0.0.21",)


def test_two_nodes_cannot_swap_addresses(project, built):
    project.edit({IP: "10.0.0.22", "workers/general/nodes/worker-2/ip": "10.0.0.21"})
    assert "10.0.0.22, for worker-1, still belongs to worker-2" in said(project.problems(built))


def test_the_node_that_is_the_endpoint_cannot_move(project):
    built = after_building(project.edit(ONE_NODE).plan(empty_site()))
    project.edit({"controlplane/nodes/cp-1/ip": "10.0.0.31"})
    assert "that address is the cluster's endpoint" in said(project.problems(built))


def test_the_endpoint_does_not_move_without_a_node_that_is_away(project, built):
    problem = project.edit({VIP: "10.0.0.9"}).problem(without_answer(built, "worker-2"))
    assert "worker-2 would not follow" in problem.message


def test_only_addresses_that_are_new_get_probed_and_one_that_answers_is_named(project, built):
    assert addresses_to_take(project.spec(), built) == []
    project.edit({"workers/general/nodes/worker-4": {"ip": "10.0.0.24"}, VIP: "10.0.0.9"})
    assert addresses_to_take(project.spec(), built) == ["10.0.0.24", "10.0.0.9"]
    plan = project.plan(replace(built, taken_addresses=frozenset({"10.0.0.24"})))
    assert "already answers at 10.0.0.24, the address for worker-4" in said(plan.warnings)
