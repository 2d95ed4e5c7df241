"""`up`: Pulumi builds the cluster or applies edits, while we hold the lock."""

from collections.abc import Sequence

from cluster.clients.stack import PulumiStack
from cluster.operations.actions import pulumi
from cluster.operations.lock import lock_of
from cluster.operations.procedure import Action, Procedure, Unopened
from cluster.spec.load import Spec
from cluster.spec.tokens import Token


class NotApplied(Exception):
    """Pulumi refused, failed or was answered "no". It has said why, so this is not a Failed."""

    def __init__(self, status: int) -> None:
        self.status = status


def plan_up(spec: Spec, token: Token, stack: PulumiStack, flags: Sequence[str]) -> Procedure:
    """Return a procedure that asks nothing, since Pulumi shows its own preview and asks."""

    def apply() -> None:
        if status := pulumi.up(stack, spec, token, flags):
            raise NotApplied(status)

    return Procedure("up", Unopened(lock_of(stack)), [Action(apply)], question=None)
