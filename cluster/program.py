"""The Pulumi program: load, observe, plan, and only then declare.

Most imports come late, so that loading them and looking at the site overlap.
"""

import contextvars
import importlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import pulumi

from cluster.clients.stack import (
    FINGERPRINT_VARIABLE,
    HOLDS_VARIABLE,
    REBUILD_VARIABLE,
    REFUSAL_VARIABLE,
    Export,
    PulumiStack,
)
from cluster.spec.problems import Failed, Refused

if TYPE_CHECKING:
    from cluster.plan.model import ClusterPlan
    from cluster.spec.tokens import Token

_SELF_MANAGED_BACKEND = "organization"
_SLOW_MODULES = ("cluster.components.cluster", "pulumi_kubernetes.helm.v3.Release")


def planned() -> tuple["ClusterPlan", dict[str, "Token"]]:
    """Run the preflight on this stack's settings, and return what `TalosCluster` takes."""
    # Never catch and return: a program that declares nothing deletes what it can.
    try:
        with ThreadPoolExecutor(2) as pool:
            export = pool.submit(PulumiStack(_stack_name()).export_for_planning)
            # Before the threads part, so that no module is loaded by both at once.
            importlib.import_module("cluster.preflight.prepare")
            preparing = pool.submit(contextvars.copy_context().run, _prepare, export)
            for module in _SLOW_MODULES:
                importlib.import_module(module)
        plan, tokens = preparing.result()
    except Refused as refusal:
        if marker := os.environ.get(REFUSAL_VARIABLE):
            Path(marker).touch()
        raise pulumi.RunError(str(refusal)) from None
    except Failed as failure:
        raise pulumi.RunError(str(failure)) from None
    for warning in plan.warnings:
        pulumi.log.warn(str(warning))
    return plan, tokens


def main() -> None:
    plan, tokens = planned()
    from cluster.components.cluster import declare

    declare(plan, tokens)


@dataclass(frozen=True)
class _Settings(Mapping[str, str | None]):
    """The stack's config, which Pulumi hands out only key by key."""

    usual: tuple[str, ...]

    def __getitem__(self, key: str) -> str | None:
        return pulumi.Config().get(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self.usual)

    def __len__(self) -> int:
        return len(self.usual)


def _prepare(export: Future[Export]) -> tuple["ClusterPlan", dict[str, "Token"]]:
    from cluster.observe.locks import MARKER_VARIABLE
    from cluster.observe.proxmox import check_plugin_trust
    from cluster.plan.deferred import HOLDS
    from cluster.preflight import addon_charts, one_writer, prepare
    from cluster.spec.fingerprint import refuse_edits
    from cluster.spec.tokens import PROXMOX_TOKEN, TOKEN_KEYS
    from cluster.state.stack_state import StackState

    settings = _Settings((*prepare.FILE_KEYS, *TOKEN_KEYS))
    spec, tokens = prepare.load(*prepare.files(settings), settings)
    # Pulumi runs us again after its question, and the files may have changed while that stood.
    if earlier := os.environ.get(FINGERPRINT_VARIABLE):
        refuse_edits(spec, earlier)
    state = StackState(export.result())
    # This comes before the look at the site, which a recipe might still change.
    if not pulumi.runtime.is_dry_run():
        one_writer.refuse_other_writers(PulumiStack(_stack_name()), state)
    rebuilding, caught_up = REBUILD_VARIABLE in os.environ, MARKER_VARIABLE in os.environ
    plan = prepare.live_plan(spec, tokens, state, rebuilding=rebuilding, caught_up=caught_up)
    check_plugin_trust(spec, tokens[PROXMOX_TOKEN], plan.proxmox_url)
    addon_charts.fetch_copies(plan, tokens)
    if report := os.environ.get(HOLDS_VARIABLE):
        Path(report).write_bytes(HOLDS.dump_json(plan.holds))
    return plan, tokens


def _stack_name() -> str:
    organization, stack = pulumi.get_organization(), pulumi.get_stack()
    if organization == _SELF_MANAGED_BACKEND:
        return stack
    return f"{organization}/{pulumi.get_project()}/{stack}"
