"""`sandbox`, `demo` and `fault`. The sandbox is slow to load, so each imports it late."""

import contextlib
import os
import shlex
import signal
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cluster.cli import first_run, project
from cluster.clients.talosctl_releases import choose_talosctl, older_than
from cluster.clients.toolbox import find_tool, search_path
from cluster.render.access import accounts, pveum_commands, scope_of
from cluster.sandbox.pace import Pace
from cluster.sandbox.plugin_home import PluginChoice
from cluster.spec.load import read_spec
from cluster.spec.problems import Refused

if TYPE_CHECKING:
    from cluster.sandbox.session import Sandbox

PluginsOption = Annotated[
    PluginChoice,
    typer.Option(envvar="SANDBOX_PLUGINS", help="`real` uses each real plugin that is installed."),
]
ChartsOption = Annotated[
    Path | None,
    typer.Option(
        envvar="SANDBOX_CHARTS",
        resolve_path=True,
        help="A folder of real chart archives, to serve in place of the small charts.",
    ),
]
PaceOption = Annotated[Pace, typer.Option(help="`real` makes boots and downloads take time.")]

_PROGRAMS = ("pulumi", "talosctl", "kubectl", "helm", "etcd", "kube-apiserver")
_DEMO = (
    ("talos-proxmox", "up", "--yes", "--skip-preview"),
    ("talos-proxmox", "credentials"),
    ("kubectl", "get", "storageclass"),
    ("kubectl", "get", "nodes", "--label-columns=topology.kubernetes.io/zone"),
)


def sandbox(
    command: Annotated[list[str] | None, typer.Argument(help="By default, your shell.")] = None,
    config: project.ConfigOption = None,
    versions: project.VersionsOption = None,
    plugins: PluginsOption = PluginChoice.STAND_INS,
    pace: PaceOption = Pace.INSTANT,
    charts: ChartsOption = None,
) -> None:
    """Open a shell, or run one command, in a copy of the project on a simulated site."""
    first_run.ensure_tools()
    _fetch_talosctl(config, versions)
    with _entered(config, versions, plugins, pace, charts) as box:
        if not command:
            print("Try `just up`, `just credentials`, `kubectl get nodes`. `exit` ends it all.")
        raise typer.Exit(box.attach(command or [os.environ.get("SHELL", "sh")]))


def demo(
    config: project.ConfigOption = None,
    versions: project.VersionsOption = None,
    plugins: PluginsOption = PluginChoice.STAND_INS,
    pace: PaceOption = Pace.INSTANT,
    charts: ChartsOption = None,
) -> None:
    """Build the cluster in the sandbox and show the result."""
    with _entered(config, versions, plugins, pace, charts) as box:
        for command in _DEMO:
            print(f"\n$ {shlex.join(command)}", flush=True)
            if status := box.attach(command):
                raise typer.Exit(status)


def fault(
    name: Annotated[str | None, typer.Argument(help="Leave it out to list the faults.")] = None,
    target: Annotated[str, typer.Argument(help="A host or a node.")] = "",
) -> None:
    """Break or mend something. Works inside the sandbox only."""
    from cluster.sandbox import control

    print(control.inject(name, target) if name else control.catalogue())


def _fetch_talosctl(config: Path | None, versions: Path | None) -> None:
    """Try to download a talosctl for the pinned Talos, since the sandbox has no network.

    If that fails, a recipe that needs it says what to bring."""
    with contextlib.suppress(Refused):
        spec = read_spec(*project.offline_files(config, versions, None))
        pin = spec.versions.talos
        choose_talosctl(older_than(pin), pin, spec.config.air_gapped)


def new_sandbox(
    config: Path,
    versions: Path,
    plugins: PluginChoice,
    pace: Pace = Pace.INSTANT,
    charts: Path | None = None,
) -> "Sandbox":
    """Return a sandbox whose stack holds exactly the tokens that `token` prints for this config."""
    from cluster.sandbox.session import Sandbox

    for program in _PROGRAMS:
        find_tool(program)
    # A faulty config still gets its sandbox, in which `pulumi up` then reports the faults.
    spec = read_spec(config, versions)
    grants = {account.key: pveum_commands(account) for account in accounts(scope_of(spec))}
    return Sandbox(Path.cwd(), spec, config, versions, grants, plugins, pace, charts)


@contextlib.contextmanager
def _entered(
    config: Path | None,
    versions: Path | None,
    plugins: PluginChoice,
    pace: Pace,
    charts: Path | None,
) -> Iterator["Sandbox"]:
    from cluster.sandbox.charts.real import describe
    from cluster.sandbox.isolation import isolate

    # The namespace has no network to download them through.
    first_run.ensure_tools()
    isolated = isolate()
    config, versions = first_run.enter_project(config, versions)
    os.environ["PATH"] = search_path()
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    files = project.offline_files(config, versions, None)
    with new_sandbox(*files, plugins, pace, charts) as box:
        # The site's own servers inherit the mark by which the janitor knows what to end.
        os.environ["SANDBOX_LOG"] = str(box.log_file)
        fence = "a private network namespace" if isolated else "a proxy, with no network namespace"
        print(f"Sandbox: Proxmox and Talos are simulated, behind {fence}.", file=sys.stderr)
        print(f"Plugins: {box.banner}", file=sys.stderr)
        print(f"Charts: {describe(box.real_charts)}", file=sys.stderr, flush=True)
        yield box
