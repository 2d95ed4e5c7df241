"""`up`: Pulumi builds the cluster or applies edits, while we hold the lock."""

import tempfile
from collections.abc import Callable, Sequence

from cluster.clients.stack import HOLDS_VARIABLE, PulumiStack
from cluster.operations.actions import pulumi
from cluster.operations.lock import lock_of
from cluster.operations.procedure import Action, Procedure, Unopened
from cluster.plan.deferred import HOLDS, Hold
from cluster.plan.held_back import held_back
from cluster.preflight import prepare
from cluster.spec.load import Spec
from cluster.spec.problems import Failed, Problem, Refused
from cluster.spec.tokens import Token
from cluster.state.stack_state import StackState


class NotApplied(Exception):
    """Pulumi refused, failed or was answered "no". It has said why, so this is not a Failed."""

    def __init__(self, status: int) -> None:
        self.status = status


def plan_up(
    spec: Spec,
    token: Token,
    stack: PulumiStack,
    flags: Sequence[str],
    report: Callable[[list[Problem]], None],
) -> Procedure:
    """Return a procedure that asks nothing, since Pulumi shows its own preview and asks.

    After a run that succeeds, `report` is given what remains to be done."""

    def apply() -> None:
        with tempfile.NamedTemporaryFile(prefix="talos-proxmox-") as holds:
            if status := pulumi.up(stack, spec, token, flags, {HOLDS_VARIABLE: holds.name}):
                raise NotApplied(status)
            report(_remaining(spec, token, stack, HOLDS.validate_json(holds.read() or "[]")))

    return Procedure("up", Unopened(lock_of(stack)), [Action(apply)], question=None)


def _remaining(
    spec: Spec, token: Token, stack: PulumiStack, holds: Sequence[Hold]
) -> list[Problem]:
    """Return what is left to do after the run.

    This takes another look, since only the nodes know which of the run's edits they have staged."""
    try:
        return held_back(spec, prepare.observe(spec, token, StackState.of(stack)), holds)
    except (Failed, Refused) as failure:
        why = failure.problems[0].message if isinstance(failure, Refused) else failure
        message = f"what remains is unknown, because a last look at the cluster failed: {why}"
        return [Problem(message, "Run `just talos-health`.", warning=True)]
