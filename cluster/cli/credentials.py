"""`credentials`."""

from pathlib import Path
from typing import Annotated

import typer

from cluster.cli import project
from cluster.clients.stack import PulumiStack
from cluster.operations.credentials import merge_credentials, new_credentials, write_credentials
from cluster.state.stack_state import StackState


def credentials(
    merge: Annotated[
        bool,
        typer.Option("--merge", help="Merge them into your own talosconfig and kubeconfig."),
    ] = False,
    stack: project.StackOption = None,
) -> None:
    """Write `talosconfig` and `kubeconfig`, good for a year and readable by you alone."""
    target = PulumiStack(stack)
    project.unlock(target)
    if merge:
        for path, context in merge_credentials(new_credentials(StackState.of(target))).items():
            print(f"Merged into {path}, whose current context is now {context}")
    else:
        for path in write_credentials(target, Path()):
            print(f"Wrote {path}")
