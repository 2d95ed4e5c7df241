"""What the nodes run. Each talosctl costs a process, so one control plane asks for many."""

import contextlib
from collections.abc import Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from cluster.clients.machine import Machine
from cluster.clients.private import private_file
from cluster.clients.talosctl import TalosctlError, configs_in, secure_boot_in
from cluster.plan.images import Schematic
from cluster.plan.observed import LiveNode, Software
from cluster.plan.records import NodeRecord
from cluster.render.machine_config import MachineConfig
from cluster.spec.members import Role
from cluster.spec.problems import Problem, Refused
from cluster.spec.versions import Version
from cluster.survey.state import State

_GROUP = 30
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
    relay = next((each for each in steady if each.role is Role.CONTROL_PLANE), None)
    shared = steady if relay else []
    groups = [shared[start : start + _GROUP] for start in range(0, len(shared), _GROUP)]
    groups += ([each] for each in records if each not in shared)
    with (
        private_file(state.authorities.talosconfig()) as talosconfig,
        ThreadPoolExecutor(len(records) + len(groups)) as pool,
    ):

        def ask(group: list[NodeRecord]) -> dict[str, LiveNode]:
            if relay and len(group) > 1:
                with contextlib.suppress(TalosctlError):
                    through = Machine(relay.known_addresses[0], talosconfig)
                    return _ask(through, {each.known_addresses[0]: each for each in group})
            return _joined(pool.map(lambda each: _ask_alone(each, talosconfig), group))

        return _joined(pool.map(ask, groups))


def _joined(answers: Iterable[dict[str, LiveNode]]) -> dict[str, LiveNode]:
    return {name: live for answer in answers for name, live in answer.items()}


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
    extensions = (each["spec"]["metadata"] for each in seen["extensions"])
    schematics = (each["version"] for each in extensions if each["name"] == "schematic")
    services = {each["metadata"]["id"]: each["spec"] for each in seen["services"]}
    vital = ("etcd", "kubelet") if record.role is Role.CONTROL_PLANE else ("kubelet",)
    talos = Version.parse(seen["version"][0]["spec"]["version"])
    return LiveNode(
        Software(talos, next(schematics, Schematic(()).id), config.kubernetes_versions),
        runs_etcd=services.get("etcd", {}).get("running", False),
        address=address,
        staged=staged is not None,
        sick=next((name for name in vital if not services.get(name, {}).get("healthy")), None),
        lacks_secure_boot=record.secure_boot and not secure_boot_in(seen[_SECURITY]),
    )
