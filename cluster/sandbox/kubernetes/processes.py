"""Server processes that cannot outlive the sandbox."""

import asyncio
import contextlib
import os
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from cluster.sandbox.janitor import LOG_VARIABLE
from cluster.sandbox.lifeline import tied_to_us
from cluster.sandbox.proxy import LOOPBACK


class ProcessExited(Exception):
    pass


class Processes:
    """A context manager that kills its processes on leaving. Their logs go to `folder`."""

    def __init__(self, folder: Path, environment: Mapping[str, str]) -> None:
        self._folder = folder
        inherited = {
            name: os.environ.get(name, "") for name in ("PATH", "GOMAXPROCS", LOG_VARIABLE)
        }
        self._environment = inherited | dict(environment)
        self._running: dict[str, subprocess.Popen[bytes]] = {}

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, *_: object) -> None:
        # The API server lingers for a minute on SIGTERM.
        for process in self._running.values():
            process.kill()
        for process in self._running.values():
            process.wait()

    def start(self, program: str, flags: Sequence[str]) -> None:
        with self._log(program).open("wb") as log:
            self._running[program] = subprocess.Popen(
                tied_to_us(program, *flags),
                cwd=self._folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                # Ctrl-C in the sandbox's shell is not meant for these.
                start_new_session=True,
            )

    def check(self) -> None:
        for program, process in self._running.items():
            if process.poll() is not None:
                last_line = self._log(program).read_text(errors="replace").strip().split("\n")[-1]
                raise ProcessExited(f"{program} exited with {process.returncode}: {last_line}")

    async def watch(self) -> None:
        while True:
            self.check()
            await asyncio.sleep(1)

    def _log(self, program: str) -> Path:
        return self._folder / f"{program}.log"


def free_ports(count: int) -> list[int]:
    """Another program may take one first. Its server then exits, and is started afresh."""
    with contextlib.ExitStack() as held:
        sockets = [held.enter_context(socket.create_server((LOOPBACK, 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]
