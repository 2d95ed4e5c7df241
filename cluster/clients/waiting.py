"""Every wait has a deadline, and says what it waits for."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

from cluster.spec.problems import Failed

_REPORT_EVERY_SECONDS = 60
_PAUSE_STEP_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 3


class NotYet(Failed):
    """What a check found instead of what it looks for, with the likely cause."""


class Hopeless(Failed):
    """What a check found that no waiting will mend."""


@dataclass(frozen=True)
class Clock:
    now: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep


def wait_for(
    awaited: str,
    check: Callable[[], object],
    seconds: float,
    sustained: float = 0,
    clock: Clock = Clock(),
) -> None:
    """Repeat `check`, which raises Failed, until it has passed for `sustained` seconds on end."""
    started = reported = clock.now()
    passing_since: float | None = None
    cause = "it did not stay that way"
    pause = 0.0
    while True:
        try:
            check()
        except Hopeless as failure:
            raise Failed(f"Gave up waiting for {awaited}: {failure}.") from None
        except Failed as failure:
            passing_since, cause = None, str(failure).rstrip(".")
            if clock.now() - reported >= _REPORT_EVERY_SECONDS:
                reported = clock.now()
                print(f"Still waiting for {awaited}: {cause}.", file=sys.stderr, flush=True)
        else:
            if passing_since is None:
                passing_since = clock.now()
            if clock.now() - passing_since >= sustained:
                return
        if clock.now() - started >= seconds + sustained:
            raise Failed(f"Gave up after {seconds:g} s waiting for {awaited}: {cause}.")
        pause = min(pause + _PAUSE_STEP_SECONDS, _LONGEST_PAUSE_SECONDS)
        clock.sleep(pause)
