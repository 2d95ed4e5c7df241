"""A `VmLegacy`'s optional devices and start order, to Proxmox's options and back."""

import base64
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from cluster.sandbox.plugins.base import Props

DEVICES = ("hostpcis", "rngs", "smbios", "startup", "tpmState", "usbs", "vga", "watchdog")

_PCI_TEXTS = {"id": "host", "mapping": "mapping", "mdev": "mdev", "romFile": "romfile"}
_PCI_FLAGS = {"pcie": "pcie", "rombar": "rombar", "xvga": "x-vga"}
_SMBIOS = ("family", "manufacturer", "product", "serial", "version")
_STARTUP = {"order": "order", "upDelay": "up", "downDelay": "down"}
_USUAL_VGA: Props = {"clipboard": "", "memory": 16, "type": "std"}


def device_options(key: str, value: Any) -> Iterator[tuple[str, Props]]:
    match key:
        case "hostpcis":
            # An unset `rombar` is sent as off, although Proxmox's default is on.
            for pci in value:
                yield pci["device"], {to: pci[of] for of, to in (_PCI_TEXTS | _PCI_FLAGS).items()}
        case "rngs":
            rng = value[0]
            limits = {"max_bytes": rng["maxBytes"] or 1024, "period": rng["period"] or 1000}
            yield "rng0", {"source": rng["source"], **limits}
        case "smbios":
            texts = {name: base64.b64encode(value[name].encode()).decode() for name in _SMBIOS}
            # So a VM that gains the block gets a new UUID, and one that loses it has none.
            yield "smbios1", {"base64": True, **texts, "uuid": value["uuid"] or uuid.uuid4()}
        case "usbs":
            yield from ((f"usb{number}", usb) for number, usb in enumerate(value))
        case "watchdog" if value["enabled"]:
            yield "watchdog", {"model": value["model"], "action": value["action"]}
        case "startup":
            yield "startup", {to: value[of] for of, to in _STARTUP.items() if value[of] >= 0}
        case "tpmState":
            yield "tpmstate0", {"file": f"{value['datastoreId']}:1", "version": value["version"]}
        case "vga":
            yield "vga", value


def read_devices(
    config: Props, known: Props, parsed: Callable[[str, str], dict[str, str]]
) -> Props:
    slots = sorted(key for key in config if key.startswith("hostpci"))
    vga = _USUAL_VGA | parsed(config.get("vga", ""), "type")
    vga["memory"] = int(vga["memory"])
    devices: Props = {
        "hostpcis": [_pci(slot, parsed(config[slot], "host")) for slot in slots],
        "smbios": _smbios(parsed(config.get("smbios1", ""), ""), bool(known.get("smbios"))),
        "startup": None,
        "usbs": [_usb(parsed(config[f"usb{n}"], "host")) for n in range(14) if f"usb{n}" in config],
        "vga": vga if known.get("vga") or vga != _USUAL_VGA else None,
    }
    if "startup" in config:
        startup = parsed(config["startup"], "order")
        devices["startup"] = {of: int(startup.get(to, -1)) for of, to in _STARTUP.items()}
    if "watchdog" in config:
        watchdog = parsed(config["watchdog"], "model")
        devices["watchdog"] = {"action": "none", "enabled": True, "model": "i6300esb"} | watchdog
    elif known.get("watchdog"):
        devices["watchdog"] = known["watchdog"] | {"enabled": False}
    # A missing RNG or TPM is not noticed: the state keeps what it had.
    if "rng0" in config:
        rng = parsed(config["rng0"], "source")
        limits = {"maxBytes": int(rng.get("max_bytes", 0)), "period": int(rng.get("period", 0))}
        devices["rngs"] = [{"source": rng["source"], **limits}]
    if "tpmstate0" in config:
        tpm = parsed(config["tpmstate0"], "file")
        storage = tpm["file"].partition(":")[0]
        devices["tpmState"] = {"datastoreId": storage, "version": tpm.get("version", "v2.0")}
    return devices


def _smbios(table: dict[str, str], is_known: bool) -> Props | None:
    texts = {name: base64.b64decode(table.get(name, "")).decode() for name in _SMBIOS}
    shown = table and (is_known or any(texts.values()))
    return texts | {"uuid": table.get("uuid", "")} if shown else None


def _usb(device: dict[str, str]) -> Props:
    return {name: device.get(name, "") for name in ("host", "mapping")} | {
        "usb3": device.get("usb3") == "1"
    }


def _pci(slot: str, device: dict[str, str]) -> Props:
    device = {"rombar": "1"} | device
    return {
        "device": slot,
        **{of: device.get(to, "") for of, to in _PCI_TEXTS.items()},
        **{of: device.get(to) == "1" for of, to in _PCI_FLAGS.items()},
    }
