"""`restart` and `evacuate`."""

import pytest

from cluster.operations.procedure import Stopped
from cluster.operations.recipes import evacuate
from cluster.operations.recipes.restart import plan_restart
from cluster.spec.problems import Refused
from tests.operations.fakes import flat
from tests.support import GONE

WORKERS = ["worker-1", "worker-2", "worker-3"]


@pytest.fixture
def world(build):
    return build()


@pytest.fixture
def restart(world, carry_out):
    return lambda *nodes: carry_out(world, plan_restart, nodes, ())


def test_by_default_only_what_is_pending_restarts(world, restart, capsys):
    restart()
    assert world.log == []
    world.nodes["worker-1"].pending = ["memory"]
    world.nodes["cp-1"].staged_address = "10.0.0.11"
    world.readdress("worker-3", "10.0.0.33")
    restart()
    assert world.events("reboot") == ["cp-1", "worker-1", "worker-3"]
    assert world.nodes["worker-3"].address == "10.0.0.33"
    assert "worker-3  restart for address 10.0.0.33" in capsys.readouterr().out
    assert "Nothing to do." in flat(plan_restart(world.cluster(), (), ()).lines)


def test_what_is_still_pending_afterwards_stops_the_roll(world, restart):
    for name in WORKERS:
        world.nodes[name].pending = ["cores"]
    world.nodes["worker-1"].faults.add("stuck")
    with pytest.raises(Stopped, match="worker-1 has restarted, and still waits for cores"):
        restart()
    assert world.events("reboot") == ["worker-1"]


@pytest.mark.parametrize("moment", ["cordon", "reboot", "uncordon"])
def test_named_nodes_restart_once_across_an_interruption_and_again_later(world, restart, moment):
    def interrupt():
        raise KeyboardInterrupt

    world.triggers[moment, "worker-2"] = interrupt
    with pytest.raises(Stopped):
        restart(*WORKERS)
    restart(*WORKERS)
    assert (world.events("reboot"), world.cordoned()) == (WORKERS, [])
    restart(*WORKERS)
    assert world.events("reboot") == WORKERS * 2


def test_a_named_node_that_hangs_or_is_off_comes_back(world, restart):
    world.nodes["cp-2"].faults.add("dead")
    world.nodes["worker-1"].powered = False
    restart("cp-2", "worker-1")
    assert world.events("start") == ["worker-1", "cp-2"]
    assert all(node.is_up for node in world.nodes.values())


def test_a_healthy_control_plane_stays_up_while_another_is_down(world, restart):
    world.nodes["cp-2"].faults.add("dead")
    with pytest.raises(Refused, match="lose quorum without cp-1"):
        restart("cp-1")


def test_evacuation_follows_the_vms_and_keeps_them_off_until_undone(world, carry_out, restart):
    world.nodes["worker-3"].host = "pve2"
    world.kubernetes.add_pod("web", "cp-2")
    here = ["cp-2", "worker-2", "worker-3"]
    carry_out(world, evacuate.plan_evacuation, "pve2")
    assert [event for event, _ in world.log[1:5]] == ["cordon", "cordon", "cordon", "evict"]
    assert world.events("shutdown") == world.cordoned() == here
    assert [world.nodes[name].onboot for name in here] == [0, 0, 0]
    assert "Nothing to do." in flat(evacuate.plan_evacuation(world.cluster(), "pve2").lines)
    with pytest.raises(Refused, match="evacuate pve2 --undo"):
        restart("worker-2")
    with pytest.raises(Refused, match="lose quorum without cp-1"):
        carry_out(world, evacuate.plan_evacuation, "pve1")

    carry_out(world, evacuate.plan_return, "pve2")
    assert (sorted(world.events("start")), world.cordoned()) == (here, [])
    assert {node.onboot for node in world.nodes.values()} == {1}
    assert "Nothing to do." in flat(evacuate.plan_return(world.cluster(), "pve2").lines)


def test_a_host_with_two_of_three_control_planes_is_refused(world, carry_out):
    world.nodes["cp-3"].host = "pve1"
    with pytest.raises(Refused, match="lose quorum without cp-1 and cp-3"):
        carry_out(world, evacuate.plan_evacuation, "pve1")
    assert world.log == []


def test_a_lone_control_plane_stops_last_and_starts_first(build, carry_out):
    world = build({"controlplane/nodes/cp-2": GONE, "controlplane/nodes/cp-3": GONE})
    carry_out(world, evacuate.plan_evacuation, "pve1")
    assert world.events("shutdown") == ["worker-1", "cp-1"]
    # It could not be released without the API, and has expired by the end of the maintenance.
    world.kubernetes.lease = None
    carry_out(world, evacuate.plan_return, "pve1")
    assert (world.events("start"), world.cordoned()) == (["cp-1", "worker-1"], [])


@pytest.mark.parametrize(("host", "words"), [("pve22", "Did you mean `pve2`"), ("pve3", "offline")])
def test_a_host_that_is_unknown_or_offline_is_refused(world, host, words):
    world.offline_hosts.add("pve3")
    with pytest.raises(Refused, match=words):
        evacuate.plan_evacuation(world.cluster(), host)


def test_a_locked_vm_stops_a_restart_or_an_evacuation_before_any_drain(world, restart, carry_out):
    world.nodes["worker-2"].lock = "backup"
    with pytest.raises(Refused, match=r"worker-2 is locked \(backup\)"):
        restart(*WORKERS)
    with pytest.raises(Refused, match="qm unlock 112"):
        carry_out(world, evacuate.plan_evacuation, "pve2")
    assert world.log == []


def test_a_backup_that_begins_during_the_drain_leaves_the_node_in_service(world, restart):
    node = world.nodes["worker-1"]
    world.triggers["cordon", "worker-1"] = lambda: setattr(node, "lock", "backup")
    with pytest.raises(Stopped, match="is locked"):
        restart("worker-1")
    assert (world.events("reboot"), world.cordoned()) == ([], [])


def test_no_vm_is_stopped_that_proxmox_could_not_start_again(world, restart):
    world.proxmox.quorate = 0
    with pytest.raises(Refused, match="Proxmox has no quorum"):
        restart("worker-1")


def test_a_vm_that_is_out_of_reach_is_not_said_to_have_nothing_pending(world):
    world.offline_hosts.add("pve3")
    assert plan_restart(world.cluster(), (), ()).left_out.keys() == {"cp-3", "worker-3"}
