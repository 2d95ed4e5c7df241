"""The files that make a folder a project. One that is there already is left as it is."""

import json
import shutil
import sys
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path

from cluster import shipped

_PACKAGE = "talos-proxmox"
_SECRET_FILES = ("kubeconfig", "talosconfig", ".backups")


def complete_project() -> list[str]:
    """Add what the current folder lacks, and return the names."""
    added = [name for name in shipped.PROJECT_FILES if not _is_taken(name)]
    for name in added:
        shutil.copyfile(shipped.folder() / name, name)
    if "just" in added:
        Path("just").chmod(0o755)
    if not _is_taken("requirements.txt"):
        Path("requirements.txt").write_text(f"{requirement()}\n", encoding="utf-8")
        added.append("requirements.txt")
    # Pulumi runs the program in .venv. Outside any virtual environment, ./just makes one.
    if not _is_taken(".venv") and sys.prefix != sys.base_prefix:
        Path(".venv").symlink_to(sys.prefix)
        added.append(".venv")
    return added


def requirement() -> str:
    """What installs this very package again, from where it came (PEP 610)."""
    installed = metadata.distribution(_PACKAGE)
    origin = json.loads(installed.read_text("direct_url.json") or "{}")
    if checkout := origin.get("vcs_info"):
        return f"{checkout['vcs']}+{origin['url']}@{checkout['commit_id']}"
    return str(origin["url"]) if origin else f"{_PACKAGE}=={installed.version}"


def shortcomings() -> Iterator[str]:
    """What the files that the folder had before leave undone."""
    ignored = Path(".gitignore").read_text(errors="replace")
    if exposed := [name for name in _SECRET_FILES if name not in ignored]:
        yield f"add {', '.join(exposed)} to .gitignore: they will hold the cluster's keys."
    if "cluster" not in Path("__main__.py").read_text(errors="replace"):
        yield "__main__.py is another program's. To build a cluster, declare TalosCluster."


def _is_taken(name: str) -> bool:
    return Path(name).exists() or Path(name).is_symlink()
