"""/nodes/{node}/qemu: creating, migrating and destroying VMs."""

import re
import uuid

from cluster.sandbox.proxmox import drives, options, parameters, power
from cluster.sandbox.proxmox.authorization import Authorization
from cluster.sandbox.proxmox.datacenter import Host
from cluster.sandbox.proxmox.errors import BadParameters, Forbidden, ProxmoxError
from cluster.sandbox.proxmox.option_table import OPTION_TYPES, OPTIONS
from cluster.sandbox.proxmox.parameters import boolean, integer, text
from cluster.sandbox.proxmox.routing import VM_PATH, Call, Routes
from cluster.sandbox.proxmox.storage import classify, storage_of
from cluster.sandbox.proxmox.vm import Vm

routes = Routes()

# Long enough for creates that are sent together to overlap, at any pace.
_ALLOCATION_SECONDS = 0.4


@routes.on(
    "POST /nodes/{node}/qemu",
    {"vmid": parameters.vmid},
    OPTION_TYPES | {"start": boolean, "pool": text, "bwlimit": integer()},
)
def create(call: Call) -> str:
    datacenter, vmid = call.datacenter, int(call["vmid"])
    datacenter.check_quorum()
    if "pool" in call.params:
        raise ProxmoxError(f"pool '{call['pool']}' does not exist")
    if call.flag("start"):
        call.need_on_vm("VM.PowerMgmt")
    if not call.caller.has(f"/vms/{vmid}", "VM.Allocate"):
        raise Forbidden
    values = {key: value for key, value in call.params.items() if key in OPTIONS and value}
    Authorization(datacenter, call.caller, call.host, vmid).check_new_values(values)
    refusal = f"unable to create VM {vmid} -"
    if other := datacenter.vms.get(vmid):
        raise ProxmoxError(f"{refusal} VM {vmid} already exists on node '{other.host}'")
    storages = [call.host.storage(name) for name in sorted(drives.storages_to_allocate_on(values))]
    vm = datacenter.vms[vmid] = Vm(vmid, call["node"], {"lock": "create"})

    def build() -> None:
        try:
            vm.config = _generated(values) | drives.provide(call.host, vm, values)
        except ProxmoxError as error:
            del datacenter.vms[vmid]
            raise ProxmoxError(f"{refusal} {error}") from None
        if call.flag("start"):
            call.task("qmstart", lambda: power.start(datacenter, vm))

    upid = call.task("qmcreate", build, at_least=_ALLOCATION_SECONDS if storages else 0.0)
    for storage in storages:
        storage.creates.append(datacenter.tasks.by_upid[upid])
        datacenter.log.event(
            "vm-create",
            values.get("name"),
            host=call["node"],
            storage=storage.name,
            at_once=sum(task.exit_status is None for task in storage.creates),
        )
    return upid


@routes.on(
    f"DELETE {VM_PATH}",
    optional=dict.fromkeys(["purge", "destroy-unreferenced-disks", "skiplock"], boolean),
)
def destroy(call: Call) -> str:
    call.need_on_vm("VM.Allocate")
    call.refuse_root_only("skiplock")

    def destroyable() -> Vm:
        vm = call.vm
        vm.check_unprotected(f"can't remove VM {vm.vmid}")
        if vm.vmid in call.datacenter.ha.resources and not call.flag("purge"):
            raise ProxmoxError(
                f"unable to remove VM {vm.vmid} - used in HA resources and purge parameter not set."
            )
        if vm.is_running:
            raise ProxmoxError(f"VM {vm.vmid} is running - destroy failed")
        return vm

    def remove() -> list[str]:
        vm = destroyable()
        call.datacenter.check_quorum()
        vm.check_unlocked()
        volids = drives.referenced(vm)
        if call.flag("destroy-unreferenced-disks"):
            volids.update(*(storage.volumes for storage in call.host.storages.values()))
        warnings = []
        for volid in sorted(volid for volid in volids if drives.is_owner(vm, volid)):
            try:
                call.host.storage(storage_of(volid)).remove(volid)
            except ProxmoxError as error:
                warnings.append(f"Could not remove disk '{volid}', check manually: {error}")
        del call.datacenter.vms[vm.vmid]
        call.datacenter.access.forget_path(f"/vms/{vm.vmid}")
        call.datacenter.ha.forget(vm.vmid)
        return warnings

    destroyable()
    return call.task("qmdestroy", remove)


@routes.on(
    f"POST {VM_PATH}/migrate",
    {"target": text},
    dict.fromkeys(["online", "force", "with-local-disks", "with-conntrack-state"], boolean)
    | {"bwlimit": integer(), "migration_type": text, "migration_network": text},
)
def migrate(call: Call) -> str:
    call.need_on_vm("VM.Migrate")
    if call["target"] == call["node"]:
        raise BadParameters({"target": "target is local node."})
    call.datacenter.check_quorum()
    target = call.datacenter.hosts.get(call["target"])
    if target is None:
        raise ProxmoxError(f"no such cluster node '{call['target']}'")
    call.refuse_root_only("force", "migration_type", "migration_network")
    vm = call.vm
    vm.check_unlocked()
    if vm.is_running and not call.flag("online"):
        raise ProxmoxError("can't migrate running VM without --online")
    vm.config["lock"] = "migrate"

    def move() -> None:
        del vm.config["lock"]
        try:
            volids = _volumes_to_move(call, vm, target)
        except ProxmoxError as error:
            raise ProxmoxError(f"migration aborted: {error}") from None
        for volid in volids:
            target.storage(storage_of(volid)).volumes[volid] = call.host.volume(volid)
            call.host.free(volid)
        vm.host = target.name

    return call.task("qmigrate", move)


def _generated(values: dict[str, str]) -> dict[str, str]:
    """The options that Proxmox fills in when a new VM lacks them."""
    slots = [key for key in sorted(values) if options.kind(key) in options.BUSES]
    cdroms = [key for key in slots if re.search("media=cdrom|:cloudinit", values[key])]
    disks = [key for key in slots if key not in cdroms]
    nics = [key for key in sorted(values) if options.kind(key) == "net"]
    return {
        "boot": "order=" + ";".join(disks[:1] + cdroms[:1] + nics[:1]),
        "smbios1": f"uuid={uuid.uuid4()}",
        "vmgenid": str(uuid.uuid4()),
    }


def _volumes_to_move(call: Call, vm: Vm, target: Host) -> list[str]:
    if not target.is_on:
        raise ProxmoxError("Can't connect to destination address using public key")
    if any(drive["file"] == "cdrom" for drive in vm.drives.values()):
        raise ProxmoxError("can't migrate local cdrom drive")
    if vm.is_running and vm.pci_devices:
        slots = ", ".join(vm.pci_devices)
        raise ProxmoxError(f"can't migrate running VM which uses mapped devices: {slots}")
    local = [
        volid
        for volid in sorted(drives.referenced(vm))
        if not call.host.storage(storage_of(volid)).layout.shared
    ]
    for volid in local:
        call.host.volume(volid)
        target.storage(storage_of(volid))
        owner = classify(volid)[1]
        if owner != vm.vmid:
            why = f"owned by other VM (owner = VM {owner})" if owner else "local cdrom image"
            raise ProxmoxError(f"can't migrate local disk '{volid}': {why}")
        is_disk = not options.is_cloud_init({"file": volid})
        if is_disk and vm.is_running and not call.flag("with-local-disks"):
            raise ProxmoxError(
                "can't live migrate attached local disks without with-local-disks option"
            )
    if vm.is_running:
        power.check_fits(call.datacenter, target, vm)
    return local
