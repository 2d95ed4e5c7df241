"""`restart`: a power cycle, since a reboot from within keeps the VM's old hardware."""

import contextlib
from collections.abc import Sequence

from cluster.clients.talosctl import TalosctlError
from cluster.operations import roll_checks
from cluster.operations.actions import gates, power
from cluster.operations.actions.annotations import RESTARTED_FROM, mark_on, set_mark
from cluster.operations.live import LiveCluster, Node, at_once
from cluster.operations.roll_steps import EVACUATE, RESTART, Effect, Roll, Step, finishing
from cluster.operations.running import Configured, read_config
from cluster.operations.selection import select_nodes
from cluster.plan.observed import Guest
from cluster.spec.problems import Failed, Problem, refuse_errors


def pending(node: Node, options: Sequence[str], configured: Configured | None) -> list[str]:
    """What a restart would apply. `options` are the VM's pending ones."""
    address = str(node.record.address.ip)
    if not (configured and configured.staged):
        return list(options)
    return [*options, "a staged config" if configured.address == address else f"address {address}"]


def plan_restart(cluster: LiveCluster, words: Sequence[str], pools: Sequence[str]) -> Roll:
    named = select_nodes(cluster, words, pools)
    chosen = named or list(cluster.nodes.values())
    start = roll_checks.begin(cluster, RESTART)
    # A node that hangs is the reason to name it, so that one is not waited for in vain.
    with contextlib.suppress(Failed) if named else contextlib.nullcontext():
        roll_checks.let_reboots_end(cluster, start, chosen)
    vms = cluster.vms()
    refuse_errors(filter(None, (_obstacle(node, vms.get(node.name), start) for node in named)))
    left_out = {}

    def plan(node: Node) -> Step | None:
        vm = vms.get(node.name)
        if vm and vm.status == "unknown":
            left_out[node.name] = f"is on {vm.host}, which is offline or does not answer"
            return None
        if vm is None or not power.is_running(cluster, node):
            return _start_step(cluster, node) if named else None
        options = power.pending_options(cluster, node, vm)
        try:
            waiting = pending(node, options, read_config(cluster, node))
            boot = cluster.talos(node).boot_id()
        except TalosctlError:
            if not named:
                left_out[node.name] = "does not answer; name it to cut its power and start it"
            return _start_step(cluster, node, hangs=True) if named else None
        restarted = mark_on(start.manifests.get(node.name), RESTARTED_FROM) not in (None, boot)
        if waiting or (named and not restarted):
            return restart_step(cluster, node, waiting, remember=bool(named))
        if start.is_unfinished(node):
            return finishing(node)
        if named:
            cluster.say(f"{node.name}: an earlier run that did not finish has restarted it")
        return None

    def forget_progress() -> None:
        for node in chosen:
            if named or mark_on(start.manifests.get(node.name), RESTARTED_FROM):
                set_mark(cluster, node.name, RESTARTED_FROM, None)

    steps = [step for step in at_once(plan, chosen) if step]
    return Roll(RESTART, steps, left_out=left_out, afterwards=forget_progress)


def _obstacle(node: Node, vm: Guest | None, start: roll_checks.Start) -> Problem | None:
    if vm is None:
        return Problem(f"{node.name} has no VM.", f"Run `just replace {node.name}`.")
    if vm.status == "unknown":
        message = f"{node.name} is on {vm.host}, which is offline or does not answer."
        return Problem(message, "Bring the host back.")
    if start.cordoned_by(node) == EVACUATE:
        return Problem(f"{node.name} is evacuated.", f"Run `just evacuate {vm.host} --undo`.")
    return None


def restart_step(
    cluster: LiveCluster, node: Node, waiting: Sequence[str], remember: bool = False
) -> Step:
    def act() -> None:
        boot = cluster.talos(node).boot_id()
        if remember:
            set_mark(cluster, node.name, RESTARTED_FROM, boot)
        power.power_cycle(cluster, node)
        gates.await_new_boot(cluster, node, boot, cluster.timeouts.boot)

    summary = f"restart for {', '.join(waiting)}" if waiting else "restart"
    return Step(
        node, summary, Effect.REBOOTS, act, lambda: _read_back(cluster, node), stops_vm=True
    )


def _start_step(cluster: LiveCluster, node: Node, hangs: bool = False) -> Step:
    def act() -> None:
        if hangs:
            power.shut_down(cluster, node, force=True)
        set_mark(cluster, node.name, RESTARTED_FROM, "off")
        power.start(cluster, node)
        gates.await_new_boot(cluster, node, "", cluster.timeouts.boot)

    if hangs:
        return Step(
            node,
            "it does not answer: stop it, by force if need be, and start it",
            Effect.REBOOTS,
            act,
            stops_vm=True,
        )
    return Step(node, "start its VM", Effect.RETURNS, act)


def _read_back(cluster: LiveCluster, node: Node) -> None:
    options = power.pending_options(cluster, node, power.own_vm(cluster, node))
    if waiting := pending(node, options, read_config(cluster, node)):
        raise Failed(f"{node.name} has restarted, and still waits for {', '.join(waiting)}.")
