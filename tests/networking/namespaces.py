"""Machines as network namespaces, inside a private one. Nothing reaches the real network."""

import contextlib
import json
import os
import shutil
import signal
import subprocess

import pytest

PATH = os.pathsep.join([os.environ["PATH"], "/usr/sbin", "/sbin"])

_SET_UP = "mount -t tmpfs none /run && ip netns add probe && ip netns exec probe nft list tables"


class Lab:
    def __init__(self, holder, processes):
        self._enter = [
            "nsenter",
            f"--target={holder.pid}",
            "-U",
            "-n",
            "-m",
            "--preserve-credentials",
        ]
        self._processes = processes

    def add(self, *machines):
        for machine in machines:
            self.run(None, f"ip netns add {machine}")
            # As on Talos, whatever this machine's own defaults are.
            settings = "/proc/sys/net/ipv4"
            self.run(
                machine,
                f"ip link set lo up; echo 1 >{settings}/ip_forward",
                f"for file in {settings}/conf/*/rp_filter; do echo 0 >$file; done",
            )

    def wire(self, machine, link, other, other_link):
        peer = f"peer name {other_link} netns {other}"
        self.run(None, f"ip link add name {link} netns {machine} type veth {peer}")
        self.run(machine, f"ip link set dev {link} up")
        self.run(other, f"ip link set dev {other_link} up")

    def run(self, machine, *lines):
        process = self.start(machine, "sh", "-ec", "\n".join(lines), lasting=False)
        output = process.communicate()[0]
        assert process.returncode == 0, output
        return output

    def start(self, machine, *command, lasting=True):
        inside = ["ip", "netns", "exec", machine] if machine else []
        return _start(self._processes, *self._enter, *inside, *command, lasting=lasting)

    def count(self, machine, counter):
        listing = json.loads(self.run(machine, f"nft --json list counter ip watch {counter}"))
        return listing["nftables"][-1]["counter"]["packets"]


@contextlib.contextmanager
def lab():
    for program in ("unshare", "nsenter", "ip", "nft"):
        if not shutil.which(program, path=PATH):
            pytest.skip(f"{program} is missing: install util-linux, iproute2 and nftables")
    with contextlib.ExitStack() as processes:
        holder = _start(processes, "unshare", "-rnm", "sh", "-c", f"{_SET_UP} && echo up && read _")
        if (answer := holder.stdout.readline()) != "up\n":
            pytest.skip(f"network namespaces with nftables cannot be made here: {answer}")
        yield Lab(holder, processes)


def _start(processes, *command, lasting=True):
    process = subprocess.Popen(
        command,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={"PATH": PATH},
        start_new_session=True,
    )
    processes.enter_context(process)
    # A command that is run to its end leaves nothing behind, and its id may be reused.
    if lasting:
        processes.callback(_end, process)
    return process


def _end(process):
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
