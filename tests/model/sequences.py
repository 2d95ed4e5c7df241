"""Playing a sequence to its end, and shrinking one that breaks a promise."""

import random

from tests.model.advice import settle
from tests.model.steps import first_lines, next_lines
from tests.model.witness import Broken

SITES = ("three", "three", "three", "lone", "lone", "unbuilt")
MOST_TURNS = 4


def play_at_random(stage, seed):
    """Return the site, the lines that were played, and the promise that they broke, if any."""
    dice = random.Random(seed)
    site, lines = dice.choice(SITES), []
    scene = stage.scene(site)
    try:
        for turn in range(1 + dice.randint(2, MOST_TURNS)):
            for line in next_lines(scene, dice) if turn else first_lines(site, dice):
                lines.append(line)
                scene.play(line)
        settle(scene)
    except Broken as broken:
        return site, lines, broken
    return site, lines, None


def play(stage, site, lines, settles=True):
    """Return the scene afterwards, and the promise that was broken, if any."""
    scene = stage.scene(site)
    try:
        for line in lines:
            scene.play(line)
        if settles:
            settle(scene)
    except Broken as broken:
        return scene, broken
    return scene, None


def shrunk(stage, site, lines, promise):
    """Drop lines and their twists for as long as the same promise breaks."""
    for index in reversed(range(len(lines))):
        before, after = lines[:index], lines[index + 1 :]
        command, _, twist = lines[index].partition(" | ")
        simpler = [[], *([[command]] if twist else [])]
        if twist.startswith("meanwhile"):
            simpler.append([twist.removeprefix("meanwhile ")])
        for middle in simpler:
            _, broken = play(stage, site, [*before, *middle, *after], promise == "settles" or after)
            if broken and broken.promise == promise:
                return shrunk(stage, site, [*before, *middle, *after], promise)
    return lines
