"""Running pulumi, and `up` with its chores."""

import contextlib
import json
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from cluster.clients.deadlines import QUERY_VARIABLE
from cluster.clients.stack import (
    FINGERPRINT_VARIABLE,
    REBUILD_VARIABLE,
    REFUSAL_VARIABLE,
    PulumiStack,
    stack_file,
)
from cluster.clients.tls import system_roots
from cluster.operations.actions.store_state import edit_state
from cluster.operations.actions.sync_state import catch_up
from cluster.operations.live import LiveCluster
from cluster.spec.fingerprint import fingerprint, refuse_edits
from cluster.spec.load import Spec, read_spec
from cluster.spec.problems import Failed, Refused
from cluster.spec.tokens import PROXMOX_TOKEN, Token
from cluster.state.names import MACHINE_TARGETS
from cluster.state.stack_state import StackState

FINE, FAILED, REFUSED = 0, 1, 2

_ATTEMPTS = 4
UNASKED = ("--yes", "--skip-preview")
_LOCK_TIME_OUT = re.compile(
    r"can't lock file '[^']+' - got timeout|cfs-lock '[^']+' error: got lock request timeout"
)
_INTERRUPTED = "^C received"


def run_pulumi(
    stack: PulumiStack,
    spec: Spec,
    arguments: Sequence[str],
    more_variables: Mapping[str, str] | None = None,
) -> int:
    """Run pulumi so that the Proxmox plugin trusts the config's CA. Return our exit status."""
    with _environment(spec) as variables:
        if stack.run(*arguments, environment={**variables, **(more_variables or {})}) == 0:
            return FINE
        return REFUSED if Path(variables[REFUSAL_VARIABLE]).exists() else FAILED


def up(
    stack: PulumiStack,
    spec: Spec,
    token: Token,
    arguments: Sequence[str],
    variables: Mapping[str, str] | None = None,
) -> int:
    """Catch the state up, run `pulumi up`, and return our exit status.

    A run that the user agreed to goes on after a lock time-out, unless a file has changed."""
    project = _project_files(stack)
    with tempfile.TemporaryDirectory(prefix="talos-proxmox-") as folder:
        log = Path(folder, "events")
        for retries_left in reversed(range(_ATTEMPTS)):
            log.write_text("")
            targets = [f"--target={urn}" for urn in catch_up(stack, spec, token)]
            if targets and run_pulumi(stack, spec, ["refresh", *UNASKED, *targets]):
                return FAILED
            status = run_pulumi(stack, spec, ["up", f"--event-log={log}", *arguments], variables)
            events = log.read_text()
            if status != FAILED or not retries_left or not _timed_out_on_a_lock(events):
                break
            if _was_edited(spec) or _project_files(stack) != project:
                print("Proxmox timed out on a lock, and your files have changed meanwhile.")
                print("Run this again, to see what is left to do.", flush=True)
                break
            print("Proxmox timed out on a lock; going on where that stopped us.", flush=True)
            arguments = [*arguments, *UNASKED]
    return status


def run_up(cluster: LiveCluster, tokens: Mapping[str, Token], machines_only: bool = False) -> None:
    """Run `up` for a recipe. `machines_only` stops at the install, and so needs no etcd."""
    targets = MACHINE_TARGETS if machines_only else ()
    if machines_only:
        edit_state(cluster.stack, cluster.record, "up", StackState.without_upkeep_order)
    arguments = [*UNASKED, *(f"--target={each}" for each in targets)]
    variables = {REBUILD_VARIABLE: "1"}
    status = up(cluster.stack, cluster.spec, tokens[PROXMOX_TOKEN], arguments, variables)
    if status != FINE:
        raise Failed("`pulumi up` did not finish; its reason is above.")
    cluster.reload()


def check_files(spec: Spec) -> None:
    """Raise Refused if the files were edited since `spec` was read. Pulumi reads them anew."""
    now = read_spec(Path(spec.config_source.name), Path(spec.versions_source.name))
    refuse_edits(now, fingerprint(spec))


def _timed_out_on_a_lock(log: str) -> bool:
    """Return whether lock time-outs alone stopped an update.

    Only an update has failed operations, so a preview that was declined never counts."""
    # A run that was killed may leave half a line.
    events = [json.loads(line) for line in log.split("\n")[:-1]]

    def of_kind(kind: str) -> list[Any]:
        return [event[kind] for event in events if kind in event]

    if any(_INTERRUPTED in each["message"] for each in of_kind("stdoutEvent")):
        return False
    failed = {each["metadata"]["urn"] for each in of_kind("resOpFailedEvent")}
    timed_out = {
        each.get("urn")
        for each in of_kind("diagnosticEvent")
        if each["severity"] == "error" and _LOCK_TIME_OUT.search(each["message"])
    }
    return bool(failed) and failed <= timed_out


def _was_edited(spec: Spec) -> bool:
    try:
        check_files(spec)
    except Refused:
        return True
    return False


def _project_files(stack: PulumiStack) -> dict[Path, bytes]:
    """Read what else decides a run: the stack's settings, and the user's own program."""
    settings = [stack_file(stack.name)] if stack.name else Path().glob("Pulumi.*.yaml")
    files = [Path("Pulumi.yaml"), *settings, *Path().glob("*.py")]
    return {file: file.read_bytes() for file in files if file.is_file()}


@contextlib.contextmanager
def _environment(spec: Spec) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="talos-proxmox-") as folder:
        variables = {REFUSAL_VARIABLE: str(Path(folder, "refused"))}
        variables[FINGERPRINT_VARIABLE] = fingerprint(spec)
        variables[QUERY_VARIABLE] = str(spec.config.timeouts.query)
        # Older versions take --event-log only with this.
        variables["PULUMI_DEBUG_COMMANDS"] = "true"
        if private := (spec.proxmox_ca or "") + spec.trusted_roots:
            # The public roots stay, for the Image Factory and the chart repositories.
            roots = Path(folder, "roots.pem")
            roots.write_bytes(system_roots().read_bytes() + b"\n" + private.encode())
            variables["SSL_CERT_FILE"] = str(roots)
        yield variables
