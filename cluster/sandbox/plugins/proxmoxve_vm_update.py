"""An update of a `VmLegacy` in place."""

import sys
from functools import partial

from cluster.sandbox.plugins import proxmoxve_vm_read as read
from cluster.sandbox.plugins import proxmoxve_vm_write as write
from cluster.sandbox.plugins.base import PluginError, Props
from cluster.sandbox.plugins.proxmoxve_api import Api, HttpError
from cluster.sandbox.plugins.proxmoxve_vm_api import VmApi

_WRITE_ATTEMPTS = 3
_NEED_REBOOT = {
    "acpi",
    "agent",
    "bios",
    "bootOrders",
    "cpu",
    "efiDisk",
    "hostpcis",
    "initialization",
    "keyboardLayout",
    "kvmArguments",
    "machine",
    "memory",
    "operatingSystem",
    "rngs",
    "scsiHardware",
    "serialDevices",
    "tabletDevice",
    "tpmState",
    "usbs",
    "vga",
    "watchdog",
}
# These are deleted whenever they are unset; other options, only when they were set before.
_ALWAYS_DELETED = ("cpulimit", "vcpus")


class NeedsPowerOff(PluginError):
    def __init__(self, operation: str) -> None:
        super().__init__(
            f"cannot {operation} while the VM is running: it would have to be powered off, "
            "but 'reboot_after_update = false'"
        )


class Update:
    def __init__(self, api: Api, old: Props, new: Props, changed: set[str]) -> None:
        self._api = api
        self._old = old
        self._new = new
        self._changed = changed
        self._vm = VmApi(api, old["nodeName"], old["vmId"])
        self._needs_reboot = not changed.isdisjoint(_NEED_REBOOT)

    def apply(self) -> None:
        if "poolId" in self._changed:
            raise PluginError("the sandbox does not simulate pools")
        if "nodeName" in self._changed:
            self._migrate()
        config = self._vm.config()
        options: Props = {"name": self._new["name"] or None}
        for key in sorted(self._changed):
            options |= self._options(key)
        if "disks" in self._changed:
            options |= self._disks(read.drives(config))
        if "initialization" in self._changed:
            options |= self._cloud_init_drive(config)
        self._write(options)
        if "initialization" in self._changed:
            self._api.call("PUT", f"{self._vm.path}/cloudinit")
        self._resize_and_settle()

    def _migrate(self) -> None:
        try:
            self._api.get(f"/cluster/ha/resources/vm:{self._old['vmId']}")
        except HttpError as error:
            if not error.is_missing:
                raise
        params = {"target": self._new["nodeName"], "online": True, "with-local-disks": True}
        self._api.run("POST", f"{self._vm.path}/migrate", params)
        self._vm = VmApi(self._api, self._new["nodeName"], self._old["vmId"])

    def _options(self, key: str) -> Props:
        before = write.options_for(key, self._old) if self._old.get(key) is not None else {}
        after = write.options_for(key, self._new)
        if key == "rngs" and not after:
            # The real plugin forgets to delete it.
            return {}
        if key == "tpmState":
            self._power_off_to("add, remove, or update the TPM device")
        if key in ("efiDisk", "tpmState") and before and after:
            self._refuse_move(self._old[key], self._new[key])
        return {
            option: after.get(option)
            for option in before | after
            if option in _ALWAYS_DELETED or (before.get(option), after.get(option)) != (None, None)
        }

    def _disks(self, attached: dict[str, read.Drive]) -> Props:
        wanted = {disk["interface"]: disk for disk in self._new["disks"]}
        # Every disk that the plan lacks goes, whoever attached it.
        options: Props = {
            slot: None
            for slot, drive in attached.items()
            if slot not in wanted and drive.get("media") != "cdrom"
        }
        for slot in options.keys() & self._new["bootOrders"]:
            raise PluginError(f'cannot delete boot disk "{slot}"')
        for slot, disk in wanted.items():
            if slot not in attached:
                options[slot] = write.new_disk(disk)
                continue
            drive = attached[slot]
            self._refuse_move({"datastoreId": drive["file"].partition(":")[0]}, disk)
            self._needs_reboot |= drive.get("aio") != disk["aio"]
            options[slot] = write.joined(drive | write.disk_settings(disk) | {"size": None})
        return options

    def _cloud_init_drive(self, config: Props) -> Props:
        old, new = self._old["initialization"] or {}, self._new["initialization"]
        place = ("datastoreId", "fileFormat", "interface")
        if not new or all(old.get(key) == new[key] for key in place):
            return {}
        self._power_off_to("move the Cloud-Init drive")
        if slot := read.cloud_init_slot(config):
            self._write({slot: None})
        return write.cloud_init_drive(new)

    def _write(self, options: Props) -> None:
        params = {key: value for key, value in options.items() if value is not None}
        if deleted := [key for key in options if key not in params]:
            params["delete"] = ",".join(deleted)
        put = partial(self._api.call, "PUT", f"{self._vm.path}/config", params)
        self._api.retry(put, _WRITE_ATTEMPTS, "got timeout")

    def _resize_and_settle(self) -> None:
        sizes = {disk["interface"]: disk["size"] for disk in self._old["disks"]}
        disks = self._new["disks"] if "disks" in self._changed else []
        resized = [d for d in disks if sizes.get(d["interface"], d["size"]) != d["size"]]
        for disk in resized:
            if disk["size"] < sizes[disk["interface"]]:
                slot = disk["interface"]
                raise PluginError(
                    f"Cannot shrink {slot} in VM {self._old['vmId']}, it is not supported!"
                )
        if self._needs_reboot and (resized or self._new["rebootAfterUpdate"]):
            self._power_off_to("resize disks")
        elif self._needs_reboot and self._vm.is_running():
            print("warning: a reboot is required to apply configuration changes", file=sys.stderr)
        for disk in resized:
            self._vm.resize(disk)
        # Any update starts a VM that the state takes to be started.
        if self._new["started"]:
            self._vm.start(self._new)
        elif "started" in self._changed and self._vm.is_running():
            self._vm.power_off(self._new)

    def _power_off_to(self, operation: str) -> None:
        if not self._vm.is_running():
            return
        if not self._new["rebootAfterUpdate"]:
            raise NeedsPowerOff(operation)
        self._vm.power_off(self._new)

    def _refuse_move(self, old: Props, new: Props) -> None:
        if old["datastoreId"] != new["datastoreId"]:
            self._power_off_to("move disks between datastores")
            raise PluginError("the sandbox does not simulate moving a disk to another storage")
