"""Which stack and which files a command is about."""

import getpass
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from cluster.clients.stack import PASSPHRASE_VARIABLES, PulumiStack, stack_file
from cluster.preflight import prepare
from cluster.spec.load import Spec
from cluster.spec.problems import Failed, Problem, Refused
from cluster.spec.source import read_source
from cluster.spec.tokens import Token

ConfigOption = Annotated[
    Path | None, typer.Option("--config", help="The config file; by default the stack's.")
]
VersionsOption = Annotated[
    Path | None, typer.Option("--versions", help="The versions file; by default the stack's.")
]
StackOption = Annotated[
    str | None, typer.Option("--stack", "-s", help="The stack; by default the selected one.")
]


def offline_files(
    config: Path | None, versions: Path | None, stack: str | None
) -> tuple[Path, Path]:
    """Return the paths of the config and the versions file.

    They come from the stack's own file, which needs neither a backend nor a passphrase."""
    stack_files = sorted(Path().glob("Pulumi.*.yaml"))
    if stack is None and len(stack_files) > 1:
        try:
            stack = PulumiStack().selected()
        except Failed:
            if config is None:
                problem = Problem("there are several stacks.", "Name one with --stack.")
                raise Refused(problem) from None
            stack_files = []
    if stack is not None:
        stack_files = [stack_file(stack)]
    settings = {
        key.rpartition(":")[2]: str(value)
        for file in stack_files
        for document in read_source(file).documents
        for key, value in (document.get("config") or {}).items()
    }
    return prepare.files(settings, config, versions)


def load_offline(config: Path | None, versions: Path | None, stack: str | None) -> Spec:
    return prepare.load(*offline_files(config, versions, stack))[0]


def load_live(
    stack: PulumiStack, config: Path | None = None, versions: Path | None = None
) -> tuple[Spec, dict[str, Token]]:
    unlock(stack)
    settings = stack.settings()
    return prepare.load(*prepare.files(settings, config, versions), settings)


def unlock(stack: PulumiStack) -> None:
    """Ask once for the passphrase that all later calls need, if the stack has one."""
    if any(name in os.environ for name in PASSPHRASE_VARIABLES):
        return
    file = stack_file(stack.name or stack.selected())
    if file.exists() and any("encryptionsalt" in each for each in read_source(file).documents):
        if not sys.stdin.isatty():
            remedy = f"Set {' or '.join(PASSPHRASE_VARIABLES)}."
            raise Refused(Problem("the stack's secrets need its passphrase.", remedy))
        os.environ[PASSPHRASE_VARIABLES[0]] = getpass.getpass("The stack's passphrase: ")
