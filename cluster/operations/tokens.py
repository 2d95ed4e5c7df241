"""Making the three tokens on Proxmox, and storing them in the stack."""

import itertools
from collections.abc import Iterable, Iterator, Mapping

from cluster.clients.proxmox import Proxmox
from cluster.clients.stack import PulumiStack
from cluster.render.access import TOKEN_NAME, Account
from cluster.spec.problems import Refused
from cluster.spec.tokens import Token, parse_token


def create_tokens(
    admin: Proxmox, accounts: Iterable[Account], stack: PulumiStack, stored: Mapping[str, str]
) -> Iterator[str]:
    """Safe to repeat: it deletes nothing, and replaces no token that works. Yields what it did."""
    roles = {role["roleid"] for role in admin.get("access", "roles")}
    users = {user["userid"] for user in admin.get("access", "users")}
    for account in accounts:
        if account.user not in users:
            admin.post("access", "users", userid=account.user, comment=account.purpose)
        _grant(admin, account, roles)
        tokens = ("access", "users", account.user, "token")
        existing = {token["tokenid"] for token in admin.get(*tokens)}
        if kept := _still_usable(stored.get(account.key), account, existing):
            yield f"{account.key}: kept {kept.id}"
            continue
        # A token of the same name may be in use elsewhere, and its secret cannot be read again.
        names = itertools.chain([TOKEN_NAME], (f"{TOKEN_NAME}{n}" for n in itertools.count(2)))
        made = admin.post(*tokens, next(n for n in names if n not in existing), privsep=0)
        stack.set_secret(account.key, Token(made["full-tokenid"], made["value"]).reveal())
        yield f"{account.key}: created and stored {made['full-tokenid']}"


def _grant(admin: Proxmox, account: Account, roles: set[str]) -> None:
    for grant in account.grants:
        privileges = ",".join(grant.privileges)
        if grant.role in roles:
            admin.put("access", "roles", grant.role, privs=privileges, append=1)
        else:
            admin.post("access", "roles", roleid=grant.role, privs=privileges)
        for path in grant.paths:
            admin.put("access", "acl", path=path, users=account.user, roles=grant.role)


def _still_usable(text: str | None, account: Account, existing: set[str]) -> Token | None:
    try:
        token = parse_token(text, account.key)
    except Refused:
        return None
    user, _, name = token.id.partition("!")
    return token if user != account.user or name in existing else None
