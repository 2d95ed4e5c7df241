"""`up`."""

from typing import Annotated

import typer

from cluster.cli import project
from cluster.cli.operating import DryRunOption, YesOption, runner, say
from cluster.clients.stack import PulumiStack
from cluster.operations.actions import pulumi
from cluster.operations.recipes.up import NotApplied, plan_up
from cluster.spec.problems import Problem, Refused
from cluster.spec.tokens import PROXMOX_TOKEN

DIFFERENCES_REMAIN = 3


def up(
    more: Annotated[
        list[str] | None, typer.Argument(metavar="PULUMI_FLAG", help="Passed on to pulumi.")
    ] = None,
    stack: project.StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
    exit_code: Annotated[
        bool, typer.Option("--exit-code", help="Exit with 3 if differences remain, or may.")
    ] = False,
) -> None:
    """Build the cluster, or apply edits. Never restarts, replaces or deletes a node."""
    if dry_run and exit_code:
        message = "--exit-code tells what a run has left undone, and --dry-run makes no run."
        raise Refused(Problem(message, "Leave one of them out."))
    target = PulumiStack(stack)
    spec, tokens = project.load_live(target)
    if dry_run:
        raise typer.Exit(pulumi.run_pulumi(target, spec, ["preview", *(more or [])]))
    arguments = [*(["--yes"] if yes else []), *(more or [])]
    token, remaining = tokens[PROXMOX_TOKEN], list[Problem]()
    try:
        runner(dry_run, yes, stack).run(
            lambda: plan_up(spec, token, target, arguments, remaining.extend)
        )
    except NotApplied as failure:
        raise typer.Exit(failure.status) from None
    if remaining:
        say("Held back:")
    for problem in remaining:
        say(str(problem))
    if remaining and exit_code:
        raise typer.Exit(DIFFERENCES_REMAIN)
