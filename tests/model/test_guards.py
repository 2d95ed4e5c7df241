"""The sequences can fail: without any one guard, a sequence breaks the promise that it keeps.

`python -m tests.model 2000 --without GUARD --shrink` searches for such a sequence.
"""

import pytest

from tests.model import sequences
from tests.model.sabotage import GUARDS
from tests.model.scene import staged

SEQUENCES = {
    "identity": ["qm-destroy w1", "stranger 206", "just up --yes"],
    "quorum": ["just restart cp3 | meanwhile host-down pve2"],
    "install-mark": ["edit env 1", "just up --yes"],
    "bootstrap": ["qm-destroy cp1", "qm-destroy cp3", "roll-back cp1-vm", "just up --yes"],
}


@pytest.mark.parametrize("guard", GUARDS)
def test_a_promise_breaks_only_without_its_guard(tmp_path, guard):
    sabotage, promise = GUARDS[guard]
    with staged(tmp_path) as stage:
        scene, broken = sequences.play(stage, "three", SEQUENCES[guard])
        assert not broken, scene.transcript()
        sabotage(stage.product)
        scene, broken = sequences.play(stage, "three", SEQUENCES[guard])
    assert getattr(broken, "promise", None) == promise, scene.transcript()
