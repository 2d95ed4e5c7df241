"""How long a query may take, and what happens when it takes longer."""

import os
from collections.abc import Callable
from typing import TypeVar

from cluster.spec.config import Timeouts
from cluster.spec.problems import Failed

T = TypeVar("T")

QUERY_VARIABLE = "TALOS_PROXMOX_QUERY_SECONDS"
"""It carries `timeouts.query` to the dynamic providers, which run in a process of Pulumi's."""

_LEAST_TO_CONNECT, _LEAST_TO_ANSWER = 3, 10


class Late(Failed):
    """No answer came in time. The server, the network or this machine may only be slow."""


def query_seconds() -> int:
    """Return the deadline for a client that was given none."""
    return int(os.environ.get(QUERY_VARIABLE) or Timeouts().query)


def http_deadlines(seconds: float) -> tuple[float, float]:
    """Return how long to wait for a connection, and how long for the answer."""
    return max(_LEAST_TO_CONNECT, seconds / 2), max(_LEAST_TO_ANSWER, seconds)


def again_if_late(query: Callable[[], T]) -> T:
    """Run a query that changes nothing, and once more if it misses its deadline."""
    try:
        return query()
    except Late:
        return query()
