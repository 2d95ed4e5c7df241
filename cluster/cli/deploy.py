"""`up`, `credentials` and `destroy`."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from cluster.cli import project
from cluster.clients.stack import PulumiStack
from cluster.operations import deploy
from cluster.operations.credentials import write_credentials
from cluster.spec.problems import Problem, Refused
from cluster.spec.tokens import PROXMOX_TOKEN
from cluster.survey import prepare

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and stop.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]


def up(
    more: Annotated[list[str] | None, typer.Argument(help="Passed on to pulumi.")] = None,
    stack: project.StackOption = None,
    dry_run: DryRunOption = False,
    yes: YesOption = False,
) -> None:
    """Build the cluster, or apply edits. Never restarts, replaces or deletes a node."""
    target = PulumiStack(stack)
    spec, tokens = project.load_live(target)
    if dry_run:
        raise typer.Exit(deploy.run_pulumi(target, spec, ["preview", *(more or [])]))
    arguments = [*(["--yes"] if yes else []), *(more or [])]
    raise typer.Exit(deploy.up(target, spec, tokens[PROXMOX_TOKEN], arguments))


def credentials(stack: project.StackOption = None) -> None:
    """Write `talosconfig` and `kubeconfig` into the project, readable by you alone."""
    target = PulumiStack(stack)
    project.unlock(target)
    for path in write_credentials(target, Path()):
        print(f"Wrote {path}")


def destroy(
    stack: project.StackOption = None, dry_run: DryRunOption = False, yes: YesOption = False
) -> None:
    """Delete the cluster's VMs, their disks, its images and its keys."""
    target = PulumiStack(stack)
    spec, tokens = project.load_live(target)
    observed = prepare.observe(spec, tokens[PROXMOX_TOKEN], target)
    record = observed.stack.record
    if record is None:
        print("This stack holds no cluster.")
        return
    deploy.check_destroyable(observed)
    print(f"This deletes the cluster {record.name}, with all data on these VMs' own disks:")
    for name, node in sorted(observed.built.items()):
        if vm := observed.own_vm(name):
            print(f"  {name}: VM {node.record.vmid} on {vm.host}")
    print(f"CSI volumes stay. List them with: pvesm list STORAGE --vmid {record.csi_owner}")
    if dry_run:
        return
    if not yes and _answer("Type the cluster's name to go on: ") != record.name:
        raise Refused(Problem(f"that is not `{record.name}`.", "Type the name, or pass --yes."))
    raise typer.Exit(deploy.destroy(target, spec))


def _answer(question: str) -> str:
    print(question, end="", flush=True)
    return sys.stdin.readline().strip()
