"""/access/users: users and their API tokens."""

from cluster.sandbox.proxmox.access import Token, User
from cluster.sandbox.proxmox.errors import BadParameters, ProxmoxError
from cluster.sandbox.proxmox.parameters import Type, boolean, integer, matching, text
from cluster.sandbox.proxmox.routing import Call, Json, Routes

routes = Routes()

_REALMS = ("pam", "pve")
_GROUPS = "/access/groups"
_DETAILS = ("comment", "email", "firstname", "lastname")
_USER_ID = matching(
    r"[^\s:/!]+@[A-Za-z][A-Za-z0-9._-]+",
    "invalid format - value does not look like a valid user name",
)
_USER_SETTINGS: dict[str, Type] = {
    **dict.fromkeys(_DETAILS, text),
    "enable": boolean,
    "expire": integer(),
}
_TOKEN = "/access/users/{userid}/token/{tokenid}"
_TOKEN_SETTINGS: dict[str, Type] = {"comment": text, "expire": integer(), "privsep": boolean}


@routes.on("GET /access/users", optional={"enabled": boolean, "full": boolean})
def list_users(call: Call) -> list[Json]:
    sees_all = call.caller.has(_GROUPS, "User.Modify", "Sys.Audit")
    return [
        {"userid": userid, "realm-type": userid.rpartition("@")[2], **_describe_user(user)}
        | ({"tokens": _describe_tokens(user)} if call.flag("full") and user.tokens else {})
        for userid, user in call.datacenter.access.users.items()
        if sees_all or userid == call.caller.id
        if call.flag("enabled", default=user.enable) == user.enable
    ]


@routes.on("POST /access/users", {"userid": _USER_ID}, _USER_SETTINGS | {"password": text})
def create_user(call: Call) -> None:
    realm, users = _need_realm(call), call.datacenter.access.users
    if realm not in _REALMS:
        raise ProxmoxError(f"create user failed: auth domain '{realm}' does not exist")
    if call["userid"] in users:
        raise ProxmoxError(f"create user failed: user '{call['userid']}' already exists")
    users[call["userid"]] = User()
    update_user(call)


@routes.on("GET /access/users/{userid}")
def read_user(call: Call) -> Json:
    call.caller.need(_GROUPS, "User.Modify", "Sys.Audit")
    user = call.datacenter.access.user(call["userid"])
    tokens = {name: _describe_token(token) for name, token in user.tokens.items()}
    return _describe_user(user) | {"groups": [], "tokens": tokens or None}


@routes.on("PUT /access/users/{userid}", optional=_USER_SETTINGS)
def update_user(call: Call) -> None:
    user = _managed_user(call)
    user.enable = call.flag("enable", default=user.enable)
    user.expire = int(call.params.get("expire", user.expire))
    user.details |= {key: call[key] for key in _DETAILS if key in call.params}


@routes.on("DELETE /access/users/{userid}")
def delete_user(call: Call) -> None:
    _need_realm(call)
    _managed_user(call)
    del call.datacenter.access.users[call["userid"]]
    call.datacenter.access.revoke_all(call["userid"])


@routes.on("GET /access/users/{userid}/token")
def list_tokens(call: Call) -> list[Json]:
    return _describe_tokens(_managed_user(call))


@routes.on(f"POST {_TOKEN}", {"tokenid": matching(r"[A-Za-z][A-Za-z0-9._-]+")}, _TOKEN_SETTINGS)
def create_token(call: Call) -> Json:
    user = _managed_user(call)
    if call["tokenid"] in user.tokens:
        raise BadParameters({"tokenid": "Token already exists."})
    token = user.tokens[call["tokenid"]] = Token(expire=user.expire)
    return {
        "full-tokenid": f"{call['userid']}!{call['tokenid']}",
        "info": update_token(call),
        "value": token.secret,
    }


@routes.on(f"GET {_TOKEN}")
def read_token(call: Call) -> Json:
    return _describe_token(_managed_token(call))


@routes.on(f"PUT {_TOKEN}", optional=_TOKEN_SETTINGS)
def update_token(call: Call) -> Json:
    token = _managed_token(call)
    token.privsep = call.flag("privsep", default=token.privsep)
    token.expire = int(call.params.get("expire", token.expire))
    token.comment = call.params.get("comment", token.comment)
    return _describe_token(token)


@routes.on(f"DELETE {_TOKEN}")
def delete_token(call: Call) -> None:
    _managed_token(call)
    del _managed_user(call).tokens[call["tokenid"]]
    call.datacenter.access.revoke_all(f"{call['userid']}!{call['tokenid']}")


def _need_realm(call: Call) -> str:
    realm = call["userid"].rpartition("@")[2]
    call.caller.need(f"/access/realm/{realm}", "Realm.AllocateUser")
    call.caller.need(_GROUPS, "User.Modify")
    return realm


def _managed_user(call: Call) -> User:
    # A user who logs in may manage their own tokens, but a token is not that user.
    call.caller.need(_GROUPS, "User.Modify")
    return call.datacenter.access.user(call["userid"])


def _managed_token(call: Call) -> Token:
    _managed_user(call)
    return call.datacenter.access.token(call["userid"], call["tokenid"])


def _describe_user(user: User) -> Json:
    return {"enable": int(user.enable), "expire": user.expire, **user.details}


def _describe_token(token: Token) -> Json:
    comment = {"comment": token.comment} if token.comment else {}
    return {"privsep": int(token.privsep), "expire": token.expire, **comment}


def _describe_tokens(user: User) -> list[Json]:
    return [{"tokenid": name, **_describe_token(token)} for name, token in user.tokens.items()]
