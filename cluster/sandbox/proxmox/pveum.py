"""The `pveum` command, which on a real host too is a front for the API's access calls."""

import re

from cluster.sandbox.proxmox import api
from cluster.sandbox.proxmox.access import ROOT, Caller
from cluster.sandbox.proxmox.datacenter import Datacenter
from cluster.sandbox.proxmox.errors import ProxmoxError

_TOKEN = "/access/users/{userid}/token/{tokenid}"
# Each command's call, and its positional arguments.
_COMMANDS = {
    "acl delete": ("PUT /access/acl", "path"),
    "acl modify": ("PUT /access/acl", "path"),
    "role add": ("POST /access/roles", "roleid"),
    "role delete": ("DELETE /access/roles/{roleid}", "roleid"),
    "role modify": ("PUT /access/roles/{roleid}", "roleid"),
    "user add": ("POST /access/users", "userid"),
    "user delete": ("DELETE /access/users/{userid}", "userid"),
    "user modify": ("PUT /access/users/{userid}", "userid"),
    "user token add": (f"POST {_TOKEN}", "userid tokenid"),
    "user token modify": (f"PUT {_TOKEN}", "userid tokenid"),
    "user token remove": (f"DELETE {_TOKEN}", "userid tokenid"),
}


def pveum(datacenter: Datacenter, argv: list[str]) -> str | None:
    words, flags = _split(argv)
    command = next(
        (name for name in _COMMANDS if words[: name.count(" ") + 2] == ["pveum", *name.split()]),
        None,
    )
    if command is None:
        raise ProxmoxError(f"unknown command '{' '.join(words)}'")
    call, positional = _COMMANDS[command]
    names, values = positional.split(), words[command.count(" ") + 2 :]
    if len(values) != len(names):
        raise ProxmoxError(f"{'too many' if len(values) > len(names) else 'not enough'} arguments")
    route, _ = api.find(*call.split())
    assert route is not None
    params = dict(zip(names, values, strict=True))
    for flag, value in flags.items():
        # An option may be cut short, as long as it stays unambiguous.
        meant = [name for name in (*route.required, *route.optional) if name.startswith(flag)]
        params[meant[0] if len(meant) == 1 else flag] = value
    params.pop("output-format", None)
    if command == "acl delete":
        params["delete"] = "1"
    result = route.run(datacenter, Caller(datacenter.access, ROOT), params)
    if isinstance(result, dict) and "value" in result:
        return f"{result['full-tokenid']}={result['value']}"
    return None


def _split(argv: list[str]) -> tuple[list[str], dict[str, str]]:
    words, flags = [], {}
    remaining = list(argv)
    while remaining:
        word = remaining.pop(0)
        flag = re.fullmatch(r"--?([\w-]+)(?:=(.*))?", word)
        if flag is None:
            words.append(word)
        elif flag[2] is not None:
            flags[flag[1]] = flag[2]
        else:
            has_value = remaining and not remaining[0].startswith("-")
            flags[flag[1]] = remaining.pop(0) if has_value else "1"
    return words, flags
