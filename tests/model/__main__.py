"""Play many sequences: `python -m tests.model COUNT [FIRST_SEED]`."""

import argparse
import gc
import tempfile
import time
from pathlib import Path

from tests.model import sequences
from tests.model.sabotage import GUARDS
from tests.model.scene import staged


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.model")
    parser.add_argument("count", type=int, help="how many sequences to play")
    parser.add_argument("first", type=int, nargs="?", default=0, help="the seed of the first")
    parser.add_argument("--shrink", action="store_true", help="shrink each one that fails")
    parser.add_argument("--show", action="store_true", help="print all that a failed one printed")
    parser.add_argument("--without", choices=GUARDS, help="break a guard, until its promise breaks")
    options = parser.parse_args()
    gc.set_threshold(200_000)
    failures = steps = 0
    with tempfile.TemporaryDirectory() as folder, staged(Path(folder)) as stage:
        sabotage, promise = GUARDS.get(options.without, (None, None))
        if sabotage:
            sabotage(stage.product)
        for seed in range(options.first, options.first + options.count):
            site, lines, broken = sequences.play_at_random(stage, seed)
            steps += len(lines)
            if broken and promise in (None, broken.promise):
                failures += 1
                _report(stage, seed, site, lines, broken, options)
                if sabotage:
                    break
    for what, count in sorted(stage.counts.items()):
        print(f"{count:8} {what}")
    played, seconds = seed + 1 - options.first, time.process_time()
    print(f"{played} sequences, {steps} steps, {failures} failed, {seconds:.0f} s of CPU")
    return bool(failures)


def _report(stage, seed, site, lines, broken, options):
    if options.shrink:
        lines = sequences.shrunk(stage, site, lines, broken.promise)
    if options.shrink or options.show:
        scene, broken = sequences.play(stage, site, lines)
    if options.show:
        print(scene.transcript())
    print(f"seed {seed} on {site}: {lines}\n    {broken}", flush=True)


raise SystemExit(main())
