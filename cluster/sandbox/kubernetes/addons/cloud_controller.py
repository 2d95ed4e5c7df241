"""The Proxmox CCM's `cloud-node` controller, which initialises new nodes and follows their VMs."""

import contextlib
import time
from dataclasses import dataclass

from cluster.sandbox.kubernetes.addons.program import Program
from cluster.sandbox.kubernetes.api import Manifest
from cluster.sandbox.kubernetes.containers import Container, Crash
from cluster.sandbox.kubernetes.kinds import NODE, name_of
from cluster.sandbox.kubernetes.node_objects import with_taints
from cluster.sandbox.kubernetes.proxmox_client import ProxmoxError, Region, read_cloud_config
from cluster.sandbox.kubernetes.view import View

_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
_UPDATE_SECONDS = 300
_SHORTEST_UPDATE_SECONDS = 2


@dataclass(frozen=True)
class Instance:
    provider_id: str
    labels: dict[str, str]

    def initialize(self, node: Manifest) -> Manifest:
        taints = [each for each in node["spec"].get("taints", []) if each["key"] != _UNINITIALIZED]
        metadata = node["metadata"] | {"labels": node["metadata"].get("labels", {}) | self.labels}
        spec = {"providerID": self.provider_id} | node["spec"]
        return with_taints(node | {"metadata": metadata, "spec": spec}, taints)


class CloudController(Program):
    """Only a bad config stops it. With a bad token it runs on, and initialises nothing."""

    async def start(self, container: Container) -> None:
        self._regions, self._features = read_cloud_config(container)
        if not isinstance(self._features.get("network", {}), dict):
            raise Crash("failed to read config: invalid cloud config")
        container.reach_kubernetes()
        controllers = (container.flag("controllers") or "*").split(",")
        self._initializes = bool({"*", "cloud-node", "cloud-node-controller"} & {*controllers})
        self._updated = time.monotonic()

    async def lead(self, container: Container, view: View) -> None:
        for node in filter(_awaits_us, view.all(NODE) if self._initializes else []):
            if view.may("initialize", name_of(node), (self, container.placement, node)):
                try:
                    instance = await self._instance_of(container, node)
                except ProxmoxError as error:
                    view.tell("ccm-failed", name_of(node), str(error))
                else:
                    with view.refusals_logged(name_of(node)):
                        await view.replace(NODE, node, instance.initialize(node))
        pause = view.pace.seconds(_UPDATE_SECONDS, _SHORTEST_UPDATE_SECONDS)
        if self._initializes and time.monotonic() - self._updated >= pause:
            self._updated = time.monotonic()
            with contextlib.suppress(ProxmoxError):
                await self._follow_migrations(container, view)

    async def _follow_migrations(self, container: Container, view: View) -> None:
        """Its own zone label always follows the VM. Kubernetes' does so only if it is forced."""
        groups = ["topology.proxmox.sinextra.dev"]
        if self._features.get("force_update_labels"):
            groups.append("topology.kubernetes.io")
        for region in self._regions:
            vms = await region.get(container, "/cluster/resources?type=vm")
            hosts = {f"proxmox://{region.name}/{vm['vmid']}": vm["node"] for vm in vms}
            for node in view.all(NODE):
                if host := hosts.get(node["spec"].get("providerID")):
                    labels = {f"{group}/zone": host for group in groups}
                    await view.patch(NODE, node, {"metadata": {"labels": labels}})

    async def _instance_of(self, container: Container, node: Manifest) -> Instance:
        """The VM's SMBIOS UUID must be the node's, and its name must begin with the node's."""
        name = node["metadata"]["name"]
        uuid = node["status"]["nodeInfo"]["systemUUID"].lower()
        for region in self._regions:
            for vm in await region.get(container, "/cluster/resources?type=vm"):
                if vm.get("type") != "qemu" or vm.get("status") == "unknown":
                    continue
                if not vm.get("name", "").startswith(name):
                    continue
                config = await region.get(
                    container, f"/nodes/{vm['node']}/qemu/{vm['vmid']}/config"
                )
                if f"uuid={uuid}" in config.get("smbios1", "").lower().split(","):
                    return self._instance(region, vm, uuid)
        raise ProxmoxError("instance not found")

    def _instance(self, region: Region, vm: Manifest, uuid: str) -> Instance:
        if self._features.get("ha_group"):
            raise ProxmoxError("cannot set zone as HA-Group")
        size = f"{vm.get('maxcpu', 0)}VCPU-{vm.get('maxmem', 0) >> 30}GB"
        labels = {"node.kubernetes.io/instance-type": size}
        for group in ("topology.kubernetes.io", "topology.proxmox.sinextra.dev"):
            labels |= {f"{group}/region": region.name, f"{group}/zone": vm["node"]}
        by_uuid = self._features.get("provider") == "capmox"
        identity = uuid if by_uuid else f"{region.name}/{vm['vmid']}"
        return Instance(f"proxmox://{identity}", labels)


def _awaits_us(node: Manifest) -> bool:
    return any(taint["key"] == _UNINITIALIZED for taint in node["spec"].get("taints", []))
