"""One difference between what runs and what the files want."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from cluster.spec.source import KeyPath
from cluster.spec.verdicts import Needs


@dataclass(frozen=True)
class Change:
    node: str | None
    """The node that differs, or None for a setting of the whole cluster."""
    key: str
    """The key as the files spell it. A key under a node's entry is given alone, like `cores`."""
    running: str | None
    wanted: str | None
    needs: Needs
    path: KeyPath = field(default=(), compare=False)
    """The place in config.yml that gives the wanted value."""
    option: str | None = None
    """Proxmox's name for it, if it is an option of the node's VM."""
    staged: bool = False
    """A new value is written already, and the node's next restart brings it into force."""
    by_hand: bool = False
    """It comes from a change in Proxmox, and not from an edit of the config."""

    @property
    def is_refused(self) -> bool:
        """Whether `up` refuses to run. A disk or a VM that was moved or grown is left as it is."""
        return self.needs.is_refused and not self.by_hand


def as_text(value: object) -> str | None:
    """Spell a value as YAML does."""
    if value is None:
        return None
    return str(value).lower() if isinstance(value, bool) else str(value)


def from_to(change: Change) -> str:
    return f"from {change.running or 'none'} to {change.wanted or 'none'}"


def of_node(found: Iterable[Change], node: str, needs: Needs) -> list[Change]:
    return [change for change in found if change.node == node and change.needs is needs]
