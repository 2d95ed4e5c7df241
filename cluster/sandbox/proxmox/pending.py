"""Changes to a VM: those that take effect at once, and those that wait for its next start."""

from collections.abc import Mapping

from cluster.sandbox.proxmox import drives, options
from cluster.sandbox.proxmox.datacenter import Host
from cluster.sandbox.proxmox.parameters import split_list
from cluster.sandbox.proxmox.vm import Vm

_IMMEDIATE = split_list(
    "cicustom cipassword citype ciupgrade ciuser cpulimit cpuunits description hookscript "
    "ipconfig migrate_downtime migrate_speed name nameserver onboot protection searchdomain "
    "shares sshkeys startup tags unused vmstatestorage"
)
_HOTPLUG_FEATURE = {
    "memory": "memory",
    "net": "network",
    "tablet": "usb",
    "usb": "usb",
    "vcpus": "cpu",
}
_FIXED_WHILE_ATTACHED = ("aio", "cache", "discard", "iothread", "queues", "ro", "ssd")


def change(host: Host, vm: Vm, changes: Mapping[str, str | None]) -> None:
    """Set options, or delete those given as None."""
    for key, value in changes.items():
        superseded = vm.pending.pop(key, None)
        if superseded and options.is_drive(key):
            _let_go(host, vm, superseded, vm.config.get(key), value)
        if value == vm.config.get(key):
            continue
        if vm.is_running and not _can_hotplug(vm, key, value):
            vm.pending[key] = value
        else:
            _commit(host, vm, key, value)


def apply(host: Host, vm: Vm) -> None:
    for key in list(vm.pending):
        _commit(host, vm, key, vm.pending.pop(key))


def _commit(host: Host, vm: Vm, key: str, value: str | None) -> None:
    old = vm.config.pop(key, None)
    if old and options.is_drive(key):
        _let_go(host, vm, old, value)
    if value is None:
        return
    if options.is_drive(key):
        volid = options.parse_drive(value)["file"]
        for other, unused in list(vm.config.items()):
            if options.kind(other) == "unused" and unused == volid:
                del vm.config[other]
    vm.config[key] = value


def _let_go(host: Host, vm: Vm, drive: str, *remaining: str | None) -> None:
    kept = {options.parse_drive(value)["file"] for value in remaining if value}
    if options.parse_drive(drive)["file"] not in kept:
        drives.detach(host, vm, drive)


def _can_hotplug(vm: Vm, key: str, value: str | None) -> bool:
    kind, old = options.kind(key), vm.config.get(key)
    setting = vm.config.get("hotplug", "1")
    features = split_list("network,disk,usb" if setting == "1" else setting)
    if kind == "balloon":
        return (old == "0") == (value == "0")
    if not options.is_drive(key):
        return kind in _IMMEDIATE or _HOTPLUG_FEATURE.get(kind) in features
    if old and value and kind not in ("efidisk", "tpmstate"):
        before, after = options.parse_drive(old), options.parse_drive(value)
        if options.is_cdrom(before):
            return options.is_cdrom(after)
        if before["file"] == after["file"]:
            return all(before.get(name) == after.get(name) for name in _FIXED_WHILE_ATTACHED)
    return "disk" in features and kind in ("scsi", "virtio")
