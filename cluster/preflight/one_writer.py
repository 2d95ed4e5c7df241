"""The program's half of the lock: an update may not run beside a recipe."""

import os
from datetime import UTC, datetime

from cluster.clients.backend import Backend
from cluster.clients.stack import PulumiStack, short_name
from cluster.observe import locks
from cluster.spec.problems import Problem, Refused
from cluster.state.stack_state import StackState


def refuse_other_writers(stack: PulumiStack, state: StackState) -> None:
    """Raise Refused if the cluster's lock is held, unless its holder started this update.

    Pulumi has locked the stack by now, so a recipe that comes later refuses in its turn.
    """
    backend, parent = Backend(stack), os.environ.get(locks.MARKER_VARIABLE)
    stacks, now = backend.stacks(), datetime.now(UTC)
    live = [each for each in locks.markers(stacks, backend.own_name(stacks), now) if each.is_live]
    if parent:
        if short_name(parent) in (each.name for each in live):
            return
        message = "the recipe that started this update no longer holds the cluster's lock."
        raise Refused(Problem(message, "Run that recipe again."))
    if live:
        raise Refused(live[0].holder.problem)
    if holder := locks.ask_lease_holder(locks.kubernetes_of(state), now):
        raise Refused(holder.problem)
