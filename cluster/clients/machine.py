"""What the recipes ask of a node, and do to it."""

import re
from dataclasses import dataclass
from pathlib import Path

from cluster.clients.talosctl import TalosctlError, TalosNode, talosctl

_SNAPSHOT_SECONDS = 900
_NO_MEMBER = "0" * 16


@dataclass(frozen=True)
class EtcdMember:
    id: str
    name: str
    """The node's name; empty for a member that was added and never started."""
    peer_urls: str = ""
    learner: bool = False


@dataclass(frozen=True)
class EtcdStatus:
    member_id: str
    leader_id: str | None
    errors: str = ""


class Machine(TalosNode):
    def boot_id(self) -> str:
        return self.query("read", "/proc/sys/kernel/random/boot_id").strip()

    def stage(self) -> str:
        """Such as `booting`, `running`, `upgrading` or `shuttingDown`."""
        return str(self.resources("machinestatus")[0]["spec"]["stage"])

    def etcd_members(self) -> list[EtcdMember]:
        """As this node last knew them, so it answers without quorum too."""
        return [
            EtcdMember(row["ID"], row["HOSTNAME"], row["PEER URLS"], row["LEARNER"] == "true")
            for row in _rows(self.query("etcd", "members"))
        ]

    def etcd_status(self) -> EtcdStatus:
        row = _rows(self.query("etcd", "status"))[0]
        leader = None if row["LEADER"] == _NO_MEMBER else row["LEADER"]
        return EtcdStatus(row["MEMBER"], leader, row["ERRORS"])

    def save_snapshot(self, file: Path) -> None:
        self.command("etcd", "snapshot", str(file.absolute()), seconds=_SNAPSHOT_SECONDS)

    def leave_etcd(self) -> None:
        self.command("etcd", "leave")

    def remove_etcd_member(self, member_id: str) -> None:
        self.command("etcd", "remove-member", member_id)

    def command(self, *arguments: str, seconds: float = 60) -> str:
        """Any talosctl command that takes longer than a query."""
        return talosctl(*self.target(), *arguments, seconds=seconds).stdout


def _rows(table: str) -> list[dict[str, str]]:
    """Cells may be empty or hold spaces, so they are cut where the headings start."""
    heading, *lines = table.splitlines() or [""]
    if not lines:
        raise TalosctlError("talosctl printed an empty table")
    columns = list(re.finditer(r"\S+( \S+)*", heading))
    ends = [*(column.start() for column in columns[1:]), None]
    return [
        {c[0]: line[c.start() : end].strip() for c, end in zip(columns, ends, strict=True)}
        for line in lines
    ]
