"""A node's virtual machine."""

from collections.abc import Sequence
from dataclasses import dataclass

import pulumi
import pulumi_proxmoxve as proxmoxve

from cluster.components.dynamic.disks import BOOT_DISK, Disks
from cluster.components.dynamic.records import NodeRecord
from cluster.plan.model import ClusterPlan, NodePlan
from cluster.spec.tokens import Token

_ALWAYS_IGNORED = [
    "disks",  # Any diff here makes the plugin detach every CSI volume.
    "nodeName",  # A VM that was migrated would be replaced.
    "started",  # A VM that was stopped on purpose would be started.
    "networkDevices",  # Proxmox unplugs a live NIC to change it.
]
_EDITABLE = ["cpu", "memory", "initialization"]


@dataclass(frozen=True)
class VmArgs:
    plan: ClusterPlan
    node: NodePlan
    token: Token
    after: Sequence[pulumi.Resource]
    """The image; and the secrets, so that a destroy that fails on a VM still has them."""


class Vm(pulumi.ComponentResource):
    def __init__(self, name: str, args: VmArgs, opts: pulumi.ResourceOptions | None = None) -> None:
        super().__init__("talos-proxmox:index:Vm", name, None, opts)
        node = args.node
        record = NodeRecord(f"{name}-record", node.record, pulumi.ResourceOptions(parent=self))
        self.resource = _declare_vm(
            f"{name}-vm",
            args.plan,
            node,
            pulumi.ResourceOptions(
                parent=self,
                depends_on=[record, *args.after],
                # The VM holds etcd or local volumes, which no rebuild brings back.
                protect=True,
                # Creating first would collide with its own id, and then delete the only VM.
                delete_before_replace=True,
                # Held: any edit would start a stopped VM, and fail on a moved or dead one.
                ignore_changes=_ALWAYS_IGNORED + (_EDITABLE if node.hold_vm else []),
            ),
        )
        Disks(
            f"{name}-disks",
            args.plan,
            node,
            args.token,
            pulumi.ResourceOptions(
                parent=self,
                depends_on=[self.resource],
                # Held: a resize on a dead host would fail the whole run.
                ignore_changes=["size_gib"] if node.hold_vm else [],
            ),
        )
        self.register_outputs({})


def _declare_vm(
    name: str, plan: ClusterPlan, node: NodePlan, opts: pulumi.ResourceOptions
) -> proxmoxve.VmLegacy:
    record, settings = node.record, node.member.settings
    address = proxmoxve.VmLegacyInitializationIpConfigIpv4Args(
        address=str(record.address), gateway=str(plan.spec.config.network.router)
    )
    return proxmoxve.VmLegacy(
        name,
        # The CCM finds a node's VM by this name.
        name=node.name,
        vm_id=record.vmid,
        node_name=record.host,
        description=f"Talos {record.role} of {plan.record.name}, managed by talos-proxmox",
        tags=plan.record.tags,
        machine="q35",
        bios="ovmf",
        efi_disk=proxmoxve.VmLegacyEfiDiskArgs(
            datastore_id=record.storage, type="4m", file_format="raw", pre_enrolled_keys=False
        ),
        operating_system=proxmoxve.VmLegacyOperatingSystemArgs(type="l26"),
        cpu=proxmoxve.VmLegacyCpuArgs(type="host", cores=settings.cores),
        memory=proxmoxve.VmLegacyMemoryArgs(dedicated=settings.memory_mib),
        scsi_hardware="virtio-scsi-single",
        disks=[
            proxmoxve.VmLegacyDiskArgs(
                interface=BOOT_DISK,
                datastore_id=record.storage,
                import_from=record.image(plan.record.name).volume,
                size=settings.disk_gib,
                file_format="raw",
                iothread=True,
                discard="on",
                ssd=True,
            )
        ],
        boot_orders=[BOOT_DISK],
        # Left out, this becomes the host's own drive.
        cdrom=proxmoxve.VmLegacyCdromArgs(file_id="none", interface="ide0"),
        # The address only: whoever administers VMs can read this drive.
        initialization=proxmoxve.VmLegacyInitializationArgs(
            datastore_id=record.cidata_storage,
            interface="ide2",
            ip_configs=[proxmoxve.VmLegacyInitializationIpConfigArgs(ipv4=address)],
            dns=proxmoxve.VmLegacyInitializationDnsArgs(servers=list(map(str, plan.nameservers))),
        ),
        network_devices=[
            proxmoxve.VmLegacyNetworkDeviceArgs(
                model="virtio", bridge=record.bridge, vlan_id=record.vlan, mac_address=record.mac
            )
        ],
        serial_devices=[proxmoxve.VmLegacySerialDeviceArgs(device="socket")],
        # We know the address, and waiting for the agent's word stalls on a dead node.
        agent=proxmoxve.VmLegacyAgentArgs(
            enabled=True, wait_for_ip=proxmoxve.VmLegacyAgentWaitForIpArgs(disabled=True)
        ),
        on_boot=True,
        started=True,
        reboot_after_update=False,
        # Talos's clean shutdown drains the node, which hangs once the control planes are gone.
        stop_on_destroy=True,
        opts=opts,
    )
