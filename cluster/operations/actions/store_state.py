"""Storing an edited state, with a copy of it as it was."""

import json
from collections.abc import Callable
from pathlib import Path

from cluster.clients.private import write_private
from cluster.clients.stack import PulumiStack
from cluster.operations.actions.snapshots import backup_folder, prune, timestamp
from cluster.plan.records import ClusterRecord
from cluster.state.stack_state import StackState

_COPIES_KEPT = 30


def save_copy(state: StackState, record: ClusterRecord, recipe: str) -> Path:
    """Write a file that `pulumi stack import --file` takes back. Its secrets stay encrypted."""
    folder, stamp = backup_folder(record), timestamp()
    earlier = len(list(folder.glob(f"state-{stamp}-*.json")))
    file = folder / f"state-{stamp}-{earlier + 1}-before-{recipe}.json"
    write_private(file, json.dumps(state.export, indent=1))
    prune(folder, "state-*.json", _COPIES_KEPT)
    return file


def edit_state(
    stack: PulumiStack, record: ClusterRecord, recipe: str, edit: Callable[[StackState], StackState]
) -> Path | None:
    """Edit the stored state. Return a file with the old one, or None if `edit` changed nothing."""
    before = StackState.of(stack, secrets=False)
    after = edit(before)
    if after == before:
        return None
    file = save_copy(before, record, recipe)
    stack.replace_state(after.export)
    return file
