"""The Pulumi program: load, observe, plan, and only then declare."""

import contextvars
import importlib
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pulumi

from cluster.clients.stack import REFUSAL_VARIABLE, PulumiStack
from cluster.plan.model import ClusterPlan
from cluster.spec.problems import Failed, Refused
from cluster.spec.tokens import PROXMOX_TOKEN, TOKEN_KEYS, Token
from cluster.survey import prepare
from cluster.survey.addon_charts import fetch_copies
from cluster.survey.site import check_plugin_trust

_SELF_MANAGED_BACKEND = "organization"
_SLOW_MODULES = ("cluster.components.cluster", "pulumi_kubernetes.helm.v3.Release")


def planned() -> tuple[ClusterPlan, dict[str, Token]]:
    """What `TalosCluster` takes, from this stack's settings and after the preflight."""
    # Never catch and return: a program that declares nothing deletes what it can.
    try:
        with ThreadPoolExecutor(1) as pool:
            preparing = pool.submit(contextvars.copy_context().run, _prepare)
            # The look at the site mostly waits, and these take a second to load.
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


class _Settings(Mapping[str, str | None]):
    """The stack's config, which Pulumi hands out only key by key."""

    _USUAL = (*prepare.FILE_KEYS, *TOKEN_KEYS)

    def __getitem__(self, key: str) -> str | None:
        return pulumi.Config().get(key)

    def __iter__(self) -> Iterator[str]:
        return iter(self._USUAL)

    def __len__(self) -> int:
        return len(self._USUAL)


def _prepare() -> tuple[ClusterPlan, dict[str, Token]]:
    settings = _Settings()
    spec, tokens = prepare.load(*prepare.files(settings), settings)
    plan = prepare.live_plan(spec, tokens, PulumiStack(_stack_name()))
    check_plugin_trust(spec, tokens[PROXMOX_TOKEN], plan.proxmox_url)
    fetch_copies(plan, tokens)
    return plan, tokens


def _stack_name() -> str:
    organization, stack = pulumi.get_organization(), pulumi.get_stack()
    if organization == _SELF_MANAGED_BACKEND:
        return stack
    return f"{organization}/{pulumi.get_project()}/{stack}"
