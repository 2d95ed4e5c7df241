"""Whether a caller may give a VM these options."""

from collections.abc import Iterable, Mapping

from cluster.sandbox.proxmox import options
from cluster.sandbox.proxmox.access import Caller
from cluster.sandbox.proxmox.datacenter import Datacenter, Host
from cluster.sandbox.proxmox.drives import new_disk_bytes
from cluster.sandbox.proxmox.errors import BadParameters, ProxmoxError
from cluster.sandbox.proxmox.option_table import OPTIONS
from cluster.sandbox.proxmox.parameters import parse_properties, split_list
from cluster.sandbox.proxmox.storage import check_volume_access, classify, storage_of


class Authorization:
    def __init__(self, datacenter: Datacenter, caller: Caller, host: Host, vmid: int) -> None:
        self._datacenter = datacenter
        self._caller = caller
        self._host = host
        self._vmid = vmid
        self._path = f"/vms/{vmid}"

    def check_new_values(self, values: Mapping[str, str]) -> None:
        for key, value in values.items():
            if options.is_drive(key):
                self._check_storage(key, options.parse_drive(value))
        self.check_keys(values)
        for key, value in values.items():
            self.check_device(key, value)

    def check_keys(self, keys: Iterable[str]) -> None:
        for key in keys:
            any_of = OPTIONS[key].any_of
            if any_of is None:
                raise ProxmoxError(f"only root can set '{key}' config")
            if any_of:
                self._caller.need(self._path, *any_of)
            if key == "startup":
                self._caller.need("/", "Sys.Modify")

    def check_device(self, key: str, value: str) -> None:
        """Holds for a value that is set, and for one that is replaced or deleted."""
        kind = options.kind(key)
        if kind == "net":
            self._check_bridge(options.parse_nic(value))
        elif kind == "rng" and "/dev/hwrng" in value:
            self._caller.need("/mapping/hwrng", "Mapping.Use")
        elif kind in ("serial", "usb", "hostpci"):
            device = parse_properties(value, "host")
            if mapping := device.get("mapping"):
                bus = kind.removeprefix("host")
                self._caller.need(f"/mapping/{bus}/{mapping}", "Mapping.Use")
            elif device.get("host") not in ("socket", "spice"):
                which = "non-mapped" if kind == "hostpci" else "real"
                raise ProxmoxError(f"only root can set '{key}' config for {which} devices")
            if "romfile" in device:
                raise BadParameters({key: "only root@pam can set 'romfile' option"})
            self._caller.need(self._path, "VM.Config.HWType")

    def check_drive_edit(self, value: str) -> None:
        """Proxmox asks for these on an existing VM only."""
        drive = options.parse_drive(value)
        if options.is_cloud_init(drive):
            self._caller.need(self._path, "VM.Config.Cloudinit")
        removable = options.is_cloud_init(drive) or options.is_cdrom(drive)
        self._caller.need(self._path, "VM.Config.CDROM" if removable else "VM.Config.Disk")

    def _check_bridge(self, nic: dict[str, str]) -> None:
        if bridge := nic.get("bridge"):
            path = f"/sdn/zones/{self._datacenter.zone_of(bridge)}/{bridge}"
            self._caller.need(f"{path}/{nic['tag']}" if "tag" in nic else path, "SDN.Use")
            for vlan in split_list(nic.get("trunks", "")):
                self._caller.need(f"{path}/{vlan}", "SDN.Use")

    def _check_storage(self, key: str, drive: dict[str, str]) -> None:
        file = drive["file"]
        if file == "cdrom":
            self._caller.need("/", "Sys.Console")
        elif new_disk_bytes(file) is not None:
            storage = storage_of(file)
            self._caller.need(f"/storage/{storage}", "Datastore.AllocateSpace")
            if "images" not in self._host.storage(storage).layout.content:
                raise BadParameters({"storage": f"storage '{storage}' does not support vm images"})
        elif file != "none" and not file.endswith(":cloudinit"):
            check_volume_access(self._caller, file, self._vmid)
            if classify(file)[0] not in ("images", "iso"):
                raise BadParameters({key: "content type needs to be 'images' or 'iso'"})
        if source := drive.get("import-from"):
            self._check_import(key, source)

    def _check_import(self, key: str, source: str) -> None:
        content, owner = ("import", None) if source.startswith("/") else classify(source)
        if content not in ("images", "import"):
            wanted = "needs to be 'images' or 'import'"
            raise BadParameters({key: f"{source} has wrong type '{content}' - {wanted}"})
        if owner is None:
            check_volume_access(self._caller, source, self._vmid)
        else:
            self._caller.need(f"/vms/{owner}", "VM.Clone")
