"""Files for secrets, which must stay out of command lines and from other users.

None may outlive its run, and a run that is killed cannot clean up after itself.
"""

import contextlib
import fcntl
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

_PREFIX = "talos-proxmox-private-"
# Its input ends when we do, however that happens.
_REMOVE_AFTER_US = 'read -r _; rm -rf -- "$0"'


@contextlib.contextmanager
def private_file(text: str) -> Iterator[str]:
    """Yield a path at which this user's programs find the text. On Linux, no folder lists it."""
    if sys.platform == "linux":
        with tempfile.TemporaryFile("w", encoding="utf-8") as file:
            file.write(text)
            file.flush()
            yield f"{Path('/proc/self').resolve()}/fd/{file.fileno()}"
    else:
        with private_folder() as folder:
            write_private(folder / "file", text)
            yield str(folder / "file")


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """Yield a temporary folder that goes even if this process is killed."""
    sweep()
    with (
        tempfile.TemporaryDirectory(prefix=_PREFIX) as name,
        _locked(name, fcntl.LOCK_EX),
        subprocess.Popen(
            ["/bin/sh", "-c", _REMOVE_AFTER_US, name],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env={"PATH": os.defpath},
            start_new_session=True,
        ) as remover,
    ):
        try:
            yield Path(name)
        finally:
            remover.kill()


def sweep() -> None:
    """Remove the folders of runs that died with all their processes, as in a power cut."""
    for folder in Path(tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        # A live run holds the lock. An empty folder may be one that is not locked yet.
        with contextlib.suppress(OSError), _locked(str(folder), fcntl.LOCK_EX | fcntl.LOCK_NB):
            if folder.stat().st_uid == os.getuid() and any(folder.iterdir()):
                shutil.rmtree(folder)


@contextlib.contextmanager
def _locked(folder: str, how: int) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
    try:
        fcntl.flock(descriptor, how)
        yield
    finally:
        os.close(descriptor)


def write_private(path: Path, text: str) -> None:
    """Replace `path` in one step by a file with mode 0600."""
    descriptor, draft = tempfile.mkstemp(dir=path.parent, prefix=f".{path.name}.")
    try:
        with os.fdopen(descriptor, "w", encoding="utf-8") as file:
            file.write(text)
        Path(draft).replace(path)
    finally:
        Path(draft).unlink(missing_ok=True)
