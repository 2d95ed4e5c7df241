"""`remove`: deleting nodes that were taken out of the config."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

from cluster.operations.actions.delete_node import NodeToDelete, Retirement, inspect_nodes
from cluster.operations.actions.etcd_exit import after_exits
from cluster.operations.actions.repairing import (
    Image,
    Outline,
    image_clean_up,
    resumable,
    stranded_images,
)
from cluster.operations.actions.store_state import edit_state
from cluster.operations.actions.volume_loss import volume_label
from cluster.operations.journal import Journal
from cluster.operations.live import LiveCluster, Node
from cluster.operations.selection import node_called, select_nodes
from cluster.plan.model import api_url
from cluster.spec.problems import Problem, refuse_errors
from cluster.state.stack_state import StackState


class RemoveJournal(Journal):
    """So that a rerun can tell a node that is done from a typing mistake."""

    file_name = "remove.json"

    removed: list[str] = []  # noqa: RUF012
    """Names and addresses."""


@dataclass(frozen=True)
class Removal:
    outline: Outline
    retirement: Retirement
    images: set[Image]
    journal: RemoveJournal

    def carry_out(self) -> None:
        cluster, to_delete = self.retirement.cluster, self.retirement.to_delete
        command = self.retirement.command([each.node.name for each in to_delete])
        with resumable(command), self.retirement.begun():
            for doomed in to_delete:
                name = doomed.node.name
                self.retirement.retire(doomed)
                self.journal.removed += [name, *doomed.node.addresses]
                self.journal.write(cluster.record)
                forget = partial(self._without, name)
                copy = edit_state(cluster.stack, cluster.record, "remove", forget)
                cluster.reload()
                cluster.say(f"{name} is removed. The state as it was: {copy}")
        self.journal.discard(cluster.record)

    def _without(self, name: str, state: StackState) -> StackState:
        return state.without_node(name).without_images(self.images)


def plan_removal(
    cluster: LiveCluster,
    words: Sequence[str],
    drains: bool = True,
    drops_last_replicas: bool = False,
) -> Removal:
    site, journal = cluster.survey(), RemoveJournal.read(cluster.record)
    words_left = [
        word for word in words if node_called(cluster, word) or word not in journal.removed
    ]
    nodes = select_nodes(cluster, words_left or words)
    refuse_errors(_still_configured(cluster, nodes))
    retirement = Retirement(
        cluster, "remove", inspect_nodes(cluster, site, nodes), drains, drops_last_replicas
    )
    to_delete, outline = retirement.to_delete, Outline()
    if retirement.etcd:
        left = after_exits(retirement.etcd, [d.node for d in to_delete if d.node.is_control_plane])
        if left.voters % 2 == 0:
            outline.warnings.append(
                f"etcd is left with {left.voters} members, which survive no more than "
                f"{left.voters - 1} would. Go on to an odd number."
            )
    problems = list(_endpoint_loss(cluster, to_delete))
    refuse_errors(problems)
    troubles = retirement.rehearse(together=True)
    for doomed in to_delete:
        heading = f"Remove {doomed.node.name}{'' if doomed.alive else ', which is down'}:"
        outline.add(heading, retirement.steps(doomed))
    retirement.loss.add_to(outline)
    if volumes := retirement.loss.on_proxmox:
        heading = "These volumes will be stranded, since no other node can reach them:"
        outline.add(heading, map(volume_label, volumes))
    images = stranded_images(site, cluster.state.stack, [node.name for node in nodes])
    outline.warnings += [*problems, *troubles]
    outline.leftovers += [*filter(None, (d.vm.clean_up() for d in to_delete))]
    outline.leftovers += image_clean_up(images)
    return Removal(outline, retirement, images, journal)


def _still_configured(cluster: LiveCluster, nodes: Sequence[Node]) -> Iterator[Problem]:
    for node in nodes:
        if member := node.member:
            how = "Lower its pool's `count`" if member.counted else "Take it out of the config"
            yield cluster.spec.config_source.problem(
                member.path,
                f"{node.name} is still in the config, so the next `just up` would build it again.",
                f"{how} first. To rebuild it, run `just replace {node.name}`.",
            )


def _endpoint_loss(cluster: LiveCluster, to_delete: Sequence[NodeToDelete]) -> Iterator[Problem]:
    """A dead endpoint is lost already, and only an `up` without its node can move it."""
    for doomed in to_delete:
        if cluster.state.stack.endpoint in [api_url(each) for each in doomed.node.addresses]:
            yield Problem(
                "its address is the cluster's endpoint.",
                "Put it back, set `kubeapi_vip` or `network.endpoint`, and run `just up` first."
                if doomed.alive
                else "Run `just up` and `just credentials` afterwards, to move the endpoint.",
                key=doomed.node.name,
                warning=not doomed.alive,
            )
