"""`up`."""

from typing import Annotated

import typer

from cluster.cli import project
from cluster.cli.operating import DryRunOption, YesOption, runner
from cluster.clients.stack import PulumiStack
from cluster.operations.actions import pulumi
from cluster.operations.recipes.up import NotApplied, plan_up
from cluster.spec.tokens import PROXMOX_TOKEN


def up(
    more: Annotated[
        list[str] | None, typer.Argument(metavar="PULUMI_FLAG", help="Passed on to pulumi.")
    ] = None,
    stack: project.StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
) -> None:
    """Build the cluster, or apply edits. Never restarts, replaces or deletes a node."""
    target = PulumiStack(stack)
    spec, tokens = project.load_live(target)
    if dry_run:
        raise typer.Exit(pulumi.run_pulumi(target, spec, ["preview", *(more or [])]))
    arguments = [*(["--yes"] if yes else []), *(more or [])]
    try:
        runner(dry_run, yes).run(lambda: plan_up(spec, tokens[PROXMOX_TOKEN], target, arguments))
    except NotApplied as failure:
        raise typer.Exit(failure.status) from None
