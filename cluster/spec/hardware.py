"""A VM's devices beyond its boot disk and its NICs."""

import re
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, model_validator

from cluster.spec import fields
from cluster.spec.fields import Model

_PCI_ADDRESS = re.compile(r"([0-9a-f]{4}:)?[0-9a-f]{2}:[0-9a-f]{2}(\.[0-7])?", re.IGNORECASE)
_SLOTS = 16


def _no_address(value: Any) -> Any:
    if isinstance(value, str) and _PCI_ADDRESS.fullmatch(value.strip()):
        raise fields.invalid(
            f"{value} is a PCI address, which only a root login may give to a VM.",
            "Make a mapping for the device under Datacenter > Resource Mappings, and name that "
            "here. A token may use it, and it can name the device on each host.",
        )
    return value


class PciDevice(Model):
    mapping: Annotated[fields.ProxmoxId, BeforeValidator(_no_address)] = Field(
        description="The name of a PCI resource mapping, like `gpu`."
    )
    pcie: bool = Field(True, description="Present it as PCI Express.")
    rombar: bool = Field(True, description="Let the guest see its ROM.")
    mdev: fields.ProxmoxId | None = Field(None, description="A mediated type, like `nvidia-63`.")

    @model_validator(mode="before")
    @classmethod
    def _name_alone(cls, data: Any) -> Any:
        return {"mapping": data} if isinstance(data, str) else data


class DataDisk(Model):
    size_gib: fields.DataGibibytes = Field(alias="size", description="Like `500GiB`.")
    storage: fields.ProxmoxId | None = Field(None, description="By default the boot disk's.")


PciDevices = Annotated[tuple[PciDevice, ...], Field(max_length=_SLOTS)]
# The name is the disk's serial number, which QEMU cuts at 20 characters.
DiskName = Annotated[
    str,
    fields.matching(
        r"[a-z]([a-z0-9-]{0,18}[a-z0-9])?",
        "a disk's name",
        "up to 20 lower-case letters, digits and hyphens",
        "data",
    ),
]
DataDisks = Annotated[dict[DiskName, DataDisk], Field(max_length=_SLOTS)]
