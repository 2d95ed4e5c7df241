"""/cluster/ha: resources, with rules on Proxmox VE 9 and groups on 8."""

from cluster.sandbox.proxmox import ha
from cluster.sandbox.proxmox.errors import BadParameters, ProxmoxError
from cluster.sandbox.proxmox.parameters import Type, boolean, integer, matching, one_of, text
from cluster.sandbox.proxmox.routing import Call, Json, Routes

routes = Routes()

_ID = matching(r"[a-zA-Z][\w-]+", "invalid format - invalid configuration ID")
_SID = matching(r"(vm:)?\d+", "invalid format - value does not look like a valid ha resource id")
_NODES = matching(r"[\w-]+(:\d+)?(,[\w-]+(:\d+)?)*")
_RULE_TYPE = one_of("node-affinity resource-affinity")
_RESOURCE: dict[str, Type] = {
    "state": one_of("started stopped enabled disabled ignored"),
    "comment": text,
    "group": _ID,
    "max_relocate": integer(),
    "max_restart": integer(),
}
_NUMBERS = ("disable", "max_relocate", "max_restart", "nofailback", "restricted", "strict")
_MIGRATED = "ha groups have been migrated to rules"


@routes.on("GET /cluster/ha/resources", optional={"type": one_of("ct vm")})
def list_resources(call: Call) -> list[Json]:
    call.caller.need("/", "Sys.Audit")
    vmids = [] if call.params.get("type") == "ct" else call.datacenter.ha.resources
    return [_resource(call, vmid) for vmid in vmids]


@routes.on("GET /cluster/ha/resources/{sid}", {"sid": _SID})
def read_resource(call: Call) -> Json:
    call.caller.need("/", "Sys.Audit")
    return _resource(call, _managed(call))


@routes.on("POST /cluster/ha/resources", {"sid": _SID}, _RESOURCE | {"type": one_of("vm")})
def create_resource(call: Call) -> None:
    config, vmid, settings = _writable(call), _vmid(call), _resource_settings(call)
    if vmid not in call.datacenter.vms:
        raise ProxmoxError(f"resource 'vm:{vmid}' does not exist in cluster")
    if vmid in config.resources:
        raise ProxmoxError(f"resource ID 'vm:{vmid}' already defined")
    config.resources[vmid] = ha.HaResource({"state": "started"} | settings)
    config.wake()


@routes.on("PUT /cluster/ha/resources/{sid}", {"sid": _SID}, _RESOURCE)
def update_resource(call: Call) -> None:
    config, vmid = _writable(call), _managed(call)
    config.resources[vmid].settings |= _resource_settings(call)
    config.request(vmid, config.resources[vmid].wanted)


@routes.on("DELETE /cluster/ha/resources/{sid}", {"sid": _SID})
def delete_resource(call: Call) -> None:
    config, vmid = _writable(call), _vmid(call)
    if vmid not in config.resources:
        raise ProxmoxError(f"cannot delete service 'vm:{vmid}', not HA managed!")
    config.forget(vmid)


@routes.on("GET /cluster/ha/groups")
def list_groups(call: Call) -> list[Json]:
    call.caller.need("/", "Sys.Audit")
    if call.datacenter.major_version >= 9:
        raise ProxmoxError(f"cannot index groups: {_MIGRATED}")
    return [_shown(group) | {"type": "group"} for group in call.datacenter.ha.groups.values()]


@routes.on(
    "POST /cluster/ha/groups",
    {"group": _ID, "nodes": _NODES},
    {"comment": text, "nofailback": boolean, "restricted": boolean, "type": one_of("group")},
)
def create_group(call: Call) -> None:
    groups = _writable(call).groups
    if call.datacenter.major_version >= 9:
        raise ProxmoxError(f"cannot create group: {_MIGRATED}")
    if call["group"] in groups:
        raise ProxmoxError(f"ha group ID '{call['group']}' already defined")
    groups[call["group"]] = call.params


@routes.on("GET /cluster/ha/rules", optional={"type": _RULE_TYPE, "resource": _SID}, since=9)
def list_rules(call: Call) -> list[Json]:
    call.caller.need("/", "Sys.Audit")
    return [
        _shown(rule) | {"order": order}
        for order, rule in enumerate(call.datacenter.ha.rules.values(), start=1)
        if call.params.get("type", rule["type"]) == rule["type"]
        if "resource" not in call.params or _vmid(call, "resource") in ha.members(rule)
    ]


@routes.on(
    "POST /cluster/ha/rules",
    {"rule": _ID, "type": _RULE_TYPE, "resources": matching(r"(vm:\d+(,vm:\d+)*)")},
    {"affinity": one_of("positive negative"), "nodes": _NODES, "comment": text}
    | {"disable": boolean, "strict": boolean},
    since=9,
)
def create_rule(call: Call) -> None:
    config, rule = _writable(call), call.params
    needed = "nodes" if call["type"] == "node-affinity" else "affinity"
    if needed not in rule:
        raise ProxmoxError(f"missing value for required option '{needed}'")
    if call["rule"] in config.rules:
        raise ProxmoxError(f"HA rule '{call['rule']}' already defined")
    vmids = ha.members(rule)
    if unmanaged := [f"vm:{vmid}" for vmid in vmids if vmid not in config.resources]:
        raise ProxmoxError(f"cannot use unmanaged resource(s) {', '.join(unmanaged)}.")
    if needed == "affinity" and len(vmids) < 2:
        few = "rule is ineffective as there are less than two resources"
        raise BadParameters({"resources": few})
    if rule.get("affinity") == "negative" and len(vmids) > len(call.datacenter.hosts):
        raise BadParameters({"resources": "rule defines more resources than available nodes"})
    config.rules[call["rule"]] = {k: v for k, v in rule.items() if (k, v) != ("disable", "0")}


def _writable(call: Call) -> ha.HighAvailability:
    call.caller.need("/", "Sys.Console")
    call.datacenter.check_quorum()
    return call.datacenter.ha


def _vmid(call: Call, parameter: str = "sid") -> int:
    return int(call[parameter].removeprefix("vm:"))


def _managed(call: Call) -> int:
    if _vmid(call) not in call.datacenter.ha.resources:
        raise ProxmoxError(f"no such resource 'vm:{_vmid(call)}'")
    return _vmid(call)


def _resource_settings(call: Call) -> ha.Settings:
    if "group" in call.params and call.datacenter.major_version >= 9:
        raise ProxmoxError(f"invalid parameter 'group': {_MIGRATED}")
    settings = {key: value for key, value in call.params.items() if key in _RESOURCE}
    return settings | {"state": "started"} if settings.get("state") == "enabled" else settings


def _resource(call: Call, vmid: int) -> Json:
    return _shown(call.datacenter.ha.resources[vmid].settings) | {"sid": f"vm:{vmid}", "type": "vm"}


def _shown(settings: ha.Settings) -> Json:
    return {key: int(value) if key in _NUMBERS else value for key, value in settings.items()}
