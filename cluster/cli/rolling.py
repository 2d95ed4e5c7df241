"""`talos-upgrade`, `talos-upgrade-k8s`, `restart` and `evacuate`."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from cluster.cli.operating import (
    DryRunOption,
    NodesArgument,
    PoolOption,
    YesOption,
    confirm,
    opened,
    say,
    warn,
)
from cluster.cli.project import StackOption
from cluster.operations.live import LiveCluster, Node
from cluster.operations.recipes import evacuate as evacuation
from cluster.operations.recipes.restart import plan_restart
from cluster.operations.recipes.restart_new import nodes_to_restart, restart_plainly
from cluster.operations.recipes.upgrade import plan_upgrade
from cluster.operations.recipes.upgrade_kubernetes import plan_kubernetes_upgrade
from cluster.operations.roll_checks import Checked, check_roll
from cluster.operations.roll_steps import Roll
from cluster.operations.roller import Roller, Stopped
from cluster.spec.problems import Failed, Problem, Refused

ParallelOption = Annotated[
    int, typer.Option("--parallel", min=1, metavar="N", help="How many workers go at a time.")
]
SkipLonghornOption = Annotated[
    bool, typer.Option("--skip-longhorn", help="Do not wait for Longhorn's volumes to be healthy.")
]


def talos_upgrade(
    nodes: NodesArgument = None,
    pool: PoolOption = None,
    parallel: ParallelOption = 1,
    skip_longhorn: SkipLonghornOption = False,
    stack: StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
) -> None:
    """Bring nodes to the pinned Talos version and to their image's extensions, one by one.

    An image's name may follow the nodes. It must be the one that the config gives them.
    """
    with opened(stack) as cluster:
        Run(cluster, dry_run, yes, parallel, skip_longhorn).carry_out(
            lambda: plan_upgrade(cluster, nodes or (), pool or ()),
            idle="The nodes run the pinned Talos and their image's extensions.",
            after="Run `just up`, so that the machine configs name the new installer.",
        )


def talos_upgrade_k8s(
    parallel: ParallelOption = 1,
    skip_longhorn: SkipLonghornOption = False,
    stack: StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
) -> None:
    """Bring Kubernetes to the pinned version. Nodes with a staged config restart first."""
    with opened(stack) as cluster:
        Run(cluster, dry_run, yes, parallel, skip_longhorn).carry_out(
            lambda: plan_kubernetes_upgrade(cluster),
            idle=f"The nodes run Kubernetes {cluster.spec.versions.kubernetes}, as pinned.",
            after="Run `just up`, so that the stack records the new version.",
        )


def restart(
    nodes: NodesArgument = None,
    pool: PoolOption = None,
    parallel: ParallelOption = 1,
    skip_longhorn: SkipLonghornOption = False,
    stack: StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
) -> None:
    """Power-cycle nodes one by one; by default those with pending hardware or a staged config."""
    with opened(stack) as cluster:
        if not cluster.state.stack.api_answered:
            _restart_new(cluster, nodes_to_restart(cluster, nodes or (), pool or ()), dry_run, yes)
            return
        Run(cluster, dry_run, yes, parallel, skip_longhorn).carry_out(
            lambda: plan_restart(cluster, nodes or (), pool or ()),
            idle="No node waits for a restart.",
            after="If an address has changed, run `just up` and `just credentials`.",
        )


def _restart_new(cluster: LiveCluster, nodes: list[Node], dry_run: bool, yes: bool) -> None:
    if not nodes:
        say("Nothing to do. No node that answers waits for a restart.")
        return
    names = ", ".join(node.name for node in nodes)
    say(f"Plan: restart {names}, with no drain, since no `just up` has reached Kubernetes yet.")
    if dry_run:
        return
    confirm(yes)
    for node in nodes:
        restart_plainly(cluster, node)
    say("Done. Run `just up`.")


def evacuate(
    host: Annotated[str, typer.Argument(metavar="HOST", help="A Proxmox host.")],
    undo: Annotated[bool, typer.Option("--undo", help="Bring the host's nodes back.")] = False,
    parallel: ParallelOption = 1,
    skip_longhorn: SkipLonghornOption = False,
    stack: StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
) -> None:
    """Drain and stop a host's nodes for maintenance. `up` leaves them off."""
    with opened(stack) as cluster:
        if not undo:
            Run(cluster, dry_run, yes, parallel, skip_longhorn).carry_out(
                lambda: evacuation.plan_evacuation(cluster, host),
                idle=f"No node runs on {host}.",
                after=f"After the maintenance, run `just evacuate {host} --undo`.",
            )
            return
        if missed := evacuation.missed_control_planes(cluster, host):
            names = ", ".join(node.name for node in missed)
            say(f"Plan: start {names}, which etcd needs; then start and uncordon the others.")
            if dry_run:
                return
            confirm(yes)
            evacuation.bring_back_api(cluster, missed)
        Run(cluster, dry_run, yes or bool(missed), parallel, skip_longhorn).carry_out(
            lambda: evacuation.plan_return(cluster, host),
            idle=f"No node of {host} is out of service.",
            after="Edits that waited for these nodes apply with the next `just up`.",
        )


@dataclass(frozen=True)
class Run:
    cluster: LiveCluster
    dry_run: bool
    yes: bool
    parallel: int = 1
    skip_longhorn: bool = False

    def carry_out(self, plan: Callable[[], Roll], idle: str, after: str) -> None:
        roll = plan()
        for name, why in roll.left_out.items():
            warn(f"{name} is left out: it {why}.")
        if roll.is_empty:
            say("Nothing to do for the others." if roll.left_out else f"Nothing to do. {idle}")
            if not self.dry_run:
                roll.afterwards()
        else:
            checked = check_roll(self.cluster, roll)
            self._show(roll, checked)
            if self.dry_run:
                return
            confirm(self.yes, "Take the cluster down for that?" if checked.outage else "Go on?")
            # The question may have stood while someone else rolled.
            if not self.yes and _outline(plan()) != _outline(roll):
                raise Refused(Problem("the cluster has changed since the plan.", "Run this again."))
            self._roll(roll)
            say(f"Done. {after}")
        if roll.left_out and not self.dry_run:
            raise Failed(f"Left out: {', '.join(roll.left_out)}. See `just talos-health`.")

    def _show(self, roll: Roll, checked: Checked) -> None:
        print(f"Plan for the cluster {self.cluster.record.name}:")
        width = max((len(step.node.name) for step in checked.steps), default=0)
        for step in checked.steps:
            say(f"  {step.node.name:{width}}  {step.summary}")
        if roll.finale:
            say(f"  {roll.finale.summary}")
        if any(step.disrupts for step in roll.steps):
            say(
                "After an etcd snapshot, each node is drained first. Control planes go one at a "
                f"time, the leader last; workers {self.parallel} at a time."
            )
        for warning in checked.warnings:
            warn(warning)
        if checked.outage:
            warn("there is one control plane, so the Kubernetes API is away while it is down.")

    def _roll(self, roll: Roll) -> None:
        try:
            Roller(self.cluster, roll, self.parallel, not self.skip_longhorn).run()
        except Stopped as stop:
            names: dict[str, list[str]] = {}
            for name, state in stop.states.items():
                names.setdefault(state, []).append(name)
            say(f"\nThe roll has stopped.{' The nodes are left like this:' if names else ''}")
            for state, group in names.items():
                say(f"  {', '.join(group)}: {state}")
            say(
                "`just talos-health` shows more. To go on, mend the cause and run the same "
                f"`just {roll.recipe}` again: it skips what is done."
            )
            raise


def _outline(roll: Roll) -> list[object]:
    return [*((step.node.name, step.summary) for step in roll.steps), bool(roll.finale)]
