"""Hands this interpreter's program to the warm one, and ends as that does."""

# These are built in or loaded already. `socket` and `signal` would double the start-up.
import _signal
import _socket
import marshal
import os
import sys


def hand_over(address, command):
    _signal.signal(_signal.SIGINT, _signal.SIG_DFL)
    server = _socket.socket(_socket.AF_UNIX)
    server.connect(address)
    streams = b"".join(number.to_bytes(4, sys.byteorder) for number in range(3))
    server.sendmsg([b"."], [(_socket.SOL_SOCKET, _socket.SCM_RIGHTS, streams)])
    server.sendall(marshal.dumps((command, dict(os.environ), os.getcwd())))  # noqa: PTH109
    os._exit((server.recv(1) or b"\x01")[0])


command = sys.orig_argv[2:] if sys.orig_argv[1:2] == ["-u"] else sys.orig_argv[1:]
is_plain = command and (command[0] == "-m" or not command[0].startswith("-"))
if is_plain and "WARM_PYTHON" in os.environ and not os.environ.pop("COLD_FIRST", None):
    hand_over(os.environ["WARM_PYTHON"], command)
