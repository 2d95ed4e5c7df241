"""Running pulumi, and `up` with its chores."""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from cluster.clients.stack import REBUILD_VARIABLE, REFUSAL_VARIABLE, PulumiStack
from cluster.clients.tls import system_roots
from cluster.operations.actions.sync_state import catch_up, clear_dead_lock
from cluster.operations.live import LiveCluster
from cluster.spec.load import Spec
from cluster.spec.problems import Failed
from cluster.spec.tokens import PROXMOX_TOKEN, Token
from cluster.state.names import MACHINE_TARGETS
from cluster.state.stack_state import StackState

FINE, FAILED, REFUSED = 0, 1, 2

_ATTEMPTS = 4
UNASKED = ("--yes", "--skip-preview")
_LOCK_TIME_OUT = re.compile(r"got (lock request )?timeout")


def run_pulumi(stack: PulumiStack, spec: Spec, arguments: Sequence[str]) -> int:
    """Run pulumi so that the Proxmox plugin trusts the config's CA. Return our exit status."""
    with _environment(spec) as variables:
        if stack.run(*arguments, environment=variables) == 0:
            return FINE
        return REFUSED if Path(variables[REFUSAL_VARIABLE]).exists() else FAILED


def up(stack: PulumiStack, spec: Spec, token: Token, arguments: Sequence[str]) -> int:
    """`pulumi up`, after catching the state up, and again where the cause of a failure passes."""
    with tempfile.TemporaryDirectory(prefix="talos-proxmox-") as folder:
        log = Path(folder, "events")
        for retries_left in reversed(range(_ATTEMPTS)):
            log.write_text("")
            targets = [f"--target={urn}" for urn in catch_up(stack, spec, token)]
            if targets and run_pulumi(stack, spec, ["refresh", *UNASKED, *targets]):
                return FAILED
            status = run_pulumi(stack, spec, ["up", f"--event-log={log}", *arguments])
            events = log.read_text()
            if status != FAILED or not retries_left:
                break
            if _LOCK_TIME_OUT.search(events):
                print("Proxmox timed out on a lock; going on where that stopped us.", flush=True)
                arguments = [*arguments, *UNASKED]
            elif events or not _was_a_dead_lock(stack):
                break
    return status


def run_up(cluster: LiveCluster, tokens: Mapping[str, Token], machines_only: bool = False) -> None:
    """Run `up` for a recipe. `machines_only` stops at the install, and so needs no etcd."""
    targets = MACHINE_TARGETS if machines_only else ()
    arguments = [*UNASKED, *(f"--target={each}" for each in targets)]
    os.environ[REBUILD_VARIABLE] = "1"
    try:
        status = up(cluster.stack, cluster.spec, tokens[PROXMOX_TOKEN], arguments)
    finally:
        del os.environ[REBUILD_VARIABLE]
    if status != FINE:
        raise Failed("`pulumi up` did not finish; its reason is above.")
    cluster.reload()


def _was_a_dead_lock(stack: PulumiStack) -> bool:
    try:
        return clear_dead_lock(stack, StackState.of(stack, secrets=False))
    except Failed:
        # Pulumi has just said the same.
        return False


@contextlib.contextmanager
def _environment(spec: Spec) -> Iterator[dict[str, str]]:
    with tempfile.TemporaryDirectory(prefix="talos-proxmox-") as folder:
        variables = {REFUSAL_VARIABLE: str(Path(folder, "refused"))}
        # Older versions take --event-log only with this.
        variables["PULUMI_DEBUG_COMMANDS"] = "true"
        if private := (spec.proxmox_ca or "") + spec.trusted_roots:
            # The public roots stay, for the Image Factory and the chart repositories.
            roots = Path(folder, "roots.pem")
            roots.write_bytes(system_roots().read_bytes() + b"\n" + private.encode())
            variables["SSL_CERT_FILE"] = str(roots)
        yield variables
