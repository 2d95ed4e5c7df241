"""A node's virtual machine."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pulumi
import pulumi_proxmoxve as proxmoxve

from cluster.components.dynamic.disks import BOOT_DISK, Disks
from cluster.components.dynamic.records import NodeRecord
from cluster.plan.model import ClusterPlan, NodePlan
from cluster.plan.overlay_mtu import HOTPLUG
from cluster.spec.members import external_mac
from cluster.spec.tokens import Token

_ALWAYS_IGNORED = [
    "disks",  # Any diff here makes the plugin detach every CSI volume.
    "nodeName",  # A VM that was migrated would be replaced.
    "started",  # A VM that was stopped on purpose would be started.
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
                ignore_changes=_ignored(args.plan, node),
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


def _ignored(plan: ClusterPlan, node: NodePlan) -> list[str]:
    # Proxmox unplugs a live NIC to change it, unless the VM was made to keep that pending.
    may_edit_nics = plan.sdn and node.name in plan.sdn.mtus.editable and not node.hold_vm
    # Held: any edit would start a stopped VM, and fail on a moved or dead one.
    held = _EDITABLE if node.hold_vm else []
    return [*_ALWAYS_IGNORED, *([] if may_edit_nics else ["networkDevices"]), *held]


def _nics(plan: ClusterPlan, node: NodePlan) -> Iterator[proxmoxve.VmLegacyNetworkDeviceArgs]:
    nic, record = partial(proxmoxve.VmLegacyNetworkDeviceArgs, model="virtio"), node.record
    mtu = plan.sdn.mtus.wanted if plan.sdn else None
    yield nic(bridge=record.bridge, vlan_id=record.vlan, mac_address=record.mac, mtu=mtu)
    if external := plan.record.external:
        mac = external_mac(plan.record.name, node.name)
        yield nic(bridge=external.bridge, vlan_id=external.vlan, mac_address=mac)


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
        network_devices=list(_nics(plan, node)),
        hotplug=HOTPLUG if plan.sdn else None,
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
