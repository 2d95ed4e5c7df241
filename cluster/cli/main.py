"""The commands, and the exit status that they share: 0 fine, 1 failed, 2 refused."""

import sys

import typer

from cluster.cli import (
    artifacts,
    check,
    credentials,
    deploy,
    ingress,
    render,
    repair,
    reports,
    rolling,
    sandbox,
    schema,
    setup,
    token,
)
from cluster.cli.bench.command import bench
from cluster.cli.init.command import init
from cluster.cli.operating import say
from cluster.clients.private import sweep
from cluster.operations.actions.pulumi import FAILED, REFUSED
from cluster.operations.lock import LockLost
from cluster.spec.problems import Failed, Refused

app = typer.Typer(
    help="A Talos Kubernetes cluster on Proxmox, from one config file.",
    no_args_is_help=True,
    add_completion=False,
    # Its tracebacks would show local variables, and those hold tokens.
    pretty_exceptions_enable=False,
)

_PASSES_ON = {"ignore_unknown_options": True}

app.command()(sandbox.demo)
app.command("test", context_settings=_PASSES_ON)(setup.run_tests)
app.command(context_settings={"allow_interspersed_args": False})(sandbox.sandbox)
app.command()(sandbox.fault)
app.command()(init)
app.command()(check.check)
app.command()(render.render)
app.command()(artifacts.artifacts)
app.command()(token.token)
app.command(context_settings=_PASSES_ON)(deploy.up)
app.command()(credentials.credentials)
app.command()(ingress.ingress_bundle)
app.command()(reports.talos_health)
app.command()(reports.talos_versions)
app.command()(rolling.talos_upgrade)
app.command("talos-upgrade-k8s")(rolling.talos_upgrade_k8s)
app.command()(rolling.restart)
app.command()(rolling.evacuate)
app.command()(repair.remove)
app.command()(repair.replace)
app.command()(repair.backup)
app.command()(repair.restore)
app.command()(repair.destroy)
app.command()(bench)
app.command()(schema.schema)
app.command()(setup.tools)


def main() -> None:
    sweep()
    try:
        app(prog_name="talos-proxmox")
    except Refused as refusal:
        _complain(refusal)
        sys.exit(REFUSED)
    except (Failed, LockLost, OSError) as failure:
        _complain(failure)
        sys.exit(FAILED)


def _complain(error: Exception) -> None:
    # A log keeps whole lines, which can be searched.
    if sys.stderr.isatty():
        say(str(error), sys.stderr)
    else:
        print(error, file=sys.stderr)


if __name__ == "__main__":
    main()
