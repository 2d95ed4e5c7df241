"""Random sequences keep the promises that `witness.py` and `advice.py` check."""

import pytest
from hypothesis import HealthCheck, Phase, note, settings, stateful
from hypothesis import strategies as st

from tests.model import sequences
from tests.model.advice import settle
from tests.model.steps import first_lines, next_lines
from tests.model.witness import Broken

dice = st.randoms(use_true_random=False, note_method_calls=False)


class Cluster(stateful.RuleBasedStateMachine):
    def __init__(self, stage):
        super().__init__()
        self.stage, self.scene = stage, None

    @stateful.initialize(site=st.sampled_from(sequences.SITES), random=dice)
    def begin(self, site, random):
        self.scene = self.stage.scene(site)
        self.check(self.play, first_lines(site, random))

    @stateful.rule(random=dice)
    def go_on(self, random):
        self.check(self.play, next_lines(self.scene, random))

    def teardown(self):
        if self.scene:
            self.check(settle, self.scene)

    def play(self, lines):
        for line in lines:
            note(line)
            self.scene.play(line)

    def check(self, function, argument):
        try:
            function(argument)
        except Broken as broken:
            scene, self.scene = self.scene, None
            note(scene.transcript())
            raise AssertionError(str(broken)) from None


def test_sequences_that_hypothesis_chooses(stage):
    stateful.run_state_machine_as_test(
        lambda: Cluster(stage),
        settings=settings(
            max_examples=40,
            stateful_step_count=sequences.MOST_TURNS + 1,
            phases=(Phase.generate,),
            suppress_health_check=list(HealthCheck),
        ),
    )


@pytest.mark.parametrize("first", range(0, 60, 20))
def test_sequences_from_plain_seeds(stage, first):
    for seed in range(first, first + 20):
        site, lines, broken = sequences.play_at_random(stage, seed)
        assert not broken, (seed, site, sequences.shrunk(stage, site, lines, broken.promise))
