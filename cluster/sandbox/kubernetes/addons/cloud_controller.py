"""The Proxmox CCM's `cloud-node` controller, which initialises new nodes."""

from dataclasses import dataclass

from cluster.sandbox.kubernetes.addons.program import Program
from cluster.sandbox.kubernetes.api import Manifest
from cluster.sandbox.kubernetes.containers import Container, Crash
from cluster.sandbox.kubernetes.kinds import NODE, name_of
from cluster.sandbox.kubernetes.node_objects import with_taints
from cluster.sandbox.kubernetes.proxmox_client import ProxmoxError, Region, read_cloud_config
from cluster.sandbox.kubernetes.view import View

_UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"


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
