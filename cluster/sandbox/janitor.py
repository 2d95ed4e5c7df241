"""Ends a sandbox's processes and removes its folder, however the sandbox itself ends.

It is a process in a session of its own that acts when its input closes, which the kernel
sees to even after SIGKILL.
"""

import contextlib
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import psutil

LOG_VARIABLE = "SANDBOX_LOG"

_MOST_SWEEPS = 20


@contextlib.contextmanager
def watched(folder: Path, log_file: Path) -> Iterator[None]:
    """A sandbox's processes are those that inherited its `log_file` in their environment."""
    with subprocess.Popen(
        [sys.executable, "-P", __file__, str(folder), str(log_file)],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ):
        yield


def _marked(log_file: str) -> list[psutil.Process]:
    return [
        process
        for process in psutil.process_iter(["environ"])
        if (process.info["environ"] or {}).get(LOG_VARIABLE) == log_file
    ]


def _clean_up(folder: str, log_file: str) -> None:
    sys.stdin.read()
    # Again and again, since a process may start another before it is ended.
    for _ in range(_MOST_SWEEPS):
        if not (processes := _marked(log_file)):
            break
        for process in processes:
            with contextlib.suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=0.2)
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _clean_up(*sys.argv[1:])
