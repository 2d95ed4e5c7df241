"""`tools` and `test`."""

import os
import sys
from typing import Annotated

import typer

from cluster.clients.toolbox import PREFIX, install_tools, search_path

_NEEDED = {"just", "pulumi", "talosctl"}


def tools() -> None:
    """Install the pinned just, Pulumi, talosctl, kubectl, Helm, etcd and kube-apiserver."""
    missing = install_tools()
    print(f"The tools are in {PREFIX / 'bin'}")
    for name in missing:
        print(f"conda-forge has no {name} for this machine; put one on PATH.", file=sys.stderr)
    raise typer.Exit(1 if _NEEDED.intersection(missing) else 0)


def run_tests(
    more: Annotated[list[str] | None, typer.Argument(help="Passed on to pytest.")] = None,
) -> None:
    """Run every test, inside a private network namespace where one can be had."""
    from cluster.sandbox.isolation import isolate

    isolate()
    os.environ["PATH"] = search_path()
    workers = ("--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile")
    os.execv(sys.executable, [sys.executable, "-m", "pytest", *workers, *(more or [])])
