"""`talos-upgrade`, `talos-upgrade-k8s`, `restart` and `evacuate`."""

from typing import Annotated

import typer

from cluster.cli.operating import (
    DryRunOption,
    NodesArgument,
    PoolOption,
    SkipLonghornOption,
    YesOption,
    opened,
    runner,
)
from cluster.cli.project import StackOption
from cluster.operations.recipes.evacuate import plan_evacuation, plan_return
from cluster.operations.recipes.restart import plan_restart
from cluster.operations.recipes.upgrade import plan_upgrade
from cluster.operations.recipes.upgrade_kubernetes import plan_kubernetes_upgrade
from cluster.operations.roller import Pace

ParallelOption = Annotated[
    int, typer.Option("--parallel", min=1, metavar="N", help="How many workers go at a time.")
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
    pace = Pace(parallel, not skip_longhorn)
    with opened(stack) as cluster:
        runner(dry_run, yes, stack).run(
            lambda: plan_upgrade(cluster, nodes or (), pool or (), pace)
        )


def talos_upgrade_k8s(
    parallel: ParallelOption = 1,
    skip_longhorn: SkipLonghornOption = False,
    stack: StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
) -> None:
    """Bring Kubernetes to the pinned version. Nodes with a staged config restart first."""
    pace = Pace(parallel, not skip_longhorn)
    with opened(stack) as cluster:
        runner(dry_run, yes, stack).run(lambda: plan_kubernetes_upgrade(cluster, pace))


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
    pace = Pace(parallel, not skip_longhorn)
    with opened(stack) as cluster:
        runner(dry_run, yes, stack).run(
            lambda: plan_restart(cluster, nodes or (), pool or (), pace)
        )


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
    pace = Pace(parallel, not skip_longhorn)
    plan = plan_return if undo else plan_evacuation
    with opened(stack) as cluster:
        runner(dry_run, yes, stack).run(lambda: plan(cluster, host, pace))
