"""The provider plugins of a sandbox's PULUMI_HOME: stand-ins, or the real ones."""

import os
import shlex
import shutil
import sys
from enum import StrEnum
from importlib import metadata
from pathlib import Path

from cluster.spec.problems import Problem, Refused

_SDKS = {
    "proxmoxve": "pulumi-proxmoxve",
    "talos": "pulumiverse-talos",
    "kubernetes": "pulumi-kubernetes",
}


class PluginChoice(StrEnum):
    STAND_INS = "stand-ins"
    REAL = "real"


def install_plugins(pulumi_home: Path, choice: PluginChoice) -> str:
    """Put each plugin where Pulumi looks for it, and say which are real."""
    real = {name: find_real(name) for name in _SDKS} if choice is PluginChoice.REAL else {}
    if real and not any(real.values()):
        remedy = "Run `pulumi install`, or put a pulumi-resource-NAME on PATH."
        raise Refused(Problem("no real provider plugin is installed.", remedy))
    for name, sdk in _SDKS.items():
        folder = pulumi_home / "plugins" / f"resource-{name}-v{metadata.version(sdk)}"
        folder.mkdir(parents=True)
        found = real.get(name)
        command = [found] if found else [sys.executable, "-m", f"cluster.sandbox.plugins.{name}"]
        launcher = folder / f"pulumi-resource-{name}"
        launcher.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n')
        launcher.chmod(0o755)
    return ", ".join(f"{name} {'real' if real.get(name) else 'stand-in'}" for name in _SDKS)


def find_real(name: str) -> str | None:
    program = f"pulumi-resource-{name}"
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    installed = home / "plugins" / f"resource-{name}-v{metadata.version(_SDKS[name])}"
    found = shutil.which(program) or shutil.which(program, path=installed)
    return str(Path(found).absolute()) if found else None
