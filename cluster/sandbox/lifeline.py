"""Commands that die with the process that starts them."""

import os
import sys

# PR_SET_PDEATHSIG survives exec. A launcher sets it, since preexec_fn is unsafe among threads.
_DIE_WITH_PARENT = """
import ctypes, os, signal, sys
if sys.platform == "linux":
    ctypes.CDLL(None).prctl(1, signal.SIGKILL)
if os.getppid() == int(sys.argv[1]):
    os.execvp(sys.argv[2], sys.argv[2:])
"""


def tied_to_us(*command: str) -> list[str]:
    return [sys.executable, "-ISc", _DIE_WITH_PARENT, str(os.getpid()), *command]
