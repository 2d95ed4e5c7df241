"""The hosts, drawn with their nodes and with what the loss of each would cost."""

from collections.abc import Sequence

from rich.columns import Columns
from rich.console import Console
from rich.panel import Panel
from rich.text import Text

from cluster.plan.host_loss import HostLoss, Quorum


def draw_hosts(losses: Sequence[HostLoss], is_live: bool) -> None:
    if not losses:
        print("\n`spread` picks the hosts: `check --live` shows what the loss of each would cost.")
        return
    console, tallest = Console(), max(len(loss.nodes) for loss in losses)
    boxes = (
        Panel(
            Text("\n".join(loss.nodes)),
            title=Text(loss.host if loss.online else f"{loss.host} (offline)"),
            title_align="left",
            height=tallest + 2,
        )
        for loss in losses
    )
    console.print()
    console.print(Columns(boxes, equal=True))
    for loss in losses:
        verdicts = ("etcd ", _verdict(loss.etcd), ", Proxmox ", _verdict(loss.proxmox))
        console.print(Text.assemble(f"Without {loss.host}: ", *verdicts), soft_wrap=True)
    if not is_live:
        print("Proxmox's quorum counts the hosts that the config names; --live counts all.")


def _verdict(quorum: Quorum) -> Text:
    return Text(str(quorum), style="green" if quorum.kept else "bold red")
