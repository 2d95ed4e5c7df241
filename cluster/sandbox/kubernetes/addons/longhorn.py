"""Longhorn's manager: volumes, their replicas, and the budgets that guard them against drains."""

import hashlib
import time
from datetime import UTC, datetime

import yaml

from cluster.sandbox.kubernetes.addons.csi_driver import CsiController, holders, register_node
from cluster.sandbox.kubernetes.addons.longhorn_nodes import (
    API,
    REPLICA,
    follow_absent_nodes,
    guard_deletions,
    keep_own_record,
    mark_needed,
    ready_disks,
)
from cluster.sandbox.kubernetes.addons.program import Program
from cluster.sandbox.kubernetes.api import Manifest
from cluster.sandbox.kubernetes.containers import Container, Crash
from cluster.sandbox.kubernetes.kinds import (
    BUDGET,
    NODE,
    POD,
    STORAGE_CLASS,
    Kind,
    is_leaving,
    name_of,
)
from cluster.sandbox.kubernetes.pod_status import is_ready
from cluster.sandbox.kubernetes.view import View

_VOLUME, _INSTANCE_MANAGER = Kind(API, "Volume"), Kind(API, "InstanceManager")
_SETTING, _CONFIRMATION = Kind(API, "Setting"), "deleting-confirmation-flag"
_CONFIG_MAP = Kind("v1", "ConfigMap")
_APPLIED = "longhorn.io/configmap-resource-version"
_REBUILD_SECONDS = 60
_SHORTEST_REBUILD_SECONDS = 1


def longhorn_program(container: Container) -> Program:
    """One image holds several commands."""
    command = container.spec.get("command", [])
    return (
        Manager() if "daemon" in command else Uninstaller() if "uninstall" in command else Program()
    )


class Uninstaller(Program):
    async def start(self, container: Container) -> None:
        path = f"{_SETTING.path(container.namespace)}/{_CONFIRMATION}"
        if (await container.api.request("GET", path))["value"] != "true":
            raise Crash("cannot uninstall Longhorn because deleting-confirmation-flag is `false`")


class Manager(CsiController):
    driver = "driver.longhorn.io"

    async def start(self, container: Container) -> None:
        container.reach_kubernetes()
        if "siderolabs/iscsi-tools" not in container.placement.host.extensions:
            raise Crash("failed to check environment, please make sure you have iscsiadm installed")
        self._up_since: dict[str, float] = {}
        self._namespace = container.namespace

    async def create(
        self, container: Container, view: View, volume: Manifest, node: Manifest | None
    ) -> Manifest:
        copies = int(volume["spec"]["csi"]["volumeAttributes"].get("numberOfReplicas", 3))
        spec = {"numberOfReplicas": copies}
        made = await view.ensure(_VOLUME, _VOLUME.new(name_of(volume), self._namespace, spec=spec))
        claim = volume["spec"]["claimRef"]
        used_by = {"namespace": claim["namespace"], "pvcName": claim["name"]}
        await view.patch(_VOLUME, made, {"status": {"kubernetesStatus": used_by}})
        return {"csi": {"volumeHandle": name_of(volume)}}

    async def destroy(self, container: Container, view: View, volume: Manifest) -> None:
        if found := view.named(_VOLUME, name_of(volume), self._namespace):
            for replica in _replicas(view, found):
                await mark_needed(view, REPLICA, replica, False)
                await view.delete(REPLICA, replica)
            await view.delete(_VOLUME, found)

    async def work(self, container: Container, view: View) -> None:
        """Keep this node's record, and an instance manager on it unless it is cordoned."""
        node = view.named(NODE, container.placement.host.name)
        if node is None:
            return
        await self._follow_settings(view)
        await keep_own_record(view, container.placement.host, self._namespace, _settings(view))
        if node["spec"].get("unschedulable"):
            return
        await register_node(view, name_of(node))
        name, place = _manager_name(name_of(node)), {"nodeID": name_of(node)}
        owner = await view.ensure(
            _INSTANCE_MANAGER, _INSTANCE_MANAGER.new(name, self._namespace, spec=place)
        )
        command = container.spec["command"]
        image = command[command.index("--instance-manager-image") + 1]
        spec = {
            "nodeName": name_of(node),
            "tolerations": container.pod["spec"].get("tolerations", []),
            "containers": [{"name": "instance-manager", "image": image}],
        }
        metadata = {"labels": _labels(name_of(node))} | _INSTANCE_MANAGER.owning(owner)
        await view.ensure(POD, POD.new(name, self._namespace, metadata=metadata, spec=spec))

    async def lead(self, container: Container, view: View) -> None:
        await guard_deletions(view, is_on=_settings(view).get(_CONFIRMATION) != "true")
        await self._follow_storage_class(view)
        rebuilt, engines = self._rebuilt_nodes(view), set[str]()
        indispensable: set[str] = set()
        spares_stopped = _settings(view).get("node-drain-policy") == "allow-if-replica-is-stopped"
        for volume in view.all(_VOLUME):
            users = holders(view, name_of(volume))
            await self._add_replicas(view, volume, bool(users))
            healthy = await _follow_replicas(view, volume, bool(users), rebuilt)
            engines.update(users)
            # A replica on a cordoned node does not count as another one.
            serving = {name for name in healthy if not _is_cordoned(view, name)}
            if users or not spares_stopped:
                indispensable.update(name for name in healthy if not serving - {name})
            await view.patch(_VOLUME, volume, {"status": _status(volume, users, len(healthy))})
        await follow_absent_nodes(view, engines)
        for manager in view.all(_INSTANCE_MANAGER):
            await self._keep_budget(view, manager["spec"]["nodeID"], indispensable | engines)
        await super().lead(container, view)

    def _file(self, view: View, config_map: str, key: str) -> tuple[Manifest, dict[str, str]]:
        """Return its content, and the annotation for what is made from this version of it."""
        found = view.named(_CONFIG_MAP, config_map, self._namespace)
        if found is None:
            return {}, {}
        stamp = {_APPLIED: found["metadata"]["resourceVersion"]}
        return yaml.safe_load(found["data"][key]) or {}, stamp

    async def _follow_settings(self, view: View) -> None:
        """A setting that the file leaves out keeps the value that it has."""
        given, stamp = self._file(view, "longhorn-default-setting", "default-setting.yaml")
        await view.ensure(_SETTING, _SETTING.new(_CONFIRMATION, self._namespace, value="false"))
        for name, value in given.items():
            text = str(value).lower() if isinstance(value, bool) else str(value or "")
            wanted = _SETTING.new(
                name, self._namespace, metadata={"annotations": stamp}, value=text
            )
            found = await view.ensure(_SETTING, wanted)
            if found["metadata"].get("annotations") != stamp:
                await view.patch(_SETTING, found, wanted)

    async def _follow_storage_class(self, view: View) -> None:
        """A class cannot be changed, so it is made anew."""
        wanted, stamp = self._file(view, "longhorn-storageclass", "storageclass.yaml")
        if wanted:
            wanted["metadata"]["annotations"] = wanted["metadata"].get("annotations", {}) | stamp
            found = await view.ensure(STORAGE_CLASS, wanted)
            if found["metadata"].get("annotations", {}).get(_APPLIED) != stamp[_APPLIED]:
                await view.delete(STORAGE_CLASS, found)

    def _rebuilt_nodes(self, view: View) -> set[str]:
        """Those whose instance manager has run for long enough that its replicas are whole."""
        now, is_first_pass = time.monotonic(), not self._up_since
        rebuild = view.pace.seconds(_REBUILD_SECONDS) + _SHORTEST_REBUILD_SECONDS
        up = {}
        for name, host in view.machines.hosts.items():
            pod = view.named(POD, _manager_name(name), self._namespace)
            if pod and is_ready(pod) and not is_leaving(pod):
                up[name] = f"{host.boot_id} {pod['metadata']['uid']}"
        arrived = now - rebuild if is_first_pass else now
        self._up_since = {run: self._up_since.get(run, arrived) for run in up.values()}
        return {name for name, run in up.items() if now - self._up_since[run] >= rebuild}

    async def _add_replicas(self, view: View, volume: Manifest, is_attached: bool) -> None:
        """Only a volume in use is rebuilt. One without any replica starts again, empty."""
        replicas, disks = _replicas(view, volume), ready_disks(view)
        has_source = any(each["spec"]["diskID"] in disks for each in replicas)
        if replicas and not (is_attached and has_source):
            return
        places = {each["spec"]["nodeID"] for each in replicas}
        # A node that is only down is waited for.
        count = sum(
            each["spec"]["diskID"] in disks
            or (
                each["spec"]["nodeID"] not in view.machines.hosts
                and view.named(NODE, each["spec"]["nodeID"]) is not None
            )
            for each in replicas
        )
        for disk, record in disks.items():
            name = name_of(record)
            is_open = record["spec"]["allowScheduling"] and not _is_cordoned(view, name)
            if count < volume["spec"]["numberOfReplicas"] and is_open and name not in places:
                spec = {"nodeID": name, "diskID": disk, "volumeName": name_of(volume)}
                spec |= {"healthyAt": "", "failedAt": ""}
                replica_name = f"{name_of(volume)}-r-{disk[:8]}"
                await view.ensure(REPLICA, REPLICA.new(replica_name, self._namespace, spec=spec))
                count += 1

    async def _keep_budget(self, view: View, node_name: str, indispensable: set[str]) -> None:
        """It allows no eviction, and goes once the node is cordoned and can be spared."""
        node, name = view.named(NODE, node_name), _manager_name(node_name)
        if node and (node_name in indispensable or not node["spec"].get("unschedulable")):
            spec = {"minAvailable": 1, "selector": {"matchLabels": _labels(node_name)}}
            await view.ensure(BUDGET, BUDGET.new(name, self._namespace, spec=spec))
        elif budget := view.named(BUDGET, name, self._namespace):
            await view.delete(BUDGET, budget)


async def _follow_replicas(
    view: View, volume: Manifest, is_attached: bool, rebuilt: set[str]
) -> set[str]:
    """Return the nodes with a healthy replica. Only a volume in use notices that one is lost."""
    replicas, disks = _replicas(view, volume), ready_disks(view)
    running = [
        r for r in replicas if r["spec"]["diskID"] in disks and r["spec"]["nodeID"] in rebuilt
    ]
    written = [each for each in replicas if each["spec"]["healthyAt"]]
    has_source = not written or any(each in running for each in written)
    now = f"{datetime.now(UTC):%FT%TZ}"
    for replica in replicas if is_attached else ():
        spec = replica["spec"]
        if replica in running and has_source:
            whole = {"healthyAt": spec["healthyAt"] or now, "failedAt": ""}
            await view.patch(REPLICA, replica, {"spec": whole})
        elif spec["healthyAt"]:
            await view.patch(REPLICA, replica, {"spec": {"failedAt": spec["failedAt"] or now}})
    replicas = _replicas(view, volume)
    sound = [r for r in replicas if r["spec"]["healthyAt"] and not r["spec"]["failedAt"]]
    for replica in replicas:
        await mark_needed(view, REPLICA, replica, sound == [replica])
    return {each["spec"]["nodeID"] for each in sound} & rebuilt


def _settings(view: View) -> dict[str, str]:
    return {name_of(each): each["value"] for each in view.all(_SETTING)}


def _is_cordoned(view: View, name: str) -> bool:
    node = view.named(NODE, name)
    return node is None or bool(node["spec"].get("unschedulable"))


def _replicas(view: View, volume: Manifest) -> list[Manifest]:
    return [each for each in view.all(REPLICA) if each["spec"]["volumeName"] == name_of(volume)]


def _status(volume: Manifest, users: list[str], healthy: int) -> Manifest:
    if not healthy:
        robustness = "faulted" if users else "unknown"
        return {"state": "detached", "robustness": robustness, "currentNodeID": ""}
    if not users:
        return {"state": "detached", "robustness": "unknown", "currentNodeID": ""}
    robustness = "healthy" if healthy >= volume["spec"]["numberOfReplicas"] else "degraded"
    return {"state": "attached", "robustness": robustness, "currentNodeID": users[0]}


def _labels(node_name: str) -> dict[str, str]:
    return {"longhorn.io/component": "instance-manager", "longhorn.io/node": node_name}


def _manager_name(node_name: str) -> str:
    return f"instance-manager-{_digest(node_name)}"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]
