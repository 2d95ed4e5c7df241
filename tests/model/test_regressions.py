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
    "a state from before Kubernetes meets a dead member": (
        "three",
        *("hang cp2", "roll-back bootstrap-etcd", "just restart cp3 --yes"),
    ),
    "a state from before Kubernetes meets a local volume": (
        "three",
        *("roll-back bootstrap-etcd", "edit drop w1", "just remove w1 --yes"),
    ),
    "a node that waits for a new address is taken in": (
        "three",
        *("edit ip w1 31", "just up --yes", "roll-back cp3-vm"),
    ),
    "the state has images that the site has lost": ("three", "just destroy --yes", "roll-back 85"),
    "a dead worker without an install mark meets a restore": (
        "lone",
        *("cut-off w1", "roll-back w1-vm", "just up --yes", "break-disk w1", "qm-destroy cp1"),
    ),
    "a removed node's address is promised to another": ("three", "edit ip cp3 11", "edit drop cp1"),
    "a locked VM holds up a forced restore": (
        "lone",
        *("qm-set cp1 lock backup", "erase cp1", "erase w1"),
    ),
    "the state is from before the keys": ("lone", "just evacuate pve2 --yes", "roll-back 54"),
    "only a silent control plane has etcd": (
        "three",
        *("roll-back bootstrap-etcd-can-start", "erase cp1", "erase cp2", "hang cp3"),
        *("just replace cp1 cp2 --yes", "just up --yes"),
    ),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_the_promises_hold_when(stage, name):
    site, *lines = SEQUENCES[name]
    scene, broken = sequences.play(stage, site, lines)
    assert not broken, scene.transcript()


@pytest.mark.parametrize(
    ("site", "lines", "planned"),
    [
        ("three", ["just restart w1 --dry-run"], "drained first"),
        ("three", ["edit drop w1", "just remove w1 --dry-run"], "drain it"),
        ("lone", ["just replace cp1 --dry-run"], "begins with a backup"),
    ],
)
def test_a_state_from_before_kubernetes_skips_no_care(stage, site, lines, planned):
    scene, _ = sequences.play(stage, site, ["roll-back bootstrap-etcd", *lines], settles=False)
    assert planned in " ".join(scene.transcript().split())


def test_a_forced_restore_of_a_healthy_cluster_ends_well(stage):
    scene = stage.scene("three")
    assert scene.play("just restore FILE --force --yes").status == 0, scene.transcript()


def test_up_leaves_a_stopped_node_off_if_the_state_is_older_than_its_vm(stage):
    lines = ["qm-stop cp1", "roll-back cp1-vm", "just up --yes"]
    scene, broken = sequences.play(stage, "lone", lines)
    assert not broken, scene.transcript()
