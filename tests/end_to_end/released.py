"""The last release's own code, to make the stacks and backups that users already have."""

import contextlib
import io
import shutil
import subprocess
import tarfile

import pytest

from tests.support import ROOT

RELEASE = "d37331d"

# The release builds nothing on the real Talos plugin until it gives every key of `timeouts`.
_MISSING_TIMEOUTS = {
    "node_config.py": ("machine.TimeoutArgs(", 'update="10m", delete="10m", '),
    "bootstrap.py": ("KubeconfigTimeoutsArgs(", 'update="10m", '),
}


@contextlib.contextmanager
def as_released(site):
    """Inside, the sandbox's commands run the release's program, recipes and stand-in plugins."""
    archive = subprocess.run(
        ["git", "archive", RELEASE, "cluster"], cwd=ROOT, capture_output=True, check=False
    )
    if archive.returncode:
        pytest.skip(f"this clone lacks the commit {RELEASE}")
    box, environment = site.box, site.box.environment
    package = box.project / "cluster"
    current = package.rename(box.project.parent / "current-package")
    try:
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(box.project, filter="data")
        if "talos real" in box.banner:
            for name, (call, keys) in _MISSING_TIMEOUTS.items():
                file = package / "components" / name
                file.write_text(file.read_text().replace(call, call + keys))
        # This also drops the warm interpreter, which has today's modules loaded.
        box.environment = environment | {"PYTHONPATH": str(box.project)}
        yield
    finally:
        box.environment = environment
        shutil.rmtree(package, ignore_errors=True)
        current.rename(package)
