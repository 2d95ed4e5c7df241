"""/nodes/{node}/qemu/{vmid}: reading and changing a VM's configuration."""

from collections.abc import Callable

from cluster.sandbox.proxmox import drives, guest_view, network, options, pending
from cluster.sandbox.proxmox.authorization import Authorization
from cluster.sandbox.proxmox.errors import BadParameters, LaunchFailed, ProxmoxError
from cluster.sandbox.proxmox.option_table import OPTION_TYPES, OPTIONS
from cluster.sandbox.proxmox.parameters import (
    Type,
    boolean,
    integer,
    matching,
    one_of,
    parse_size,
    print_properties,
    print_size,
    split_list,
    text,
)
from cluster.sandbox.proxmox.routing import VM_PATH, Call, Json, Routes
from cluster.sandbox.proxmox.storage import storage_of
from cluster.sandbox.proxmox.vm import Vm, boot_order, memory_mib

routes = Routes()

_EDITORS = [
    f"VM.Config.{part}"
    for part in split_list("Disk CDROM CPU Memory Network HWType Options Cloudinit")
]
_NIC_HARDWARE = ("macaddr", "model", "mtu", "queues")
_GUARDS: dict[str, Type] = {"digest": text, "skiplock": boolean}
_EDIT = OPTION_TYPES | _GUARDS | {"delete": text, "revert": text, "force": boolean}


@routes.on(f"GET {VM_PATH}/config", optional={"current": boolean})
def read_config(call: Call) -> Json:
    call.need_on_vm("VM.Audit")
    vm = call.vm
    config = vm.config if call.flag("current") else vm.upcoming
    return {key: _shown(key, value) for key, value in config.items()} | {"digest": vm.digest}


@routes.on(f"GET {VM_PATH}/pending")
def read_pending(call: Call) -> list[Json]:
    call.need_on_vm("VM.Audit")
    vm = call.vm
    entries: dict[str, Json] = {
        key: {"key": key, "value": _shown(key, value)}
        for key, value in (vm.config | {"digest": vm.digest}).items()
    }
    for key, change in vm.pending.items():
        entry = entries.setdefault(key, {"key": key})
        entry |= {"delete": 1} if change is None else {"pending": _shown(key, change)}
    return list(entries.values())


@routes.on(f"PUT {VM_PATH}/config", optional=_EDIT)
def update_config(call: Call) -> None:
    _prepare_edit(call, "delete")()


@routes.on(f"POST {VM_PATH}/config", optional=_EDIT | {"background_delay": integer(1, 30)})
def update_config_in_task(call: Call) -> str:
    return call.task("qmconfig", _prepare_edit(call, "delete"))


@routes.on(f"PUT {VM_PATH}/unlink", {"idlist": text}, {"force": boolean})
def unlink(call: Call) -> None:
    call.need_on_vm("VM.Config.Disk")
    _prepare_edit(call, "idlist")()


@routes.on(f"PUT {VM_PATH}/cloudinit")
def regenerate_cloud_init(call: Call) -> None:
    # The guest reads the drive only when it boots, and every start writes it anew.
    call.need_on_vm("VM.Config.Cloudinit")
    call.vm.check_unlocked()


@routes.on(
    f"PUT {VM_PATH}/resize",
    {
        "disk": one_of(" ".join(filter(options.is_drive, OPTIONS))),
        "size": matching(r"\+?\d+(\.\d+)?[KMGT]?"),
    },
    _GUARDS,
)
def resize(call: Call) -> str:
    call.need_on_vm("VM.Config.Disk")
    call.refuse_root_only("skiplock")
    return call.task("resize", lambda: _resize(call, call.vm, call["disk"]))


def _shown(key: str, value: str) -> str | int:
    if key == "cipassword":
        return "*" * 10
    return int(value) if key in OPTIONS and OPTIONS[key].is_number else value


def _prepare_edit(call: Call, delete_parameter: str) -> Callable[[], None]:
    """Make the checks that refuse a request outright, and return the edit itself."""
    call.need_on_vm(*_EDITORS)
    call.refuse_root_only("skiplock")
    values = {key: value for key, value in call.params.items() if key in OPTIONS}
    deleted, reverted = _named(call, delete_parameter), _named(call, "revert")
    if not (values or deleted or reverted):
        raise ProxmoxError("no options specified")
    authorization = Authorization(call.datacenter, call.caller, call.host, int(call["vmid"]))
    authorization.check_keys(deleted + reverted)
    authorization.check_new_values(values)
    vm = call.vm
    vm.check_digest(call.params.get("digest"))
    vm.check_unlocked()
    edited = vm.upcoming | values
    if values.keys() & {"memory", "balloon"} and int(edited.get("balloon", 0)) > memory_mib(edited):
        raise ProxmoxError("balloon value too large (must be smaller than assigned memory)")

    def edit() -> None:
        call.datacenter.check_quorum()
        for key in [*values, *deleted]:
            _check_change(call, authorization, key, values.get(key))
        _check_boot_order(vm, values, deleted)
        changes: dict[str, str | None] = {key: vm.config.get(key) for key in reverted}
        changes |= dict.fromkeys(deleted)
        if set(deleted) & set(order := boot_order(vm.upcoming)):
            changes["boot"] = "order=" + ";".join(key for key in order if key not in deleted)
        changes |= {k: v or None for k, v in drives.provide(call.host, vm, values).items()}
        doomed = _volumes_to_destroy(call, deleted)
        nics = vm.nics
        pending.change(call.host, vm, changes)
        _log_unplugged(call, nics)
        _destroy_detached(call, doomed)
        guest_view.show_drives(call.datacenter, vm)

    return edit


def _named(call: Call, parameter: str) -> list[str]:
    keys = split_list(call.params.get(parameter, ""))
    for key in keys:
        if key not in OPTIONS:
            raise BadParameters({parameter: f"unknown option '{key}'"})
        if key in call.params:
            clash = f"you can't use '-{key}' and -{parameter} {key}' at the same time"
            raise BadParameters({parameter: clash})
    return keys


def _check_change(call: Call, authorization: Authorization, key: str, new: str | None) -> None:
    vm = call.vm
    old = vm.config.get(key) or vm.pending.get(key)
    if old:
        authorization.check_device(key, old)
    if old and new is None and (options.is_drive(key) or options.kind(key) == "unused"):
        vm.check_unprotected(f"can't remove drive '{key}'")
    if options.is_drive(key):
        for value in filter(None, (old, new)):
            authorization.check_drive_edit(value)
    if new and vm.is_running and options.kind(key) == "net":
        try:
            network.check(call.datacenter, call.host, key, options.parse_nic(new))
        except ProxmoxError as error:
            # The value stays pending, and so fails the next start too.
            vm.pending[key] = new
            why = error.cause if isinstance(error, LaunchFailed) else error
            raise BadParameters({key: f"hotplug problem - {why}"}) from None


def _log_unplugged(call: Call, before: dict[int, dict[str, str]]) -> None:
    vm = call.vm
    for slot, old in before.items():
        new = vm.nics.get(slot, {})
        if vm.is_running and any(old.get(key) != new.get(key) for key in _NIC_HARDWARE):
            call.datacenter.log.event("nic-unplugged", vm.name, nic=f"net{slot}")


def _check_boot_order(vm: Vm, values: dict[str, str], deleted: list[str]) -> None:
    for device in boot_order(values):
        if device in deleted or device not in vm.upcoming | values:
            raise ProxmoxError(f"invalid bootorder: device '{device}' does not exist'")


def _volumes_to_destroy(call: Call, deleted: list[str]) -> set[str]:
    """Deleting an unused disk destroys it, as does deleting an attached one by force."""
    vm = call.vm
    volids = {
        options.parse_drive(vm.config[key])["file"]
        for key in vm.config.keys() & deleted
        if options.kind(key) == "unused" or (options.is_drive(key) and call.flag("force"))
    }
    owned = {volid for volid in volids if drives.is_owner(vm, volid)}
    for volid in owned:
        call.caller.need(f"/storage/{storage_of(volid)}", "Datastore.AllocateSpace")
    return owned


def _destroy_detached(call: Call, volids: set[str]) -> None:
    vm = call.vm
    for key, value in list(vm.config.items()):
        if options.kind(key) == "unused" and value in volids:
            del vm.config[key]
    for volid in volids - drives.referenced(vm):
        call.host.free(volid)


def _resize(call: Call, vm: Vm, key: str) -> None:
    call.datacenter.check_quorum()
    vm.check_digest(call.params.get("digest"))
    vm.check_unlocked()
    if key not in vm.drives:
        raise ProxmoxError(f"disk '{key}' does not exist")
    drive = vm.drives[key]
    if options.is_cdrom(drive):
        raise ProxmoxError("you can't resize a cdrom")
    storage = call.host.storage(storage_of(drive["file"]))
    call.caller.need(f"/storage/{storage.name}", "Datastore.AllocateSpace")
    volume = storage.volume(drive["file"])
    size_bytes = parse_size(call["size"]) + (volume.size_bytes if call["size"][0] == "+" else 0)
    if size_bytes < volume.size_bytes:
        raise ProxmoxError("shrinking disks is not supported")
    if size_bytes > volume.size_bytes:
        storage.grow(volume, size_bytes)
    vm.config[key] = print_properties(drive | {"size": print_size(volume.size_bytes)}, "file")
    guest_view.show_drives(call.datacenter, vm)
