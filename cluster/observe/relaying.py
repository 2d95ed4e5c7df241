"""Asking many nodes. Each talosctl costs a process, so one control plane asks for a group."""

import contextlib
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from cluster.clients.talosctl import TalosctlError

Node = TypeVar("Node")
Answer = TypeVar("Answer")

GROUP = 30


def ask_in_groups(
    nodes: Sequence[Node],
    relayed: Sequence[Node],
    together: Callable[[Sequence[Node]], dict[str, Answer]],
    alone: Callable[[Node], dict[str, Answer]],
) -> dict[str, Answer]:
    """One dead node fails its whole group, whose nodes are then asked alone. So only those that
    are likely to answer should be `relayed`."""
    groups = [relayed[start : start + GROUP] for start in range(0, len(relayed), GROUP)]
    groups += ([node] for node in nodes if node not in relayed)
    with ThreadPoolExecutor(len(nodes) + len(groups) + 1) as pool:

        def ask(group: Sequence[Node]) -> list[dict[str, Answer]]:
            if len(group) > 1:
                with contextlib.suppress(TalosctlError):
                    return [together(group)]
            return list(pool.map(alone, group))

        parts = [part for answers in pool.map(ask, groups) for part in answers]
    return {name: answer for part in parts for name, answer in part.items()}
