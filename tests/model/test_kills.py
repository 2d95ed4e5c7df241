"""A kill can come before any write, and leaves the run no time to clean up."""

import itertools

from tests.model.advice import settle
from tests.model.site.stack import BACKEND


def test_a_removal_that_is_killed_before_any_of_its_writes_can_be_finished(stage):
    for count in itertools.count(1):
        scene = stage.scene("three")
        scene.play("edit drop cp3")
        run = scene.play(f"just remove cp3 --yes | kill {count}")
        if not run.is_dead:
            break
        assert len(run.writes) == count
        assert any(".lock." in name for name in scene.world.stacks[BACKEND])
        settle(scene)
    assert run.status == 0
    assert count == len(run.writes) > 10
