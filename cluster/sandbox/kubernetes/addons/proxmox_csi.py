"""The Proxmox CSI plugin, which makes and attaches disks with its own token."""

import itertools
import math
import re

from cluster.sandbox.kubernetes.addons.csi_driver import CsiController, register_node
from cluster.sandbox.kubernetes.addons.program import Program
from cluster.sandbox.kubernetes.api import Manifest
from cluster.sandbox.kubernetes.containers import Container, Crash
from cluster.sandbox.kubernetes.kinds import NODE, STORAGE_CLASS, Kind, name_of
from cluster.sandbox.kubernetes.proxmox_client import ProxmoxError, Region, read_cloud_config
from cluster.sandbox.kubernetes.view import View

_REGION, _ZONE = "topology.kubernetes.io/region", "topology.kubernetes.io/zone"
_DRIVER = Kind("storage.k8s.io/v1", "CSIDriver")
_CAPACITY = Kind("storage.k8s.io/v1", "CSIStorageCapacity")
_DEFAULT_OWNER = 9999
_FILE_STORAGES = ("dir", "nfs", "cifs", "cephfs", "btrfs")


class ProxmoxCsiNode(Program):
    async def start(self, container: Container) -> None:
        container.reach_kubernetes()
        if not all(_location(container.placement.labels)):
            raise Crash(f"Failed to get region or zone for node: {container.placement.host.name}")

    async def work(self, container: Container, view: View) -> None:
        await register_node(view, container.placement.host.name)


class ProxmoxCsiController(CsiController):
    """It calls Proxmox only for a volume, so it starts with a bad token too."""

    driver = "csi.proxmox.sinextra.dev"

    async def start(self, container: Container) -> None:
        regions, features = read_cloud_config(container)
        self._regions = {region.name: region for region in regions}
        self._owner = features.get("controllerVmID") or _DEFAULT_OWNER
        self._vmids: dict[str, int] = {}
        container.reach_kubernetes()

    async def create(
        self, container: Container, view: View, volume: Manifest, node: Manifest | None
    ) -> Manifest:
        region, zone = _location((node or view.all(NODE)[0])["metadata"]["labels"])
        api, storage = self._api(region), volume["spec"]["csi"]["volumeAttributes"].get("storage")
        listed = await api.get(container, "/cluster/resources?type=storage")
        if not (found := next((each for each in listed if each["storage"] == storage), None)):
            raise ProxmoxError("failed to get proxmox storage config: not found")
        is_file = found.get("plugintype") in _FILE_STORAGES
        file = f"vm-{self._owner}-{name_of(volume)}{'.raw' if is_file else ''}"
        disk = f"{self._owner}/{file}" if is_file else file
        content = f"/nodes/{zone}/storage/{storage}/content"
        if not await _exists(api, container, content, f"{storage}:{disk}"):
            size = f"{_mebibytes(volume['spec']['capacity']['storage'])}M"
            await api.call(container, "POST", content, vmid=self._owner, filename=file, size=size)
        place = {_REGION: region} | ({} if found.get("shared") else {_ZONE: zone})
        terms = [{"key": key, "operator": "In", "values": [value]} for key, value in place.items()]
        return {
            "csi": {"volumeHandle": f"{region}/{place.get(_ZONE, '')}/{storage}/{disk}"},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": terms}]}},
        }

    async def destroy(self, container: Container, view: View, volume: Manifest) -> None:
        api, zone, volid = self._locate(volume)
        zone = zone or container.placement.labels.get(_ZONE, "")
        content = f"/nodes/{zone}/storage/{volid.partition(':')[0]}/content"
        if await _exists(api, container, content, volid):
            await api.call(container, "DELETE", f"{content}/{volid.replace('/', '%2F')}")

    async def attach(self, container: Container, volume: Manifest, node: Manifest) -> None:
        api, _, volid = self._locate(volume)
        if not (vm := await self._vm(api, container, name_of(node))):
            raise ProxmoxError("failed to get vm config: virtual machine not found")
        config = await api.get(container, f"{vm}/config")
        if _slot_of(config, volid):
            return
        if not (lun := next((n for n in range(1, 30) if f"scsi{n}" not in config), None)):
            raise ProxmoxError("no free lun found")
        wwn = f"PVC-ID{lun:02}".encode().hex()
        drive = {f"scsi{lun}": f"{volid},backup=0,iothread=1,wwn=0x{wwn}"}
        await api.call(container, "POST", f"{vm}/config", **drive)

    async def detach(self, container: Container, volume: Manifest, node_name: str) -> None:
        api, _, volid = self._locate(volume)
        vm = await self._vm(api, container, node_name)
        if vm and (slot := _slot_of(await api.get(container, f"{vm}/config"), volid)):
            await api.call(container, "PUT", f"{vm}/unlink", idlist=slot)

    async def lead(self, container: Container, view: View) -> None:
        # An attachment keeps its node's id, so a deleted Node's volumes are still detached.
        for node in view.all(NODE):
            if vmid := re.fullmatch(r"proxmox://.+/(\d+)", node["spec"].get("providerID", "")):
                self._vmids[name_of(node)] = int(vmid[1])
        await self._publish_capacity(container, view)
        await super().lead(container, view)

    async def _publish_capacity(self, container: Container, view: View) -> None:
        """Where the driver's object says so, the scheduler picks no zone without such a record.

        Each is made once. Upstream's follow the free space.
        """
        if not (view.named(_DRIVER, self.driver) or {}).get("spec", {}).get("storageCapacity"):
            return
        places = {_location(node["metadata"].get("labels", {})) for node in view.all(NODE)}
        classes = [each for each in view.all(STORAGE_CLASS) if each["provisioner"] == self.driver]
        for (region, zone), each in itertools.product(filter(all, places), classes):
            name, storage = f"{name_of(each)}-{zone}".lower(), each["parameters"]["storage"]
            known = view.named(_CAPACITY, name, container.namespace)
            if known or not view.may("measure", name, self):
                continue
            try:
                listed = await self._api(region).get(container, f"/nodes/{zone}/storage")
            except ProxmoxError as error:
                view.tell("csi-failed", container.placement.host.name, f"{name}: {error}")
                continue
            free = sum(it.get("avail", 0) for it in listed if it["storage"] == storage)
            fields = {
                "storageClassName": name_of(each),
                "nodeTopology": {"matchLabels": {_REGION: region, _ZONE: zone}},
                "capacity": str(free),
            }
            await view.ensure(_CAPACITY, _CAPACITY.new(name, container.namespace, **fields))

    async def _vm(self, api: Region, container: Container, node_name: str) -> str | None:
        vmid = self._vmids.get(node_name)
        for vm in await api.get(container, "/cluster/resources?type=vm"):
            if vm["vmid"] == vmid or (vmid is None and vm.get("name") == node_name):
                return f"/nodes/{vm['node']}/qemu/{vm['vmid']}"
        return None

    def _api(self, region: str) -> Region:
        if region not in self._regions:
            raise ProxmoxError(f"region {region} not found")
        return self._regions[region]

    def _locate(self, volume: Manifest) -> tuple[Region, str, str]:
        """Its API, its host unless it is shared, and its id on Proxmox."""
        parts = volume["spec"]["csi"]["volumeHandle"].split("/", 3)
        if len(parts) != 4:
            raise ProxmoxError("VolumeID must be in the format of region/zone/storageName/diskName")
        return self._api(parts[0]), parts[1], f"{parts[2]}:{parts[3]}"


async def _exists(api: Region, container: Container, content: str, volid: str) -> bool:
    return any(each["volid"] == volid for each in await api.get(container, content))


def _slot_of(config: Manifest, volid: str) -> str | None:
    drives = (key for key in config if key.startswith("scsi"))
    return next((key for key in drives if config[key].split(",")[0] == volid), None)


def _location(labels: dict[str, str]) -> tuple[str, str]:
    own = "topology.proxmox.sinextra.dev"
    return (
        labels.get(f"{own}/region") or labels.get(_REGION, ""),
        labels.get(f"{own}/node") or labels.get(_ZONE, ""),
    )


def _mebibytes(quantity: str) -> int:
    number, unit = re.findall(r"([\d.]+)(.*)", quantity)[0]
    power = "KMGTP".find(unit[0].upper()) + 1 if unit else 0
    size: float = float(number) * (1024 if unit.endswith("i") else 1000) ** power
    return math.ceil(size / (1 << 20))
