"""The servers' processes end with the sandbox."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from cluster.sandbox.kubernetes.processes import Processes, ProcessExited
from tests.sandbox.talos_site import eventually

PARENT = """
import pathlib, sys
from cluster.sandbox.kubernetes.processes import Processes
Processes(pathlib.Path(sys.argv[1]), {}).start("sh", ["-c", "exec sleep 300 > held"])
input()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has a parent-death signal")
def test_a_server_does_not_outlive_a_killed_parent(tmp_path):
    os.mkfifo(tmp_path / "held")
    command = [sys.executable, "-c", PARENT, tmp_path]
    with (
        subprocess.Popen(command, cwd=Path(__file__).parents[2], stdin=subprocess.PIPE) as parent,
        (tmp_path / "held").open("rb", buffering=0) as held,
    ):
        os.set_blocking(held.fileno(), False)
        assert held.read() is None
        parent.kill()
        assert eventually(lambda: held.read() == b"")


def test_a_server_that_exits_is_reported_with_its_last_words(tmp_path):
    with Processes(tmp_path, {}) as processes:
        processes.start("sh", ["-c", "echo starting; echo port in use; exit 3"])
        with pytest.raises(ProcessExited, match="sh exited with 3: port in use"):
            eventually(processes.check)
