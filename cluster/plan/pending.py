"""What has been asked for, and waits for a restart."""

import re
from collections.abc import Iterator, Sequence

from cluster.plan.model import NodePlan
from cluster.plan.observed import Guest, Observed
from cluster.spec.members import Member
from cluster.spec.problems import Problem


def outdated_options(member: Member, guest: Guest) -> list[str]:
    """The options that a running VM takes only by a power cycle, this run's edits included."""
    if guest.status != "running" or not guest.options:
        return []
    settings, options = member.settings, guest.options
    devices = (options[key] for key in sorted(options, key=_index) if key.startswith("hostpci"))
    mappings = [found[1] for each in devices if (found := re.search(r"mapping=([^,]+)", each))]
    is_current = {
        "cores": options.get("cores") == str(settings.cores),
        "memory": options.get("memory") == str(settings.memory_mib),
        "balloon": (options.get("balloon", "0") == "0") == (settings.memory_floor_mib is None),
        "scsihw": options.get("scsihw", settings.scsi_controller) == settings.scsi_controller,
        "rng0": ("rng0" in options) == settings.rng,
        "pci": mappings == [device.mapping for device in settings.pci],
    }
    # Proxmox's own word counts only for what we cannot tell, since this run may take an edit back.
    others = {"pci" if key.startswith("hostpci") else key for key in guest.pending}
    others -= is_current.keys() - {"pci"}
    return sorted(others | {key for key, current in is_current.items() if not current})


def _index(key: str) -> int:
    return int(re.sub(r"\D", "", key) or 0)


def pending_restarts(nodes: Sequence[NodePlan], observed: Observed) -> Iterator[Problem]:
    for node in nodes:
        guest, live = observed.own_vm(node.name), observed.nodes.get(node.name)
        waiting = outdated_options(node.member, guest) if guest and not node.hold_vm else []
        if node.is_moving and live:
            waiting.append(f"the address {node.record.address.ip}")
        elif live and live.staged:
            waiting.append("a staged config")
        if waiting:
            yield Problem(
                f"pending until it restarts: {', '.join(waiting)}.",
                "Run `just restart` when it suits you, after this run.",
                key=node.name,
                warning=True,
            )
