"""A `VmLegacy`'s optional devices and start order, to Proxmox's options and back."""

from collections.abc import Callable, Iterator
from typing import Any

from cluster.sandbox.plugins.base import Props

DEVICES = ("hostpcis", "rngs", "startup", "tpmState", "vga")

_PCI_TEXTS = {"id": "host", "mapping": "mapping", "mdev": "mdev", "romFile": "romfile"}
_PCI_FLAGS = {"pcie": "pcie", "rombar": "rombar", "xvga": "x-vga"}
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
        "startup": None,
        "vga": vga if known.get("vga") or vga != _USUAL_VGA else None,
    }
    if "startup" in config:
        startup = parsed(config["startup"], "order")
        devices["startup"] = {of: int(startup.get(to, -1)) for of, to in _STARTUP.items()}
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


def _pci(slot: str, device: dict[str, str]) -> Props:
    device = {"rombar": "1"} | device
    return {
        "device": slot,
        **{of: device.get(to, "") for of, to in _PCI_TEXTS.items()},
        **{of: device.get(to) == "1" for of, to in _PCI_FLAGS.items()},
    }
