"""Waiting, always with a deadline and a reason."""

import sys
import time
from collections.abc import Callable
from dataclasses import dataclass

import tenacity

from cluster.spec.problems import Failed

_REPORT_EVERY_SECONDS = 60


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

    def attempt() -> bool:
        nonlocal passing_since, cause, reported
        try:
            check()
        except Hopeless as failure:
            raise Failed(f"Gave up waiting for {awaited}: {failure}.") from None
        except Failed as failure:
            passing_since, cause = None, str(failure).rstrip(".")
            if clock.now() - reported >= _REPORT_EVERY_SECONDS:
                reported = clock.now()
                print(f"Still waiting for {awaited}: {cause}.", file=sys.stderr, flush=True)
            return False
        if passing_since is None:
            passing_since = clock.now()
        return clock.now() - passing_since >= sustained

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_result(lambda done: not done),
        stop=lambda _: clock.now() - started >= seconds + sustained,
        wait=tenacity.wait_incrementing(0.25, 0.25, max=3),
        sleep=clock.sleep,
    )
    try:
        retrying(attempt)
    except tenacity.RetryError:
        raise Failed(f"Gave up after {seconds:g} s waiting for {awaited}: {cause}.") from None
