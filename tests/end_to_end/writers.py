"""A second writer, which takes the lock in a process of its own and keeps it until told."""

import contextlib
import subprocess
import sys

_HOLD = """
import socket, sys
if sys.argv[1]:
    socket.gethostname = lambda: sys.argv[1]
from cluster.clients.stack import PulumiStack
from cluster.operations.lock import lock_of
lock = lock_of(PulumiStack())
with lock.held("restart"):
    print("held", flush=True)
    sys.stdin.read()
    lock.renew()
"""


@contextlib.contextmanager
def another_writer(folder, environment, host=""):
    """With `host`, it is a run on another machine."""
    streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    command = [sys.executable, "-c", _HOLD, host]
    with subprocess.Popen(command, cwd=folder, env=environment, text=True, **streams) as writer:
        assert (line := writer.stdout.readline()) == "held\n", line + writer.stdout.read()
        yield writer
