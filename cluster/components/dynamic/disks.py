"""Grows a VM's own disk through the API. The plugin would detach CSI volumes to do it."""

import re

import pulumi
from pulumi import dynamic

from cluster.clients.proxmox import Proxmox
from cluster.clients.tls import trusting
from cluster.components.dynamic.base import Converging, Props
from cluster.plan.model import ClusterPlan, NodePlan
from cluster.spec.problems import Failed
from cluster.spec.tokens import PROXMOX_TOKEN, Token, parse_token
from cluster.survey.site import list_site
from cluster.survey.state import DYNAMIC_MODULE

BOOT_DISK = "scsi0"

_RESIZE_SECONDS = 300


class DisksProvider(Converging):
    def outputs(self, inputs: Props) -> Props:
        return {"node": inputs["node"], "size_gib": inputs["size_gib"]}

    def converge(self, inputs: Props, previous: Props | None) -> None:
        token = parse_token(inputs["token"], PROXMOX_TOKEN)
        proxmox = Proxmox(inputs["url"], token, trusting(inputs["ca"], inputs["verify"]))
        node, vmid, size_gib = inputs["node"], int(inputs["vmid"]), int(inputs["size_gib"])
        guest = list_site(proxmox).guests.get(vmid)
        if guest is None:
            raise Failed(f"Proxmox no longer has VM {vmid}, which is {node}.")
        vm = ("nodes", guest.host, "qemu", vmid)
        if _size_gib(proxmox.get(*vm, "config")[BOOT_DISK]) >= size_gib:
            return
        upid = proxmox.put(*vm, "resize", disk=BOOT_DISK, size=f"{size_gib}G")
        proxmox.finish(upid, f"the disk of {node} to grow", _RESIZE_SECONDS)


def _size_gib(drive: str) -> float:
    size = re.search(r"\bsize=([0-9.]+)([KMGT]?)", drive)
    return float(size[1]) * 1024.0 ** (" KMGT".index(size[2] or " ") - 3) if size else 0


class Disks(dynamic.Resource, module=DYNAMIC_MODULE, name="Disks"):
    def __init__(
        self,
        name: str,
        plan: ClusterPlan,
        node: NodePlan,
        token: Token,
        opts: pulumi.ResourceOptions,
    ) -> None:
        spec = plan.spec
        inputs: Props = {
            "node": node.name,
            "vmid": node.record.vmid,
            "size_gib": node.member.settings.disk_gib,
            "url": plan.proxmox_url,
            "verify": spec.config.proxmox.tls_verify is not False,
            "ca": spec.proxmox_ca or "",
            "token": pulumi.Output.secret(token.reveal()),
        }
        super().__init__(DisksProvider(), name, inputs, opts)
