"""Shrunk sequences in which the product once broke a promise."""

import pytest

from tests.model import sequences

SEQUENCES = {
    "a locked VM": ("three", "qm-set cp2 lock backup"),
    "a worker without a Node hangs": ("lone", "delete-node w1", "hang w1"),
    "a worker without a Node loses its disk": ("lone", "delete-node w1", "break-disk w1"),
    "a copy takes a deleted node's VMID": ("three", "qm-destroy w1", "qm-clone cp3 206"),
    "nodes are taken in under an edited VLAN": ("three", "edit vlan 30", "roll-back cp2-record"),
    "a node that the state lacks has lost its tag": (
        "three",
        "qm-set w1 tags web",
        "roll-back w1-record",
    ),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_the_promises_hold_when(stage, name):
    site, *lines = SEQUENCES[name]
    scene, broken = sequences.play(stage, site, lines)
    assert not broken, scene.transcript()
