"""`VmLegacy`: the life cycle of a VM."""

import re
import secrets
import threading

from cluster.sandbox.plugins import proxmoxve_vm_read as read
from cluster.sandbox.plugins import proxmoxve_vm_shape as shape
from cluster.sandbox.plugins import proxmoxve_vm_write as write
from cluster.sandbox.plugins.base import (
    UNKNOWN,
    PartialFailure,
    PluginError,
    Props,
    Resource,
    Stored,
    changed_paths,
    is_under,
)
from cluster.sandbox.plugins.proxmoxve_api import Api, HttpError
from cluster.sandbox.plugins.proxmoxve_vm_api import VmApi
from cluster.sandbox.plugins.proxmoxve_vm_update import NeedsPowerOff, Update

_CREATE_ATTEMPTS = 3
_FROM_AGENT = ("ipv4Addresses", "ipv6Addresses", "networkInterfaceNames")
_choosing_id = threading.Lock()
_chosen_ids: set[int] = set()


class VirtualMachine(Resource[Api]):
    args = "VmLegacyArgs"
    replace_on = ("vmId", "disks[*].fileId", "efiDisk.type", "tpmState.version")
    computed = (*_FROM_AGENT, "macAddresses", "vmId")

    def check(self, old_inputs: Props, inputs: Props) -> Props:
        generated = old_inputs.get("name") or f"{self.name}-{secrets.token_hex(4)[:7]}"
        return shape.with_defaults({"name": generated} | inputs)

    def diff(self, old: Stored, inputs: Props) -> list[str]:
        changed = changed_paths(shape.settable(old.outputs), self._plan(old, inputs))
        readdressed = any(path.startswith(("networkDevices", "started")) for path in changed)
        return [*changed, *_FROM_AGENT] if readdressed else changed

    def replaces(self, path: str, old: Stored, inputs: Props) -> bool:
        if path == "nodeName":
            return not inputs.get("migrate")
        return super().replaces(path, old, inputs)

    def preview(self, old: Stored | None, inputs: Props) -> Props:
        if old:
            unknown = {key: UNKNOWN for key in self.diff(old, inputs) if key in _FROM_AGENT}
            return old.outputs | self._plan(old, inputs) | unknown
        plan = shape.planned(inputs, {})
        return plan | {key: plan.get(key) or UNKNOWN for key in self.computed}

    def create(self, inputs: Props) -> tuple[str, Props]:
        vm = shape.planned(inputs, {})
        vm["vmId"] = vm["vmId"] or self._next_id()
        self._post(vm)
        try:
            calls = self._calls(vm)
            for disk in vm["disks"]:
                if disk["importFrom"]:
                    calls.resize(disk)
            if vm["started"]:
                calls.start(vm)
            if vm["started"] and vm["reboot"]:
                calls.reboot(vm)
            return str(vm["vmId"]), self._observe_existing(vm)
        except PluginError as error:
            raise PartialFailure(str(error), str(vm["vmId"]), vm) from None

    def read(self, old: Stored) -> Stored | None:
        if not old.outputs:
            raise PluginError("the sandbox does not simulate importing a VM")
        vm = self._observe(old.outputs)
        return Stored(old.id, shape.refreshed_inputs(old.inputs, vm), vm) if vm else None

    def update(self, old: Stored, inputs: Props) -> Props:
        plan = self._plan(old, inputs)
        changed = {
            re.split(r"[.\[]", path)[0]
            for path in self.diff(old, inputs)
            if not any(is_under(path, ignored, wildcards=False) for ignored in self.ignored)
        }
        try:
            Update(self.client, old.outputs, plan, changed & plan.keys()).apply()
            return self._observe_existing(plan)
        except NeedsPowerOff as error:
            raise PartialFailure(str(error), old.id, self._observe_existing(plan)) from None
        except PluginError as error:
            # The state takes the edit for made, so only a refresh lets a later run make it.
            raise PartialFailure(str(error), old.id, old.outputs | plan) from None

    def delete(self, old: Stored) -> None:
        vm = old.outputs
        calls = self._calls(vm)
        if calls.is_running():
            if vm["stopOnDestroy"]:
                calls.stop(vm)
            else:
                calls.power_off(vm)
        params = {
            "destroy-unreferenced-disks": vm["deleteUnreferencedDisksOnDestroy"],
            "purge": vm["purgeOnDestroy"],
        }
        self.client.run("DELETE", f"{calls.path}/", params)

    def _plan(self, old: Stored, inputs: Props) -> Props:
        plan = shape.planned(inputs, old.outputs)
        for block, _, key in (path.partition(".") for path in self.ignored):
            if block in plan and not key:
                plan[block] = old.outputs.get(block)
            elif isinstance(plan.get(block), dict) and old.outputs.get(block):
                plan[block][key] = old.outputs[block].get(key)
        return plan

    def _calls(self, vm: Props) -> VmApi:
        return VmApi(self.client, vm["nodeName"], vm["vmId"])

    def _next_id(self) -> int:
        with _choosing_id:
            vmid = int(self.client.get("/cluster/nextid"))
            taken = {vm["vmid"] for vm in self.client.get("/cluster/resources", {"type": "vm"})}
            while vmid in taken | _chosen_ids:
                vmid += 1
            _chosen_ids.add(vmid)
            return vmid

    def _post(self, vm: Props) -> None:
        """Retry any 5xx, and take "already exists" on a retry for success: whoever's VM it is."""
        path, params = f"/nodes/{vm['nodeName']}/qemu", write.creation(vm)
        for attempt in range(1, _CREATE_ATTEMPTS + 1):
            try:
                upid = self.client.call("POST", path, params)
            except HttpError as error:
                if attempt > 1 and "already exists" in str(error):
                    return
                if error.status < 500 or attempt == _CREATE_ATTEMPTS:
                    raise PluginError(f"error creating VM: {error}") from None
            else:
                self.client.wait(upid)
                return

    def _observe(self, known: Props) -> Props | None:
        """Without VM.Audit a VM is not listed, and so counts as deleted."""
        listed = self.client.get("/cluster/resources", {"type": "vm"})
        host = next((entry["node"] for entry in listed if entry["vmid"] == known["vmId"]), None)
        if host is None:
            return None
        calls = VmApi(self.client, host, known["vmId"])
        try:
            config = calls.config()
        except HttpError as error:
            if error.is_missing:
                return None
            raise
        vm = read.properties(config, known, calls.format_of)
        vm |= {"id": str(known["vmId"]), "nodeName": host, "started": calls.is_running()}
        return vm | calls.addresses(vm)

    def _observe_existing(self, known: Props) -> Props:
        vm = self._observe(known)
        if vm is None:
            raise PluginError(f"VM {known['vmId']} cannot be read back")
        return vm
