"""What the commands for a built cluster share: their options, the cluster, and the question."""

import contextlib
import signal
import sys
from collections.abc import Iterator
from typing import Annotated

import typer

from cluster.cli import project
from cluster.clients.stack import PulumiStack
from cluster.operations.live import LiveCluster, live_cluster
from cluster.spec.problems import Problem, Refused
from cluster.spec.tokens import PROXMOX_TOKEN

DryRunOption = Annotated[bool, typer.Option("--dry-run", help="Show the plan, and stop.")]
YesOption = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]
NodesArgument = Annotated[
    list[str] | None, typer.Argument(metavar="[NODE]...", help="Names or addresses.")
]
PoolOption = Annotated[
    list[str] | None, typer.Option("--pool", help="A worker pool, or `controlplane`.")
]


@contextlib.contextmanager
def opened(stack: str | None) -> Iterator[LiveCluster]:
    """The stack's cluster. SIGTERM and a closed terminal count as Ctrl-C meanwhile."""
    target = PulumiStack(stack)
    spec, tokens = project.load_live(target)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        # nohup has asked for SIGHUP to be ignored.
        if signal.getsignal(ending) is not signal.SIG_IGN:
            signal.signal(ending, signal.default_int_handler)
    with live_cluster(spec, tokens[PROXMOX_TOKEN], target) as cluster:
        yield cluster


def confirm(yes: bool, question: str = "Go on?") -> None:
    """Raise Refused unless the user agrees."""
    if not yes and _answer(f"{question} [y/N] ").lower() not in ("y", "yes"):
        raise Refused(Problem("that was not a yes.", "Answer `y`, or pass --yes."))


def confirm_by_name(yes: bool, what: str, name: str) -> None:
    """For what cannot be undone. `what` is, say, "the cluster's name"."""
    if not yes and _answer(f"Type {what} to go on: ") != name:
        raise Refused(Problem(f"that is not `{name}`.", "Type the name, or pass --yes."))


def warn(warning: object) -> None:
    sys.stdout.flush()
    print(f"warning: {warning}", file=sys.stderr, flush=True)


def _answer(question: str) -> str:
    print(question, end="", flush=True)
    return sys.stdin.readline().strip()
