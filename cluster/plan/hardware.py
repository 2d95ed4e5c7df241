"""How a VM's options and disks differ from the config."""

import re
from collections.abc import Iterator

from cluster.plan.change import Change
from cluster.plan.devices import made_disks
from cluster.plan.observed import Guest, StackNode
from cluster.spec.members import Member
from cluster.spec.verdicts import Needs

_KEYS = {
    "cores": "cores",
    "memory": "memory",
    "balloon": "memory_floor",
    "scsihw": "scsi_controller",
    "rng0": "rng",
}


def option_changes(name: str, member: Member | None, guest: Guest | None) -> Iterator[Change]:
    """Yield the options that a running VM takes only by a power cycle."""
    if guest is None or guest.status != "running":
        return
    wanted = _wanted(member, guest) if member and guest.options else {}
    for option in dict.fromkeys([*guest.pending, *wanted]):
        value, is_current = wanted.get(option, (guest.upcoming.get(option), False))
        if not is_current or (option in guest.pending and option.startswith("hostpci")):
            key = "pci" if option.startswith("hostpci") else _KEYS.get(option, f"vm.{option}")
            running, staged = guest.options.get(option), option in guest.pending
            yield Change(name, key, running, value, Needs.RESTART, option=option, staged=staged)


def _wanted(member: Member, guest: Guest) -> dict[str, tuple[str | None, bool]]:
    """Return each option's wanted value, and whether the VM runs with it."""
    settings, options = member.settings, guest.options
    floor, controller = settings.memory_floor_mib, settings.scsi_controller
    wanted: dict[str, tuple[str | None, bool]] = {
        "cores": (str(settings.cores), options.get("cores") == str(settings.cores)),
        "memory": (str(settings.memory_mib), options.get("memory") == str(settings.memory_mib)),
        "balloon": (str(floor or 0), (options.get("balloon", "0") == "0") == (floor is None)),
        "scsihw": (controller, options.get("scsihw", controller) == controller),
        "rng0": ("/dev/urandom" if settings.rng else None, ("rng0" in options) == settings.rng),
    }
    mappings = {f"hostpci{index}": device.mapping for index, device in enumerate(settings.pci)}
    for slot in sorted(mappings.keys() | {key for key in options if key.startswith("hostpci")}):
        found = re.search(r"mapping=([^,]+)", options.get(slot, ""))
        wanted[slot] = mappings.get(slot), (found and found[1]) == mappings.get(slot)
    return wanted


def disk_changes(member: Member, built: StackNode) -> Iterator[Change]:
    def resized(key: str, path: tuple[str | int, ...], old: int, new: int) -> Iterator[Change]:
        if old != new:
            needs = Needs.UP if new > old else Needs.REPLACE
            yield Change(member.name, key, f"{old}GiB", f"{new}GiB", needs, path)

    if built.disk_gib:
        yield from resized("disk", member.where("disk"), built.disk_gib, member.settings.disk_gib)
    made, disks = made_disks(built), member.settings.data_disks
    for name in sorted(made.keys() | disks.keys()):
        key, path = f"data_disks.{name}", (*member.where("data_disks"), name)
        if name not in made:
            yield Change(member.name, key, None, f"{disks[name].size_gib}GiB", Needs.UP, path)
        elif name not in disks:
            size = f"{built.data_disks_gib[name]}GiB"
            yield Change(member.name, key, size, None, Needs.REPLACE, path)
        else:
            yield from resized(
                f"{key}.size", path, built.data_disks_gib[name], disks[name].size_gib
            )
            old, new = made[name].storage, disks[name].storage
            if new not in (None, old):
                yield Change(member.name, f"{key}.storage", old, new, Needs.MOVE, path)
