"""Silence is not death: what the reader, the report and the repairs make of missing answers."""

from dataclasses import replace as changed
from datetime import UTC, datetime

import pytest

from cluster.cli.reports import health_report, show_health
from cluster.clients.kubernetes import KubernetesIsLate
from cluster.clients.machine import EtcdMember
from cluster.clients.proxmox import ProxmoxIsLate
from cluster.clients.talosctl import MissedDeadline, NoConfig, TalosctlError
from cluster.observe.etcd import Etcd
from cluster.observe.nodes import Ask, read_nodes
from cluster.operations.actions.delete_node import DeletionOptions
from cluster.operations.recipes.replace.lone import (
    interrupted_lone_replacement,
    plan_lone_replacement,
)
from cluster.operations.reports.findings import findings
from cluster.operations.reports.health import look_at_health
from cluster.operations.witnesses import Sign, ask_about, ask_kubernetes
from cluster.plan.observed import Cause
from cluster.spec.problems import Failed, Refused
from tests.operations import test_repair_decisions as repairs
from tests.operations.fakes import Dialled, flat
from tests.operations.test_repair_decisions import PLANES, kill, refused, restore_from
from tests.support import ONE_NODE, TOKENS

build = repairs.build


def raising(error):
    def call(*_, **__):
        raise error

    return call


def mute(world, *names):
    """They run as before, and their answers do not reach us."""
    for name in names:
        world.nodes[name].faults.add("no-apid")


def mute_kubernetes(world):
    world.kubernetes.check_ready = raising(KubernetesIsLate("https://api does not answer"))


class Slow:
    """Dials the world, and lets the first questions about one address miss their deadline."""

    def __init__(self, world, address, misses):
        self.world, self.address, self.misses, self.missed = world, address, misses, 0

    def __call__(self, _through):
        return self

    def resources_at(self, addresses, kind):
        if self.address in addresses and self.missed < self.misses:
            self.missed += 1
            raise MissedDeadline("no answer within 5 s")
        return {at: Dialled(self.world, at).resources(kind) for at in addresses}


def read(world, dial, **options):
    return read_nodes([node.record for node in world.nodes.values()], dial, Ask.CONFIG, **options)


@pytest.fixture
def look(capsys):
    def run(world):
        cluster = world.cluster()
        seen = look_at_health(cluster)
        problems = findings(cluster.spec, seen, datetime.now(UTC))
        report = health_report("prod", seen, problems)
        show_health(report, problems)
        return report, flat(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("in_groups", [True, False])
def test_one_missed_deadline_silences_no_node(build, in_groups):
    world = build()
    live, silent = read(world, Slow(world, "10.0.0.12", misses=1), in_groups=in_groups)
    assert (live.keys(), silent) == (world.nodes.keys(), {})


@pytest.mark.parametrize(
    ("options", "deadlines"), [({}, 2), ({"in_groups": False}, 2), ({"away": ["cp-2"]}, 1)]
)
def test_a_dead_node_costs_two_deadlines_and_a_stopped_one_costs_one(build, options, deadlines):
    world = build()
    dial = Slow(world, "10.0.0.12", misses=99)
    _, silent = read(world, dial, **options)
    assert (list(silent), dial.missed) == (["cp-2"], deadlines)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (MissedDeadline("no answer within 5 s"), Cause.MISSED_DEADLINE),
        (NoConfig("the node has no config yet"), Cause.NO_CONFIG),
        (TalosctlError("dial tcp: connect: connection refused"), Cause.REFUSED),
        (TalosctlError("dial tcp: connect: no route to host"), Cause.UNREACHABLE),
        (TalosctlError("x509: certificate signed by unknown authority"), Cause.FOREIGN_CERTIFICATE),
    ],
)
def test_the_reader_says_why_a_node_is_silent(build, error, cause):
    world = build()
    world.nodes["cp-2"].resources = raising(error)
    assert world.cluster().observe().silent["cp-2"].cause is cause


def test_another_node_at_its_address_is_not_taken_for_it(build):
    world = build()
    world.nodes["cp-2"].address, world.nodes["worker-1"].address = "10.0.0.77", "10.0.0.12"
    silence = world.cluster().observe().silent["cp-2"]
    assert (silence.cause, silence.other_node) == (Cause.OTHER_NODE, "worker-1")


def test_a_cluster_whose_answers_all_come_late_is_not_called_unhealthy(build, look):
    world = build()
    mute(world, *world.nodes)
    report, said = look(world)
    assert (report["verdict"], report["etcd"]["quorum"]) == ("cannot tell", True)
    mute_kubernetes(world)
    for _ in ("with Proxmox", "without"):
        report, said = look(world)
        assert (report["verdict"], report["etcd"]["quorum"]) == ("cannot tell", None)
        assert said.strip().endswith("Cannot tell whether the cluster prod is healthy.")
        assert not any(word in said for word in ("no quorum", "LOSES", "restore", "replace"))
        world.proxmox.get = raising(ProxmoxIsLate("https://pve1 does not answer."))


@pytest.mark.parametrize("question", ["service", "etcd_status", "etcd_members"])
def test_any_late_answer_about_etcd_leaves_its_quorum_open(build, look, question):
    world = build()
    mute_kubernetes(world)
    for name in PLANES:
        setattr(world.nodes[name], question, raising(MissedDeadline("no answer within 5 s")))
    report, _ = look(world)
    assert (report["verdict"], report["etcd"]["quorum"]) == ("cannot tell", None)
    with refused(world, "cannot tell whether etcd has quorum"):
        restore_from(world)


def test_control_planes_that_are_silent_and_write_nothing_are_lost(build, look):
    world = build()
    kill(world, "cp-2", "cp-3")
    report, said = look(world)
    assert (report["verdict"], report["etcd"]["quorum"]) == ("unhealthy", False)
    assert "just restore FILE" in said


def test_a_peer_that_lists_the_members_vouches_for_the_quorum(build):
    world = build()
    mute(world, "cp-2", "cp-3")
    etcd = world.cluster().etcd()
    assert (etcd.quorum, etcd.has_quorum, etcd.unknown) == (True, False, {"cp-2", "cp-3"})


def test_an_offline_host_proves_nothing_to_a_proxmox_without_quorum(build):
    world = build()
    world.lose_host("pve3")
    signs = []
    for world.proxmox.quorate in (1, 0):
        signs.append(ask_about(world.cluster(), ["cp-3"], Etcd(), None)["cp-3"].sign)
    assert signs == [Sign.DOWN, Sign.NONE]


@pytest.mark.parametrize("witness", ["config", "vip", "peer", "kubernetes"])
def test_a_node_at_another_address_is_found(build, witness):
    world = build()
    address = "10.0.0.10" if witness == "vip" else "10.0.0.77"
    world.nodes["cp-2"].address = address
    etcd, manifests = Etcd(), ask_kubernetes(world.cluster())
    if witness == "config":
        world.project.edit({"controlplane/nodes/cp-2/ip": address})
    elif witness == "peer":
        etcd = Etcd((EtcdMember("2", "cp-2", f"https://{address}:2380"),))
    elif witness == "kubernetes":
        manifests["cp-2"]["status"]["addresses"] = [{"type": "InternalIP", "address": address}]
    evidence = ask_about(world.cluster(), ["cp-2"], etcd, manifests)["cp-2"]
    assert (evidence.sign, evidence.address) == (Sign.ELSEWHERE, address)


@pytest.mark.parametrize("server", ["10.0.0.10", "10.0.0.77"])
def test_restore_asks_kubernetes_at_the_vip_and_at_the_configs_address(build, server):
    world = build()
    mute(world, *PLANES)
    world.project.edit({"controlplane/nodes/cp-2/ip": "10.0.0.77"})
    silent, usual = type(world.kubernetes)(world), world.cluster
    silent.check_ready = raising(KubernetesIsLate("https://api does not answer"))

    def dial(*urls):
        return world.kubernetes if f"https://{server}:6443" in urls else silent

    world.cluster = lambda: changed(usual(), dial_kubernetes=dial)
    with refused(world, "still has quorum"):
        restore_from(world)


def test_restore_spares_a_silent_control_plane_although_a_worker_answers(build):
    world = build()
    kill(world, "cp-2", "cp-3")
    mute(world, "cp-1")
    with refused(world, "cp-1: Talos does not answer at 10.0.0.11, but its VM still writes"):
        restore_from(world)
    restore_from(world, force=True)
    assert world.events("delete-vm") == PLANES


def test_not_even_a_forced_restore_deletes_a_control_plane_that_answers_elsewhere(build):
    world = build()
    world.nodes["cp-1"].address = "10.0.0.77"
    world.project.edit({"controlplane/nodes/cp-1/ip": "10.0.0.77"})
    with refused(world, "it answers at 10.0.0.77"):
        restore_from(world, force=True)


def test_a_silent_node_that_still_runs_pods_is_not_deleted_as_a_dead_one(build):
    world = build()
    mute(world, "worker-1")
    with refused(world, "its kubelet still reports"):
        repairs.replace(world, "worker-1")
    repairs.replace(world, "worker-1", drains=False)
    assert world.events("delete-vm") == ["worker-1"]


def test_no_repair_advises_a_restore_for_silence(build):
    world = build()
    mute(world, "cp-1", "cp-2")
    repairs.take_out(world, "cp-3")
    with pytest.raises(Refused, match="cannot tell") as refusal:
        repairs.remove(world, "cp-3")
    assert "restore" not in str(refusal.value)


def test_a_rerun_does_not_restore_an_old_backup_over_a_silent_lone_control_plane(build):
    world = build(ONE_NODE)
    cluster = world.cluster()
    world.triggers["shutdown", "cp-1"] = repairs.interrupt
    with pytest.raises(Failed, match="just replace cp-1"):
        repairs.run(
            lambda: plan_lone_replacement(cluster, TOKENS, cluster.nodes["cp-1"], DeletionOptions())
        )
    assert interrupted_lone_replacement(world.cluster(), ["cp-1"])
    world.nodes["cp-1"].powered = True
    mute(world, "cp-1")
    mute_kubernetes(world)
    assert interrupted_lone_replacement(world.cluster(), ["cp-1"]) is None
