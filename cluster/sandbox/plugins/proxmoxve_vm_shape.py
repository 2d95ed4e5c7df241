"""The properties of a `VmLegacy`: their defaults, and how inputs relate to the state."""

import copy
from typing import Any

from cluster.sandbox.plugins.base import UNKNOWN, PluginError, Props

COMPUTED = "<computed>"
"""Left unset, such a property takes whatever Proxmox says."""

_NO_LIMITS = dict.fromkeys(
    [
        *("iopsRead", "iopsReadBurstable", "iopsWrite", "iopsWriteBurstable"),
        *("read", "readBurstable", "write", "writeBurstable"),
    ],
    0,
)
_TIMEOUTS = ("Clone", "Create", "Migrate", "MoveDisk", "Reboot", "ShutdownVm", "StartVm")
_ADDRESS = {"address": "", "gateway": ""}

# Every property that the stand-in simulates, with its value when unset. A list holds the shape of
# its items.
_SHAPE: Props = {
    "acpi": True,
    "agent": {
        "enabled": False,
        "timeout": "15m",
        "trim": False,
        "type": "virtio",
        "waitForIp": {"disabled": False, "ipv4": False, "ipv6": False},
    },
    "bios": "seabios",
    "bootOrders": COMPUTED,
    "cdrom": {"enabled": False, "fileId": "", "interface": "ide3"},
    "cpu": {
        "affinity": "",
        "architecture": "",
        "cores": 1,
        "flags": [],
        "hotplugged": 0,
        "limit": 0,
        "numa": False,
        "sockets": 1,
        "type": "qemu64",
        "units": COMPUTED,
    },
    "deleteUnreferencedDisksOnDestroy": True,
    "description": "",
    "disks": [
        {
            "aio": "io_uring",
            "backup": True,
            "cache": "none",
            "datastoreId": "local-lvm",
            "discard": "ignore",
            "fileFormat": COMPUTED,
            "fileId": "",
            "importFrom": "",
            "interface": "scsi0",
            "iothread": False,
            "pathInDatastore": COMPUTED,
            "queues": 0,
            "replicate": True,
            "serial": "",
            "size": 8,
            "speed": _NO_LIMITS,
            "ssd": False,
        }
    ],
    "efiDisk": {
        "datastoreId": "local-lvm",
        "fileFormat": COMPUTED,
        "preEnrolledKeys": False,
        "type": "2m",
    },
    "hookScriptFileId": "",
    "hostpcis": [
        dict.fromkeys(["device", "id", "mapping", "mdev", "romFile"], "")
        | dict.fromkeys(["pcie", "rombar", "xvga"], False)
    ],
    "hotplug": COMPUTED,
    "initialization": {
        "datastoreId": "local-lvm",
        "dns": {"domain": "", "servers": []},
        "fileFormat": COMPUTED,
        "interface": COMPUTED,
        "ipConfigs": [{"ipv4": _ADDRESS, "ipv6": _ADDRESS}],
        "upgrade": COMPUTED,
    },
    "keyboardLayout": "en-us",
    "kvmArguments": "",
    "machine": "",
    "memory": {"dedicated": 512, "floating": 0, "hugepages": "", "keepHugepages": False},
    "migrate": False,
    "name": "",
    "networkDevices": [
        {
            "bridge": "vmbr0",
            "disconnected": False,
            "enabled": True,
            "firewall": False,
            "macAddress": COMPUTED,
            "model": "virtio",
            "mtu": 0,
            "queues": 0,
            "rateLimit": 0,
            "trunks": "",
            "vlanId": 0,
        }
    ],
    "nodeName": "",
    "onBoot": True,
    "operatingSystem": {"type": "other"},
    "poolId": COMPUTED,
    "protection": False,
    "purgeOnDestroy": True,
    "reboot": False,
    "rebootAfterUpdate": True,
    "rngs": [{"maxBytes": COMPUTED, "period": COMPUTED, "source": ""}],
    "scsiHardware": "virtio-scsi-pci",
    "serialDevices": [{"device": "socket"}],
    "smbios": dict.fromkeys(["family", "manufacturer", "product", "serial", "version"], "")
    | {"uuid": COMPUTED},
    "started": True,
    "startup": {"downDelay": -1, "order": -1, "upDelay": -1},
    "stopOnDestroy": False,
    "tabletDevice": True,
    "tags": [],
    **{f"timeout{operation}": 1800 for operation in _TIMEOUTS},
    "timeoutStopVm": 300,
    "tpmState": {"datastoreId": "local-lvm", "version": "v2.0"},
    "usbs": [{"host": "", "mapping": "", "usb3": False}],
    "vga": {"clipboard": "", "memory": 16, "type": "std"},
    "vmId": COMPUTED,
    "watchdog": {"action": "none", "enabled": False, "model": "i6300esb"},
}
# Pulumi's Terraform bridge adds these blocks when they are omitted. So a VM gets the host's CD
# drive, and every disk gets limits of zero that never read back.
_INJECTED: Props = {
    "agent": {},
    "cdrom": {},
    "cpu": {},
    "disks": [{}],
    "memory": {},
    "operatingSystem": {},
    "serialDevices": [{}],
    "speed": {},
}


def with_defaults(inputs: Props) -> Props:
    """The inputs as `check` returns them."""
    filled: Props = _fill(inputs, _SHAPE, "")
    return filled


def planned(inputs: Props, state: Props) -> Props:
    """Every property as it should become. What is computed and unset stays as it is."""
    plan: Props = _plan(with_defaults(inputs), state, _SHAPE)
    if isinstance(plan["tags"], list):
        plan["tags"] = sorted(plan["tags"])
    # The one block that is computed as a whole.
    plan["vga"] = plan["vga"] or state.get("vga")
    return plan


def settable(state: Props) -> Props:
    """A state may be older than a property."""
    return {key: state.get(key, [] if isinstance(_SHAPE[key], list) else None) for key in _SHAPE}


def refreshed_inputs(inputs: Any, state: Any) -> Any:
    """A refresh copies the state into the inputs, which `ignore_changes` then holds on to."""
    if isinstance(inputs, dict) and isinstance(state, dict):
        return {
            key: refreshed_inputs(value, state[key])
            for key, value in inputs.items()
            if state.get(key) is not None
        }
    if isinstance(inputs, list) and isinstance(state, list) and len(inputs) == len(state):
        return [refreshed_inputs(*pair) for pair in zip(inputs, state, strict=True)]
    return state


def _fill(value: Any, shape: Any, path: str) -> Any:
    if value == UNKNOWN:
        return value
    if isinstance(shape, list) and shape:
        return [_fill(item, shape[0], path) for item in value]
    if not isinstance(shape, dict):
        return value
    filled = {}
    for key, given in value.items():
        if key not in shape and given:
            raise PluginError(f"the sandbox does not simulate the VM property {path}{key}")
    for key, default in shape.items():
        is_block = isinstance(default, dict | list)
        given = _INJECTED.get(key) if is_block and value.get(key) is None else value.get(key)
        if given is not None:
            filled[key] = _fill(given, default, f"{path}{key}.")
        elif default and default != COMPUTED and not is_block:
            filled[key] = default
    return filled


def _plan(value: Any, state: Any, shape: Any) -> Any:
    if shape == COMPUTED:
        return state if value in (None, "", []) else value
    if value is None:
        return [] if isinstance(shape, list) else None if isinstance(shape, dict) else shape
    if isinstance(value, dict):
        return {key: _plan(value.get(key), (state or {}).get(key), shape[key]) for key in shape}
    if isinstance(value, list) and shape:
        known = dict(enumerate(state or []))
        return [_plan(item, known.get(index), shape[0]) for index, item in enumerate(value)]
    return copy.copy(value)
