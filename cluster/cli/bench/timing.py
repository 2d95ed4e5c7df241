"""The time and memory of one command, with all that it starts."""

import contextlib
import statistics
import subprocess
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass

import psutil

from cluster.sandbox.session import Sandbox
from cluster.spec.problems import Failed

_SAMPLE_SECONDS = 0.1


@dataclass(frozen=True)
class Cost:
    seconds: float
    mebibytes: float
    """The peak of the processes' resident memory, summed."""


def cost_of(box: Sandbox, *command: str) -> Cost:
    started, peak = time.perf_counter(), 0
    with (
        tempfile.TemporaryFile("w+") as output,
        psutil.Popen(
            command, cwd=box.project, env=box.environment, stdout=output, stderr=output
        ) as process,
    ):
        while True:
            peak = max(peak, _resident(process))
            with contextlib.suppress(psutil.TimeoutExpired, subprocess.TimeoutExpired):
                status = process.wait(_SAMPLE_SECONDS)
                break
        if status:
            output.seek(0)
            raise Failed(f"`{' '.join(command)}` failed:\n{output.read()}")
    return Cost(time.perf_counter() - started, peak / (1 << 20))


def medians(box: Sandbox, runs: int, *commands: Sequence[str]) -> list[Cost]:
    """The commands take turns, so that a drifting machine slows them alike."""
    rounds = [[cost_of(box, *command) for command in commands] for _ in range(runs)]
    return [
        Cost(
            statistics.median(cost.seconds for cost in costs),
            statistics.median(cost.mebibytes for cost in costs),
        )
        for costs in zip(*rounds, strict=True)
    ]


def _resident(process: psutil.Process) -> int:
    total = 0
    with contextlib.suppress(psutil.Error):
        for each in (process, *process.children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                total += each.memory_info().rss
    return total
