"""Users, tokens, roles and ACLs, and what they add up to."""

import time
import uuid
from dataclasses import dataclass, field

from cluster.sandbox.proxmox.errors import Forbidden, NotReached, ProxmoxError
from cluster.sandbox.proxmox.privileges import built_in_roles

ROOT = "root@pam"

Grants = dict[str, bool]
"""Roles or privileges, each with whether it propagates to deeper paths."""


@dataclass
class Token:
    privsep: bool = True
    expire: int = 0
    comment: str = ""
    secret: str = field(default_factory=lambda: str(uuid.uuid4()), repr=False)


@dataclass
class User:
    enable: bool = True
    expire: int = 0
    details: dict[str, str] = field(default_factory=dict)
    tokens: dict[str, Token] = field(default_factory=dict)


class AccessControl:
    def __init__(self, major_version: int) -> None:
        self.roles = built_in_roles(major_version)
        self.built_in = frozenset(self.roles)
        self.users = {ROOT: User()}
        self.acl: dict[tuple[str, str], Grants] = {}
        """The roles given on a path to a user or a token."""

    def user(self, userid: str) -> User:
        if userid not in self.users:
            raise ProxmoxError(f"no such user ('{userid}')")
        return self.users[userid]

    def token(self, userid: str, name: str) -> Token:
        if name not in self.user(userid).tokens:
            raise ProxmoxError(f"no such token '{name}' for user '{userid}'")
        return self.users[userid].tokens[name]

    def authenticate(self, authorization: str) -> "Caller":
        scheme = "PVEAPIToken"
        if not authorization.startswith((f"{scheme}=", f"{scheme} ")):
            raise NotReached("No ticket", 401)
        tokenid, _, secret = authorization[len(scheme) + 1 :].rpartition("=")
        userid, _, name = tokenid.partition("!")
        user = self.users.get(userid, User())
        token = user.tokens.get(name)
        if (
            token is None
            or token.secret != secret
            or not user.enable
            or any(0 < expiry < time.time() for expiry in (user.expire, token.expire))
        ):
            raise NotReached("Authentication failed!", 401)
        return Caller(self, tokenid)

    def privileges(self, who: str, path: str) -> Grants:
        if who == ROOT:
            return dict.fromkeys(self.roles["Administrator"], True)
        userid, _, name = who.partition("!")
        if not name:
            return self._granted(who, path)
        token = self.users.get(userid, User()).tokens.get(name)
        if token is None:
            return {}
        of_user = self.privileges(userid, path)
        if not token.privsep:
            return of_user
        own = self._granted(who, path)
        return {held: own[held] and of_user[held] for held in own.keys() & of_user.keys()}

    def revoke_all(self, who: str) -> None:
        """Drop the ACL entries of a token, or of a user and its tokens."""
        self.acl = {
            (path, holder): roles
            for (path, holder), roles in self.acl.items()
            if who not in (holder, holder.partition("!")[0])
        }

    def forget_path(self, gone: str) -> None:
        self.acl = {(path, who): roles for (path, who), roles in self.acl.items() if path != gone}

    def _granted(self, who: str, path: str) -> Grants:
        roles: Grants = {}
        parts = [part for part in path.split("/") if part]
        for depth in range(len(parts) + 1):
            given = self.acl.get(("/" + "/".join(parts[:depth]), who), {})
            applying = {role: deep for role, deep in given.items() if deep or depth == len(parts)}
            # A deeper entry replaces what was inherited; it does not add to it.
            roles = applying or roles
        privileges: Grants = {}
        for role, propagates in ({} if "NoAccess" in roles else roles).items():
            for privilege in self.roles.get(role, ()):
                privileges[privilege] = privileges.get(privilege, False) or propagates
        return privileges


@dataclass(frozen=True)
class Caller:
    access: AccessControl
    id: str

    @property
    def is_root_login(self) -> bool:
        """Not even root's own tokens count."""
        return self.id == ROOT

    def has(self, path: str, *any_of: str) -> bool:
        return not self.access.privileges(self.id, path).keys().isdisjoint(any_of)

    def need(self, path: str, *any_of: str) -> None:
        if not self.has(path, *any_of):
            raise Forbidden(f"{path}, {'|'.join(any_of)}")
