"""`remove`, `replace`, `backup`, `restore` and `destroy`."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Protocol

import typer

from cluster.cli import project
from cluster.cli.operating import (
    DryRunOption,
    YesOption,
    confirm,
    confirm_by_name,
    heed_signals,
    opened,
    say,
    warn,
)
from cluster.clients.stack import PulumiStack
from cluster.operations.actions import snapshots
from cluster.operations.actions.repairing import Outline
from cluster.operations.actions.volume_loss import DROP_FLAG
from cluster.operations.backup_file import read_backup
from cluster.operations.recipes.backup import back_up, healthy_etcd
from cluster.operations.recipes.destroy import plan_destruction
from cluster.operations.recipes.remove import plan_removal
from cluster.operations.recipes.replace import plan_replacement
from cluster.operations.recipes.replace_lone import (
    interrupted_lone_replacement,
    lone_control_plane,
    plan_lone_replacement,
)
from cluster.operations.recipes.restore import state as restore_state
from cluster.operations.recipes.restore.restore import planned_restoration
from cluster.spec.problems import Problem, Refused

NodesArgument = Annotated[list[str], typer.Argument(metavar="NODE...", help="Names or addresses.")]
NoDrainOption = Annotated[
    bool, typer.Option("--no-drain", help="Evict nothing: its pods die with the node.")
]
DropOption = Annotated[
    bool, typer.Option(DROP_FLAG, help="Go on although a Longhorn volume loses its data.")
]


class Work(Protocol):
    @property
    def outline(self) -> Outline: ...

    def carry_out(self) -> None: ...


def remove(
    nodes: NodesArgument,
    no_drain: NoDrainOption = False,
    drop_last_replica: DropOption = False,
    stack: project.StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
) -> None:
    """Delete nodes that were taken out of the config."""
    with opened(stack) as cluster:
        work = plan_removal(cluster, nodes, not no_drain, drop_last_replica)
        _offer(work, dry_run, lambda: confirm(yes))


def replace(
    nodes: NodesArgument,
    no_drain: NoDrainOption = False,
    drop_last_replica: DropOption = False,
    again: Annotated[
        bool, typer.Option("--again", help="Also delete a VM that an unfinished run has built.")
    ] = False,
    stack: project.StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
) -> None:
    """Rebuild nodes, dead or alive, as the config describes them."""
    with opened(stack) as cluster:
        if file := interrupted_lone_replacement(cluster, nodes):
            restore(file, force=True, stack=stack, dry_run=dry_run, yes=yes)
            return
        _, tokens = project.load_live(cluster.stack)
        work: Work
        if node := lone_control_plane(cluster, nodes):
            work = plan_lone_replacement(cluster, tokens, node, drop_last_replica)
        else:
            work = plan_replacement(cluster, tokens, nodes, not no_drain, again, drop_last_replica)
        _offer(work, dry_run, lambda: confirm(yes))


def backup(
    to: Annotated[
        Path | None,
        typer.Option("--to", file_okay=False, help="The folder; by default in .backups."),
    ] = None,
    keep: Annotated[
        int, typer.Option("--keep", min=1, help="How many of this cluster's backups to keep there.")
    ] = snapshots.KEPT,
    stack: project.StackOption = None,
    dry_run: DryRunOption = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Has no effect: it never asks.")] = False,
) -> None:
    """Save etcd and the stack's encrypted state in one file."""
    with opened(stack) as cluster:
        etcd = healthy_etcd(cluster)
        say(
            f"Backing up etcd from {min(etcd.healthy)}, and the stack, "
            f"into {to or snapshots.FOLDER}. The last {keep} backups are kept."
        )
        if etcd.troubles:
            warn(f"{etcd}.")
        if not dry_run:
            print(f"Wrote {back_up(cluster, etcd, to, keep)}")


def restore(
    file: Annotated[Path, typer.Argument(help="A backup, or an etcd snapshot of this cluster.")],
    force: Annotated[
        bool, typer.Option("--force", help="Wipe etcd although it has quorum, or may get it back.")
    ] = False,
    state_only: Annotated[
        bool, typer.Option("--state-only", help="Replace the stack's state, and touch no node.")
    ] = False,
    stack: project.StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
) -> None:
    """Bring back what is lost: every control plane, the stack's state, or both."""
    if force and state_only:
        raise Refused(
            Problem("--force wipes etcd, and --state-only does not.", "Pass one of them.")
        )
    heed_signals()
    with read_backup(file) as saved:
        target = restore_state.stack_for(saved, stack)
        project.unlock(target)
        with contextlib.chdir(restore_state.as_project(saved)):
            project.unlock(target)
        destination = restore_state.find_destination(saved, target, state_only)
        with planned_restoration(saved, destination, force, state_only) as work:
            work.cluster.say = say
            if work.recovery and not work.recovery.only_finishes:
                _offer(work, dry_run, lambda: _confirm_cluster(yes, work.cluster.record.name))
            else:
                _offer(work, dry_run, lambda: confirm(yes))


def destroy(
    stack: project.StackOption = None, dry_run: DryRunOption = False, yes: YesOption = False
) -> None:
    """Delete the cluster's VMs, their disks, its images and its keys."""
    target = PulumiStack(stack)
    spec, tokens = project.load_live(target)
    heed_signals()
    if work := plan_destruction(spec, tokens, target):
        _offer(work, dry_run, lambda: _confirm_cluster(yes, work.name))
    else:
        print("This stack holds no cluster.")


def _confirm_cluster(yes: bool, name: str) -> None:
    confirm_by_name(yes, "the cluster's name", name)


def _offer(work: Work, dry_run: bool, ask: Callable[[], None]) -> None:
    outline = work.outline
    say("\n".join(outline.lines))
    for warning in outline.warnings:
        warn(warning)
    _show_leftovers(outline, "This leaves behind:")
    if not dry_run:
        ask()
        work.carry_out()
        _show_leftovers(outline, "Left for you to clean up:")


def _show_leftovers(outline: Outline, heading: str) -> None:
    # Not wrapped: these are commands to copy.
    if outline.leftovers:
        print(heading, *outline.leftovers, sep="\n", flush=True)
