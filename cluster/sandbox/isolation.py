"""A private network namespace, so that a client that skips the proxy reaches nothing."""

import contextlib
import fcntl
import os
import socket
import struct
import subprocess
import sys

_ENTERING = "TALOS_PROXMOX_ENTERING_NAMESPACE"
_UNSHARE = ("unshare", "--map-root-user", "--net")
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 0x1


def isolate() -> bool:
    """Start this program anew inside a namespace. Return False where none can be had."""
    if os.environ.pop(_ENTERING, None):
        with socket.socket() as control:
            fcntl.ioctl(control, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        return True
    with contextlib.suppress(OSError, subprocess.CalledProcessError):
        subprocess.run([*_UNSHARE, "true"], check=True, capture_output=True)
        again = [*_UNSHARE, sys.executable, *sys.orig_argv[1:]]
        # Everyone is root in there, and would share the temporary folders named after root.
        user = {"LOGNAME": os.environ.get("LOGNAME") or f"uid{os.getuid()}"}
        os.execvpe(again[0], again, os.environ | user | {_ENTERING: "1"})
    return False
