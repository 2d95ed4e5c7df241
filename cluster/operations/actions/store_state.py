"""Storing an edited state, with a copy of it as it was."""

import copy
import json
from collections.abc import Callable
from pathlib import Path

from cluster.clients.private import write_private
from cluster.clients.stack import Export, PulumiStack
from cluster.operations.actions.snapshots import backup_folder, prune, timestamp
from cluster.plan.records import ClusterRecord

_COPIES_KEPT = 30


def save_copy(export: Export, record: ClusterRecord, recipe: str) -> Path:
    """`pulumi stack import --file` takes it back. Its secrets stay encrypted."""
    folder, stamp = backup_folder(record), timestamp()
    earlier = len(list(folder.glob(f"state-{stamp}-*.json")))
    file = folder / f"state-{stamp}-{earlier + 1}-before-{recipe}.json"
    write_private(file, json.dumps(export, indent=1))
    prune(folder, "state-*.json", _COPIES_KEPT)
    return file


def edit_state(
    stack: PulumiStack, record: ClusterRecord, recipe: str, edit: Callable[[Export], Export]
) -> Path | None:
    """Return the copy of the state as it was, or None if `edit` changed nothing."""
    before = stack.export()
    after = edit(copy.deepcopy(before))
    if after == before:
        return None
    file = save_copy(before, record, recipe)
    stack.replace_state(after)
    return file
