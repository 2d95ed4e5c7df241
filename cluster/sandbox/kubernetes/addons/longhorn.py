"""Longhorn's manager: volumes, their replicas, and the budgets that guard them against drains."""

import hashlib
import time

import yaml

from cluster.sandbox.kubernetes.addons.csi_driver import CsiController, holders, register_node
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

_API = "longhorn.io/v1beta2"
_VOLUME, _REPLICA = Kind(_API, "Volume"), Kind(_API, "Replica")
_INSTANCE_MANAGER = Kind(_API, "InstanceManager")
_SETTING, _CONFIRMATION = Kind(_API, "Setting"), "deleting-confirmation-flag"
_REBUILD_SECONDS = 60
_SHORTEST_REBUILD_SECONDS = 1


def longhorn_program(container: Container) -> Program:
    """One image holds several commands."""
    command = container.spec.get("command", [])
    return (
        Manager() if "daemon" in command else Uninstaller() if "uninstall" in command else Program()
    )


async def _file(container: Container, config_map: str, key: str) -> Manifest:
    found = await container.api.find(container.namespace, "configmaps", config_map) or {}
    return yaml.safe_load(found.get("data", {}).get(key, "")) or {}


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
        self._storage_class = await _file(container, "longhorn-storageclass", "storageclass.yaml")
        defaults = await _file(container, "longhorn-default-setting", "default-setting.yaml")
        self._confirmation = str(defaults.get(_CONFIRMATION, False)).lower()
        self._up_since: dict[str, float] = {}
        self._namespace = container.namespace

    async def create(
        self, container: Container, view: View, volume: Manifest, node: Manifest | None
    ) -> Manifest:
        copies = int(volume["spec"]["csi"]["volumeAttributes"].get("numberOfReplicas", 3))
        spec = {"numberOfReplicas": copies}
        await view.ensure(_VOLUME, _VOLUME.new(name_of(volume), self._namespace, spec=spec))
        return {"csi": {"volumeHandle": name_of(volume)}}

    async def destroy(self, container: Container, view: View, volume: Manifest) -> None:
        if found := view.named(_VOLUME, name_of(volume), self._namespace):
            for replica in _replicas(view, found):
                await view.delete(_REPLICA, replica)
            await view.delete(_VOLUME, found)

    async def work(self, container: Container, view: View) -> None:
        """Keep an instance manager on this node, unless it is cordoned."""
        node = view.named(NODE, container.placement.host.name)
        if node is None or node["spec"].get("unschedulable"):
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
        if self._storage_class:
            await view.ensure(STORAGE_CLASS, self._storage_class)
        flag = _SETTING.new(_CONFIRMATION, self._namespace, value=self._confirmation)
        await view.ensure(_SETTING, flag)
        rebuilt = self._rebuilt_nodes(view)
        indispensable: set[str] = set()
        for volume in view.all(_VOLUME):
            healthy = await self._keep_replicas(view, volume) & rebuilt
            users = holders(view, name_of(volume))
            indispensable.update(users, healthy if len(healthy) == 1 else ())
            await view.patch(_VOLUME, volume, {"status": _status(volume, users, len(healthy))})
        for manager in view.all(_INSTANCE_MANAGER):
            await self._keep_budget(view, manager["spec"]["nodeID"], indispensable)
        await super().lead(container, view)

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

    async def _keep_replicas(self, view: View, volume: Manifest) -> set[str]:
        """The nodes that hold one. A replica moves only when its Node is deleted."""
        held = set()
        for replica in _replicas(view, volume):
            if view.named(NODE, replica["spec"]["nodeID"]):
                held.add(replica["spec"]["nodeID"])
            else:
                await view.delete(_REPLICA, replica)
        for name in sorted(view.machines.hosts.keys() - held):
            has_room = len(held) < volume["spec"]["numberOfReplicas"]
            if has_room and view.named(POD, _manager_name(name), self._namespace):
                spec = {"nodeID": name, "volumeName": name_of(volume)}
                replica_name = f"{name_of(volume)}-r-{_digest(name)[:8]}"
                await view.ensure(_REPLICA, _REPLICA.new(replica_name, self._namespace, spec=spec))
                held.add(name)
        return held

    async def _keep_budget(self, view: View, node_name: str, indispensable: set[str]) -> None:
        """It allows no eviction, and goes once the node is cordoned and can be spared."""
        node, name = view.named(NODE, node_name), _manager_name(node_name)
        if node and (node_name in indispensable or not node["spec"].get("unschedulable")):
            spec = {"minAvailable": 1, "selector": {"matchLabels": _labels(node_name)}}
            await view.ensure(BUDGET, BUDGET.new(name, self._namespace, spec=spec))
        elif budget := view.named(BUDGET, name, self._namespace):
            await view.delete(BUDGET, budget)


def _replicas(view: View, volume: Manifest) -> list[Manifest]:
    return [each for each in view.all(_REPLICA) if each["spec"]["volumeName"] == name_of(volume)]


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
