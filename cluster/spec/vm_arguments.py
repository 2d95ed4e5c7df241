"""Raw arguments of the Proxmox provider's VM, and those among them that would break a promise."""

import re
from collections.abc import Iterator
from typing import Annotated, Any

from pydantic import BeforeValidator

from cluster.spec.freeform import as_helm_reads
from cluster.spec.source import KeyPath

_NEEDS_ROOT = "needs a root login, which no token is."
_BARRED = {
    "would replace the VM.": "vm_id node_name clone amd_sev template efi_disk tpm_state",
    "would detach CSI volumes; see `disk` and `data_disks`.": "disks",
    "would let an edit restart or move the VM.": "reboot reboot_after_update started migrate",
    "would keep CSI from attaching and detaching volumes.": "protection hotplug",
    "would cut the node off.": "name network_devices mac_addresses initialization",
    "would keep the node from booting.": "bios boot_orders cdrom",
    "would change the UUID that the CCM and the encryption keys know the VM by.": "smbios",
    "would stall runs while the VM is down.": "agent.enabled agent.wait_for_ip stop_on_destroy",
    "would leave orphans behind.": "purge_on_destroy delete_unreferenced_disks_on_destroy",
    _NEEDS_ROOT: "kvm_arguments hook_script_file_id cpu.affinity "
    "cpu.architecture memory.hugepages memory.keep_hugepages memory.shared",
}
_OWN_KEYS = {
    "cpu.cores": "cores",
    "cpu.units": "cpu_units",
    "memory.dedicated": "memory",
    "memory.floating": "memory_floor",
    "hostpcis": "pci",
    "rngs": "rng",
    "scsi_hardware": "scsi_controller",
}
# The key that names a host's device, and the one value of it that a token may give.
_HOST_DEVICES = {"usbs": ("host", "spice"), "serial_devices": ("device", "socket")}
_REASONS = {key: reason for reason, keys in _BARRED.items() for key in keys.split()} | {
    key: f"has a key of its own, `{own}`." for key, own in _OWN_KEYS.items()
}


def snake_case(tree: Any) -> Any:
    """Respell the keys, since the state and most of the provider's reference use camelCase."""
    if isinstance(tree, list):
        return list(map(snake_case, tree))
    if not isinstance(tree, dict):
        return tree
    return {re.sub("(?<=[a-z])(?=[A-Z])", "_", k).lower(): snake_case(v) for k, v in tree.items()}


VmArguments = Annotated[dict[str, Any], BeforeValidator(lambda v: snake_case(as_helm_reads(v)))]


def barred(arguments: dict[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    blocks = {key.partition(".")[0] for key in _REASONS if "." in key}
    for key, value in arguments.items():
        if key in _REASONS:
            yield (key,), _REASONS[key]
        elif isinstance(value, dict):
            inner = (name for name in value if f"{key}.{name}" in _REASONS)
            yield from (((key, name), _REASONS[f"{key}.{name}"]) for name in inner)
        elif key in blocks:
            yield (key,), "must be a mapping."
        elif key in _HOST_DEVICES and isinstance(value, list):
            name, allowed = _HOST_DEVICES[key]
            hint = " A token may use a USB `mapping`." if key == "usbs" else ""
            for index, device in enumerate(value):
                if isinstance(device, dict) and str(device.get(name) or allowed).lower() != allowed:
                    yield (key, index, name), _NEEDS_ROOT + hint
        elif key == "tags" and not (isinstance(value, list) and all(map(_is_own_tag, value))):
            yield (key,), "must list words like `prod`, none starting with `id-` or `cluster-`."


def mappings_in(arguments: dict[str, Any]) -> Iterator[str]:
    """Yield the resource mappings that the arguments use, like `usb/dongle`."""
    for key, kind in (("usbs", "usb"), ("virtiofs", "dir")):
        devices = arguments.get(key)
        for device in devices if isinstance(devices, list) else ():
            if isinstance(device, dict) and device.get("mapping"):
                yield f"{kind}/{device['mapping']}"


def _is_own_tag(tag: object) -> bool:
    return bool(re.fullmatch(r"(?!id-|cluster-)\w[\w+.-]*", str(tag), re.ASCII | re.IGNORECASE))
