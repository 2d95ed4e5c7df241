"""/access: roles, ACL entries and effective permissions."""

from pathlib import PurePosixPath

from cluster.sandbox.proxmox.errors import BadParameters, ProxmoxError
from cluster.sandbox.proxmox.parameters import boolean, matching, split_list, text
from cluster.sandbox.proxmox.privileges import ACL_PATH
from cluster.sandbox.proxmox.routing import Call, Json, Routes

routes = Routes()

_ROLE_ID = matching(r"[A-Za-z0-9._-]+", "invalid format - role name contains invalid characters")
_TOP_PATHS = ("/", "/access", "/access/groups", "/nodes", "/pool", "/sdn", "/storage", "/vms")
# Whoever may allocate below one of these paths may also pass on privileges of their own there.
_ALLOCATORS = {"/storage/": "Datastore.Allocate", "/vms/": "VM.Allocate", "/pool/": "Pool.Allocate"}


@routes.on("GET /access/roles")
def list_roles(call: Call) -> list[Json]:
    access = call.datacenter.access
    return [
        {"roleid": role, "privs": ",".join(sorted(held)), "special": int(role in access.built_in)}
        for role, held in access.roles.items()
    ]


@routes.on("GET /access/roles/{roleid}")
def read_role(call: Call) -> dict[str, int]:
    return dict.fromkeys(sorted(_role(call, call["roleid"])), 1)


@routes.on("POST /access/roles", {"roleid": _ROLE_ID}, {"privs": text})
def create_role(call: Call) -> None:
    call.caller.need("/access", "Sys.Modify")
    role, roles = call["roleid"], call.datacenter.access.roles
    if role.upper().startswith("PVE"):
        reserved = "cannot use role ID starting with the (case-insensitive) 'PVE' namespace"
        raise BadParameters({"roleid": reserved})
    privileges = _privileges(call)
    if role in roles:
        raise ProxmoxError(f"create role failed: role '{role}' already exists")
    roles[role] = privileges


@routes.on("PUT /access/roles/{roleid}", optional={"privs": text, "append": boolean})
def update_role(call: Call) -> None:
    held = _own_role(call, "modified")
    kept = held if call.flag("append") else set()
    call.datacenter.access.roles[call["roleid"]] = kept | _privileges(call)


@routes.on("DELETE /access/roles/{roleid}")
def delete_role(call: Call) -> None:
    _own_role(call, "deleted")
    del call.datacenter.access.roles[call["roleid"]]
    for roles in call.datacenter.access.acl.values():
        roles.pop(call["roleid"], None)


@routes.on("GET /access/acl")
def list_acl(call: Call) -> list[Json]:
    sees_all = call.caller.has("/access", "Sys.Audit")
    return [
        {
            "path": path,
            "type": "token" if "!" in holder else "user",
            "ugid": holder,
            "roleid": role,
            "propagate": int(propagates),
        }
        for (path, holder), roles in call.datacenter.access.acl.items()
        if sees_all or call.caller.has(path, *_modifiers(path))
        for role, propagates in roles.items()
    ]


@routes.on(
    "PUT /access/acl",
    {"path": text, "roles": text},
    {"users": text, "groups": text, "tokens": text, "propagate": boolean, "delete": boolean},
)
def update_acl(call: Call) -> None:
    path = "/" + "/".join(part for part in call["path"].split("/") if part)
    call.caller.need(path, *_modifiers(path))
    if not call.flag("delete") and not ACL_PATH.fullmatch(path):
        raise BadParameters({"path": f"invalid ACL path '{call['path']}'"})
    access, holders, roles = call.datacenter.access, _holders(call), split_list(call["roles"])
    own = access.privileges(call.caller.id, path)
    for role in roles:
        given = _role(call, role, "ACL update failed: ")
        if "Permissions.Modify" not in own and not (given and given <= own.keys()):
            needed = "requires 'Permissions.Modify' or superset of privileges."
            raise BadParameters({"role": f"Cannot add role '{role}' - {needed}"})
    for holder in holders:
        entry = access.acl.setdefault((path, holder), {})
        for role in roles:
            if call.flag("delete"):
                entry.pop(role, None)
            else:
                entry[role] = call.flag("propagate", default=True)


@routes.on("GET /access/permissions", optional={"path": text, "userid": text})
def permissions(call: Call) -> dict[str, dict[str, int]]:
    access, who = call.datacenter.access, call.params.get("userid", call.caller.id)
    if call.caller.id not in (who, who.partition("!")[0]):
        call.caller.need("/access", "Sys.Audit")

    def held(path: str) -> dict[str, int]:
        return {name: int(deep) for name, deep in sorted(access.privileges(who, path).items())}

    if path := call.params.get("path"):
        return {path: held(path)}
    ancestors = {str(above) for path, _ in access.acl for above in PurePosixPath(path).parents}
    paths = sorted({*_TOP_PATHS, *ancestors, *(path for path, _ in access.acl)})
    return {path: held(path) for path in paths if held(path)}


def _role(call: Call, role: str, context: str = "") -> set[str]:
    if role not in call.datacenter.access.roles:
        raise ProxmoxError(f"{context}role '{role}' does not exist")
    return call.datacenter.access.roles[role]


def _own_role(call: Call, verb: str) -> set[str]:
    call.caller.need("/access", "Sys.Modify")
    if call["roleid"] in call.datacenter.access.built_in:
        raise ProxmoxError(f"auto-generated role '{call['roleid']}' cannot be {verb}")
    return _role(call, call["roleid"])


def _privileges(call: Call) -> set[str]:
    privileges = set(split_list(call.params.get("privs", "")))
    if unknown := privileges - call.datacenter.access.roles["Administrator"]:
        raise BadParameters({"privs": f"invalid format - invalid privilege '{min(unknown)}'"})
    return privileges


def _modifiers(path: str) -> list[str]:
    allocators = [name for prefix, name in _ALLOCATORS.items() if path.startswith(prefix)]
    return ["Permissions.Modify", *allocators]


def _holders(call: Call) -> list[str]:
    kinds = ("users", "groups", "tokens")
    users, groups, tokens = (split_list(call.params.get(kind, "")) for kind in kinds)
    if not (users or groups or tokens):
        needed = "either 'users', 'groups' or 'tokens' is required."
        raise BadParameters(dict.fromkeys(kinds, needed))
    if groups:
        raise ProxmoxError(f"ACL update failed: group '{groups[0]}' does not exist")
    for user in users:
        if user not in call.datacenter.access.users:
            raise ProxmoxError(f"ACL update failed: user '{user}' does not exist")
    for token in tokens:
        userid, _, name = token.partition("!")
        call.datacenter.access.token(userid, name)
    return users + tokens
