"""The yardstick for a preview: the same resources from a stored plan, with no look at anything."""

import pickle
from pathlib import Path

from cluster.cli import project
from cluster.clients.stack import PulumiStack
from cluster.preflight import prepare
from cluster.state.stack_state import StackState

FOLDER = "literal"
PLAN_FILE = "plan.pickle"

_PROGRAM = f"""\
import pathlib
import pickle

from cluster.components.cluster import declare

declare(*pickle.loads(pathlib.Path({PLAN_FILE!r}).read_bytes()))
"""


def main() -> None:
    """Write a second program for the same stack. This runs inside the sandbox."""
    spec, tokens = project.load_live(PulumiStack())
    folder = Path(FOLDER)
    folder.mkdir()
    plan = prepare.live_plan(spec, tokens, StackState(PulumiStack().export_for_planning()))
    (folder / PLAN_FILE).write_bytes(pickle.dumps((plan, tokens)))
    (folder / "__main__.py").write_text(_PROGRAM)
    for shared in (".venv", "cluster", *map(str, Path().glob("Pulumi.*"))):
        (folder / shared).symlink_to(Path("..", shared))


if __name__ == "__main__":
    main()
