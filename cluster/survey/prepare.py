"""Load, observe and plan: all that happens before anything is declared."""

import contextlib
import os
import secrets
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from cluster.clients.stack import Locked, PulumiStack
from cluster.plan.model import ClusterPlan
from cluster.plan.observed import Observed
from cluster.plan.placement import wanted_vmid
from cluster.plan.planner import make_plan
from cluster.spec.load import Spec, read_spec
from cluster.spec.members import Role
from cluster.spec.problems import Failed, Problem, Refused, errors_in, refuse_errors
from cluster.spec.tokens import PROXMOX_TOKEN, TOKEN_VARIABLE, Token, parse_tokens
from cluster.survey import site
from cluster.survey.machine_configs import MachineConfigs
from cluster.survey.nodes import ask_nodes
from cluster.survey.state import State, read_state

FILE_KEYS = {"configFile": "config/config.yml", "versionsFile": "versions.yaml"}
"""The stack settings that name its files, with their defaults."""

_QUESTIONS_AT_ONCE = 16


def files(
    settings: Mapping[str, str | None], config: Path | None = None, versions: Path | None = None
) -> tuple[Path, Path]:
    """The given files, or else the stack's."""
    own_config, own_versions = (Path(settings.get(k) or usual) for k, usual in FILE_KEYS.items())
    return config or own_config, versions or own_versions


def load(
    config_file: Path, versions_file: Path, settings: Mapping[str, str | None] | None = None
) -> tuple[Spec, dict[str, Token]]:
    """Read the files, and the tokens in a stack's `settings`. One refusal names every fault."""
    spec = read_spec(config_file, versions_file)
    problems, tokens = errors_in(spec.problems), {}
    try:
        if settings is not None:
            tokens = parse_tokens(with_environment(settings), spec.config.addons)
    except Refused as refusal:
        problems += refusal.problems
    if problems:
        refuse_errors(problems + _bad_patches(spec))
    return spec, tokens


def with_environment(settings: Mapping[str, str | None]) -> dict[str, str | None]:
    """The stack's token, or else the variable that the Proxmox provider itself reads."""
    return {
        **settings,
        PROXMOX_TOKEN: settings.get(PROXMOX_TOKEN) or os.environ.get(TOKEN_VARIABLE),
    }


def observe(spec: Spec, token: Token, stack: PulumiStack) -> Observed:
    proxmox = site.connect(spec, token)
    with ThreadPoolExecutor(_QUESTIONS_AT_ONCE) as pool:
        listing = pool.submit(site.list_site, proxmox)
        state = _read(stack)
        nodes = ask_nodes(state, pool)
        try:
            observed = Observed(state.stack, listing.result(), nodes)
            built = observed.built
            new = [wanted_vmid(spec.config, m) for m in spec.members if m.name not in built]
            if not new:
                return observed
            return replace(observed, site=site.with_details(proxmox, listing.result(), new, pool))
        except Failed as failure:
            raise site.explain(spec, failure) from None


def checked_plan(spec: Spec, observed: Observed) -> ClusterPlan:
    """The plan, once Talos has accepted the machine configs that follow from it."""
    try:
        plan = make_plan(spec, observed, fresh_id=secrets.token_hex(6))
    except Refused as refusal:
        raise Refused(*refusal.problems, *_bad_patches(spec)) from None
    problems = tuple(dict.fromkeys(MachineConfigs(plan).check()))
    refuse_errors(problems)
    return replace(plan, warnings=plan.warnings + problems)


def live_plan(spec: Spec, tokens: Mapping[str, Token], stack: PulumiStack) -> ClusterPlan:
    with ThreadPoolExecutor() as pool:
        verdicts = pool.map(lambda key: site.check_token(spec, key, tokens[key]), tokens)
        refuse_errors(problem for problems in verdicts for problem in problems)
    return checked_plan(spec, observe(spec, tokens[PROXMOX_TOKEN], stack))


def _read(stack: PulumiStack) -> State:
    try:
        return read_state(stack.resources())
    except Locked:
        # Enough for a first run, which has no node to ask.
        return read_state(stack.resources(secrets=False))


def _bad_patches(spec: Spec) -> list[Problem]:
    """Judge the patches although the config has other faults, on the nodes that can be planned."""
    members = tuple(
        replace(member, settings=member.settings.model_copy(update={"vmid": 100 + index}))
        for index, member in enumerate(spec.members)
        if member.settings.ip
    )
    if spec.patches and any(member.role is Role.CONTROL_PLANE for member in members):
        with contextlib.suppress(Refused, Failed):
            plan = make_plan(replace(spec, members=members), Observed(), fresh_id="")
            return [p for p in errors_in(MachineConfigs(plan).check()) if ".patches[" in p.key]
    return []
