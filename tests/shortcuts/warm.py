"""Python programs that start with their imports done.

One run of Pulumi starts seven interpreters, and their imports cost more than all that they then
do. So the tests keep one interpreter that has loaded the modules, and each program is a fork of
it, with its own arguments, environment, folder and streams.
"""

import atexit
import functools
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.shortcuts import SHORTCUTS

_HERE = Path(__file__).parent


def warm(environment):
    """The environment, with what makes its Python programs start warm."""
    if not SHORTCUTS:
        return environment
    folders = filter(None, (str(_HERE / "startup"), environment.get("PYTHONPATH")))
    return environment | {"WARM_PYTHON": _server(), "PYTHONPATH": os.pathsep.join(folders)}


def cold(environment):
    """Leaves out the first program, for its signals or terminal: a fork is not our child."""
    return environment | {"COLD_FIRST": "1"}


@functools.cache
def _server():
    folder = tempfile.TemporaryDirectory(prefix="warm-")
    address = f"{folder.name}/socket"
    command = [sys.executable, "-uP", _HERE / "warm_server.py", address]
    server = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, cwd="/")
    atexit.register(folder.cleanup)
    atexit.register(server.communicate)
    assert server.stdout.readline(), "the warm interpreter did not start"
    return address
