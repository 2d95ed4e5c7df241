"""What makes the tests' many runs of Pulumi cheaper. `NO_SHORTCUTS=1` turns it all off."""

import os

SHORTCUTS = not os.environ.get("NO_SHORTCUTS")

# On busy cores, Go programs spend much of their time on garbage and on idle threads.
FRUGAL_GO = {"GOGC": "400", "GOMAXPROCS": "1"} if SHORTCUTS else {}

# Pulumi saves the state once, at the end, and not after each step. Not for a run that is killed.
ONE_CHECKPOINT = {"PULUMI_EXPERIMENTAL": "1", "PULUMI_SKIP_CHECKPOINTS": "1"} if SHORTCUTS else {}
