"""What `remove` and `replace` say and refuse about volumes, and what health says of records."""

import copy

import pytest

from cluster.clients.kubernetes import KubernetesError
from cluster.operations.actions import pulumi
from cluster.operations.actions.delete_node import DeletionOptions
from cluster.operations.actions.longhorn import API
from cluster.operations.actions.volume_loss import ATTACHMENTS
from cluster.operations.recipes.remove import plan_removal
from cluster.operations.recipes.replace.replace import plan_replacement
from cluster.operations.reports.addon_records import stale_records
from cluster.operations.reports.health import look_at_health
from cluster.spec.problems import Failed, Refused
from tests.operations import test_repair_decisions
from tests.operations.fakes import flat
from tests.operations.repair_fakes import MortalKubernetes
from tests.operations.test_repair_decisions import (
    destroy,
    kill,
    remove,
    replace,
    restore_from,
    take_out,
)
from tests.support import GONE, ONE_NODE, TOKENS

mortal = test_repair_decisions.build
READY = [{"type": "Ready", "status": "True"}]


class WithLonghorn(MortalKubernetes):
    """Longhorn's objects without its manager. No node's record can be deleted."""

    def __init__(self, world):
        super().__init__(world)
        self.objects = {"nodes": {}, "volumes": {}, "replicas": {}}
        self.deleted_nodes, self.attachments = set(), []
        for name in world.nodes:
            disks = {"main": {"diskUUID": name, "conditions": READY}}
            self._add("nodes", name, status={"conditions": READY, "diskStatus": disks})

    def add_volume(self, name, *holders, state="detached"):
        claim = {"namespace": "shop", "pvcName": name}
        self._add("volumes", name, status={"state": state, "kubernetesStatus": claim})
        for node in holders:
            spec = {"volumeName": name, "nodeID": node, "diskID": node, "healthyAt": "then"}
            self._add("replicas", f"{name}-{node}", spec=spec)

    def _add(self, plural, name, **parts):
        metadata = {"name": name, "namespace": "longhorn-system", "creationTimestamp": "1"}
        self.objects[plural][name] = {"metadata": metadata, **parts}

    def find(self, path):
        if path.startswith(API):
            return {"items": copy.deepcopy([*self.objects[path.rpartition("/")[2]].values()])}
        return super().find(path)

    def get(self, path, **params):
        if path == ATTACHMENTS:
            return {"items": self.attachments}
        found = super().get(path, **params)
        if path == "/api/v1/nodes":
            kept = (n for n in found["items"] if n["metadata"]["name"] not in self.deleted_nodes)
            return {"items": list(kept)}
        return found

    def _node(self, node):
        manifest = super()._node(node)
        manifest["metadata"]["creationTimestamp"] = "1"
        manifest["metadata"]["labels"]["topology.kubernetes.io/zone"] = node.record.host
        return manifest

    def patch(self, path, changes):
        if not path.startswith(API):
            return super().patch(path, changes)
        plural, name = path.split("/")[-2:]
        return self.objects[plural][name].setdefault("spec", {}).update(changes["spec"])

    def delete(self, path):
        if not path.startswith(API):
            return super().delete(path)
        plural, name = path.split("/")[-2:]
        if plural == "nodes":
            raise KubernetesError("refused", 422, "could not delete node: 1 engine")
        return self.objects[plural].pop(name)


@pytest.fixture
def make(mortal):
    def with_longhorn(edits=None):
        world = mortal(edits)
        world.kubernetes = WithLonghorn(world)
        return world

    return with_longhorn


@pytest.fixture
def world(make):
    return make()


@pytest.mark.parametrize("path", ["alive", "dead", "undrained", "failed", "resumed"])
def test_a_last_replica_and_a_local_volume_are_named_on_every_path(world, path):
    api = world.kubernetes
    api.add_volume("db", "worker-1")
    api.add_volume("safe", "worker-1", "worker-2")
    add_local_volume(world, "worker-1")
    if path not in ("alive", "undrained"):
        kill(world, "worker-1")
    if path == "failed":
        api.objects["replicas"]["db-worker-1"]["spec"]["failedAt"] = "later"
    if path == "resumed":
        api.deleted_nodes.add("worker-1")

    def check(plan):
        with pytest.raises(Refused, match=r"last replica of db \(claim shop/db\)\."):
            plan(DeletionOptions(drains=path != "undrained"))
        listed = flat(plan(DeletionOptions(drops_last_replicas=True)).lines)
        assert "pv-worker-1 (claim shop/worker-1)" in listed
        assert "db (claim shop/db)" in listed
        assert "shop/safe" not in listed

    check(lambda options: plan_replacement(world.cluster(), TOKENS, ["worker-1"], options))
    take_out(world, "worker-1")
    check(lambda options: plan_removal(world.cluster(), ["worker-1"], options))
    assert world.log == []


def test_a_replica_on_a_dead_node_or_on_a_former_disk_is_no_copy(world):
    world.kubernetes.add_volume("db", "worker-1", "worker-2", "worker-3")
    world.kubernetes.objects["replicas"]["db-worker-2"]["spec"]["diskID"] = "former"
    kill(world, "worker-3")
    with pytest.raises(Refused, match="--drop-last-replica"):
        replace(world, "worker-1")


def test_only_an_attached_volume_is_rebuilt_between_two_replacements(world):
    world.kubernetes.add_volume("idle", "worker-1", "worker-2")
    world.kubernetes.add_volume("busy", "worker-1", "worker-2", state="attached")
    with pytest.raises(Refused, match=r"replica of idle \(claim shop/idle\)\."):
        replace(world, "worker-1", "worker-2")


def test_the_flag_covers_only_what_the_plan_listed(world):
    world.kubernetes.add_volume("db", "worker-1", "worker-2")
    world.triggers["cordon", "worker-1"] = lambda: kill(world, "worker-2")
    with pytest.raises(Failed, match=r"(?s)now has the last.*worker-1 --drop-last-replica` again"):
        replace(world, "worker-1", drops_last_replicas=True)
    assert world.events("delete-vm") == []


def test_a_volume_that_was_given_up_does_not_hold_up_the_next_node(world):
    for name, *holders in (("db", "worker-1"), ("files", "worker-1", "worker-3")):
        world.kubernetes.add_volume(name, *holders, state="attached")
    volumes = world.kubernetes.objects["volumes"]
    volumes["db"]["status"]["robustness"] = "faulted"
    files = volumes["files"]["status"]
    world.triggers["delete-vm", "worker-1"] = lambda: files.update(robustness="degraded")
    with pytest.raises(Failed) as failure:
        replace(world, "worker-1", "worker-2", drops_last_replicas=True)
    assert "files is degraded" in str(failure.value)
    assert "db is" not in str(failure.value)
    assert world.events("delete-vm") == ["worker-1"]


def test_csi_volumes_of_a_vm_on_a_dead_host_are_named(world):
    for node in ("worker-2", "worker-3"):
        source = {"persistentVolumeName": f"pv-{node}"}
        spec = {"nodeName": node, "attacher": "csi.proxmox.sinextra.dev", "source": source}
        world.kubernetes.attachments.append({"spec": spec})
    world.lose_host("pve3")
    take_out(world, "worker-2", "worker-3")
    (warning,) = plan_removal(world.cluster(), ["worker-2", "worker-3"]).warnings
    assert "worker-3: CSI cannot detach pv-worker-3" in warning


def test_the_only_control_plane_is_checked_too(make):
    world = make(ONE_NODE)
    world.kubernetes.add_volume("db", "cp-1")
    cluster = world.cluster()
    with pytest.raises(Refused, match="shop/db"):
        plan_replacement(cluster, TOKENS, ["cp-1"])
    work = plan_replacement(cluster, TOKENS, ["cp-1"], DeletionOptions(drops_last_replicas=True))
    assert "shop/db" in flat(work.lines)


def test_a_record_that_will_not_go_stops_no_removal_and_health_names_it(world):
    take_out(world, "worker-1")
    remove(world, "worker-1")
    assert "could not delete node: 1 engine" in flat(world.said)
    cluster = world.cluster()
    (finding,) = stale_records(cluster.spec, look_at_health(cluster))
    assert finding.warning
    assert "delete nodes.longhorn.io worker-1" in finding.remedy


def test_health_names_a_stale_zone_and_a_changed_disk(world):
    world.nodes["worker-1"].host = "pve3"
    changed = {"type": "Ready", "status": "False", "message": "record diskUUID doesn't match"}
    record = world.kubernetes.objects["nodes"]["worker-2"]
    record["status"]["diskStatus"]["main"]["conditions"] = [changed]
    cluster = world.cluster()
    disk, zone = map(str, stale_records(cluster.spec, look_at_health(cluster)))
    assert "worker-2: has a disk that Longhorn does not use" in disk
    assert "worker-1: runs on pve3, but its zone label says pve1" in zone


def degrade(world, *holders):
    world.kubernetes.add_volume("db", *holders, state="attached")
    world.kubernetes.objects["volumes"]["db"]["status"]["robustness"] = "degraded"


@pytest.mark.parametrize("recipe", [remove, replace])
def test_a_degraded_volume_holds_up_the_first_node_unless_skipped(world, recipe):
    degrade(world, "worker-1", "worker-2")
    if recipe is remove:
        take_out(world, "worker-1")
    with pytest.raises(Failed, match="db is degraded; --skip-longhorn"):
        recipe(world, "worker-1", drains=False)
    assert world.log == []
    assert "the Longhorn volume db is degraded" in recipe(world, "worker-1", heeds_longhorn=False)
    assert world.events("delete-vm") == ["worker-1"]


@pytest.mark.parametrize("fault", ["dead", "failed replica", "broken disk"])
def test_a_node_whose_going_is_the_cure_does_not_wait(world, fault):
    degrade(world, "worker-1", "worker-2")
    objects = world.kubernetes.objects
    if fault == "dead":
        kill(world, "worker-1")
    elif fault == "failed replica":
        objects["replicas"]["db-worker-1"]["spec"]["failedAt"] = "later"
    else:
        objects["nodes"]["worker-1"]["status"]["diskStatus"]["main"]["conditions"] = []
    replace(world, "worker-1")
    assert world.events("build") == ["worker-1"]


def test_the_only_control_plane_waits_for_longhorn_too(make):
    world = make({"controlplane/nodes/cp-2": GONE, "controlplane/nodes/cp-3": GONE})
    degrade(world, "cp-1", "worker-2")
    with pytest.raises(Failed, match="db is degraded; --skip-longhorn"):
        replace(world, "cp-1")
    assert world.log == []


def test_the_only_control_plane_stays_if_it_gets_a_last_replica_during_that_wait(make):
    world = make({"controlplane/nodes/cp-2": GONE, "controlplane/nodes/cp-3": GONE})
    degrade(world, "cp-1", "worker-2")

    def lose_the_other_replica(_):
        world.kubernetes.objects["volumes"]["db"]["status"]["robustness"] = "unknown"
        kill(world, "worker-2")

    world.sleep = lose_the_other_replica
    with pytest.raises(Failed, match="cp-1 now has the last replica of db"):
        replace(world, "cp-1")
    assert world.log == []


def add_local_volume(world, node):
    here = {"key": "kubernetes.io/hostname", "operator": "In", "values": [node]}
    affinity = {"required": {"nodeSelectorTerms": [{"matchExpressions": [here]}]}}
    spec = {"claimRef": {"namespace": "shop", "name": node}, "nodeAffinity": affinity}
    world.kubernetes.volumes.append({"metadata": {"name": f"pv-{node}"}, "spec": spec})


@pytest.mark.parametrize("recipe", ["replace", "restore", "destroy"])
def test_whatever_ends_a_lone_control_plane_lists_its_volumes(make, monkeypatch, recipe):
    world = make({"controlplane/nodes/cp-2": GONE, "controlplane/nodes/cp-3": GONE})
    monkeypatch.setattr(pulumi, "run_pulumi", lambda *_: 0)
    monkeypatch.setattr("cluster.operations.actions.recovery.adopt_restored", lambda *_: None)
    for node in ("cp-1", "worker-1"):
        add_local_volume(world, node)
        world.kubernetes.add_volume(f"on-{node}", node)
    shown = {
        "replace": lambda: replace(world, "cp-1", drops_last_replicas=True),
        "restore": lambda: restore_from(world, force=True),
        "destroy": lambda: destroy(world),
    }[recipe]()
    for node, is_lost in (("cp-1", True), ("worker-1", recipe == "destroy")):
        assert (f"pv-{node} (claim shop/{node})" in shown) is is_lost
        assert (f"on-{node} (claim shop/on-{node})" in shown) is is_lost
