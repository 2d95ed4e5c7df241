"""What the nodes run."""

import contextlib
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from cluster.clients.machine import Machine
from cluster.clients.private import private_file
from cluster.clients.talosctl import TalosctlError, configs_in, schematic_in, secure_boot_in
from cluster.observe.relaying import ask_in_groups
from cluster.plan.images import Schematic
from cluster.plan.observed import LiveNode, Software
from cluster.plan.records import NodeRecord
from cluster.render.machine_config import MachineConfig
from cluster.spec.members import Role
from cluster.spec.problems import Problem, Refused
from cluster.spec.versions import Version
from cluster.state.read import State

_KINDS = ("machineconfig", "version", "extensions", "services")
_SECURITY = "securitystate"


def ask_nodes(state: State, away: Collection[str] = ()) -> dict[str, LiveNode]:
    """Those that do not answer are left out. Those that may be `away` hold up no others."""
    records = [node.record for node in state.stack.nodes.values() if node.installed]
    if not records:
        return {}
    if state.authorities is None:
        raise Refused(
            Problem(
                "the nodes cannot be asked what they run without the stack's secrets.",
                "Run `just up`, or export PULUMI_CONFIG_PASSPHRASE: "
                "a passphrase typed at Pulumi's prompt does not reach this program.",
            )
        )
    steady = [each for each in records if each.name not in away and not each.former_addresses]
    relays = [each.known_addresses[0] for each in steady if each.role is Role.CONTROL_PLANE]
    with private_file(state.authorities.talosconfig()) as talosconfig:

        def together(group: Sequence[NodeRecord]) -> dict[str, LiveNode]:
            by_address = {each.known_addresses[0]: each for each in group}
            return _ask(Machine(relays[0], talosconfig), by_address)

        alone = partial(_ask_alone, talosconfig=talosconfig)
        return ask_in_groups(records, steady if relays else [], together, alone)


def _ask_alone(record: NodeRecord, talosconfig: str) -> dict[str, LiveNode]:
    for address in record.known_addresses:
        with contextlib.suppress(TalosctlError):
            if answer := _ask(Machine(address, talosconfig), {address: record}):
                return answer
    return {}


def _ask(through: Machine, records: dict[str, NodeRecord]) -> dict[str, LiveNode]:
    """`records` is by address."""
    kinds = [*_KINDS, *([_SECURITY] if any(each.secure_boot for each in records.values()) else [])]
    with ThreadPoolExecutor(len(kinds)) as pool:
        answers = list(pool.map(lambda kind: through.resources_at(list(records), kind), kinds))
    return {
        record.name: live
        for at, record in records.items()
        if (live := _live(record, at, {k: a[at] for k, a in zip(kinds, answers, strict=True)}))
    }


def _live(record: NodeRecord, address: str, seen: dict[str, list[Any]]) -> LiveNode | None:
    active, staged = configs_in(seen["machineconfig"])
    config = MachineConfig(active)
    # An address that it has left may belong to another node by now.
    if config.hostname != record.name or not seen["version"]:
        return None
    schematic_id = schematic_in(seen["extensions"]) or Schematic(()).id
    services = {each["metadata"]["id"]: each["spec"] for each in seen["services"]}
    vital = ("etcd", "kubelet") if record.role is Role.CONTROL_PLANE else ("kubelet",)
    talos = Version.parse(seen["version"][0]["spec"]["version"])
    return LiveNode(
        Software(talos, schematic_id, config.kubernetes_versions),
        runs_etcd=services.get("etcd", {}).get("running", False),
        address=address,
        staged=staged is not None,
        unhealthy_service=next(
            (name for name in vital if not services.get(name, {}).get("healthy")), None
        ),
        lacks_secure_boot=record.secure_boot and not secure_boot_in(seen[_SECURITY]),
    )
