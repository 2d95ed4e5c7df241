"""A repair whose lock is taken away stops before its next harmful step."""

import os
from datetime import UTC, datetime

import pytest

from cluster.observe.locks import MARKER_VARIABLE
from cluster.spec.problems import Failed
from tests.operations import test_repair_decisions as repairs
from tests.operations.fake_backend import adas_lease

build = repairs.build


def lose_lock_at(world, backend, event, node):
    world.triggers[event, node] = lambda: backend.remove(os.environ[MARKER_VARIABLE])


def test_replace_deletes_no_vm(build, backend):
    world = build()
    lose_lock_at(world, backend, "delete-node", "worker-1")
    with pytest.raises(Failed, match=r"(?s)lock was removed.*just replace worker-1"):
        repairs.replace(world, "worker-1")
    assert world.events("delete-vm") == []


def test_restore_deletes_no_further_vm(build, backend):
    world = build()
    for name in repairs.PLANES:
        world.nodes[name].powered = False
    lose_lock_at(world, backend, "delete-vm", "cp-1")
    with pytest.raises(Failed, match="lock was removed"):
        repairs.restore_from(world, force=True)
    assert world.events("delete-vm") == ["cp-1"]


def test_destroy_deletes_no_further_vm_of_that_host(build, backend):
    world = build()
    lose_lock_at(world, backend, "delete-vm", "cp-1")
    with pytest.raises(Failed, match="lock was removed"):
        repairs.destroy(world)
    assert "worker-1" in world.nodes


def test_the_lease_that_a_restored_etcd_brings_back_is_no_loss(build, monkeypatch):
    world, old = build(), adas_lease(datetime.now(UTC))
    monkeypatch.setattr(
        "cluster.operations.actions.etcd_recovery.await_members",
        lambda cluster: (setattr(world.kubernetes, "lease", old), cluster.lock.renew()),
    )
    assert "The cluster is back" in repairs.restore_from(world, force=True)
    assert world.kubernetes.lease["spec"]["holderIdentity"] is None
