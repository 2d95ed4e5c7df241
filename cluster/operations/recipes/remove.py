"""`remove`: deleting nodes that were taken out of the config."""

from collections.abc import Iterator, Sequence
from functools import partial

from cluster.operations.actions.delete_node import (
    CAREFULLY,
    DeletionOptions,
    NodeToDelete,
    Retirement,
    inspect_nodes,
)
from cluster.operations.actions.etcd_exit import after_exits
from cluster.operations.actions.images import image_clean_up, stranded_images
from cluster.operations.actions.store_state import edit_state
from cluster.operations.actions.volume_loss import volume_label
from cluster.operations.journal import Journal
from cluster.operations.live import LiveCluster, Node
from cluster.operations.procedure import (
    Action,
    Group,
    Procedure,
    listing,
)
from cluster.operations.selection import node_called, select_nodes
from cluster.plan.model import api_url
from cluster.spec.problems import Problem, refuse_errors


class RemoveJournal(Journal):
    """The nodes that are removed already, so that a rerun can tell one from a typing mistake."""

    file_name = "remove.json"

    removed: list[str] = []  # noqa: RUF012
    """The names and addresses of those nodes."""


def plan_removal(
    cluster: LiveCluster, words: Sequence[str], options: DeletionOptions = CAREFULLY
) -> Procedure:
    site, journal = cluster.survey(), RemoveJournal.read(cluster.record)
    words_left = [
        word for word in words if node_called(cluster, word) or word not in journal.removed
    ]
    nodes = select_nodes(cluster, words_left or words)
    refuse_errors(_still_configured(cluster, nodes))
    retirement = Retirement(cluster, "remove", inspect_nodes(cluster, site, nodes), options)
    to_delete, warnings = retirement.to_delete, list[object]()
    if retirement.etcd:
        left = after_exits(retirement.etcd, [d.node for d in to_delete if d.node.is_control_plane])
        if left.voters % 2 == 0:
            warnings.append(
                f"etcd is left with {left.voters} members, which survive no more than "
                f"{left.voters - 1} would. Go on to an odd number."
            )
    problems = list(_endpoint_loss(cluster, to_delete))
    refuse_errors(problems)
    warnings += [*problems, *retirement.rehearse(together=True)]
    images = stranded_images(site, cluster.state.stack, [node.name for node in nodes])

    def forget(node: Node) -> None:
        journal.removed += [node.name, *node.addresses]
        journal.write(cluster.record)
        copy = edit_state(
            cluster.stack,
            cluster.record,
            "remove",
            lambda state: state.without_node(node.name).without_images(images),
        )
        cluster.reload()
        cluster.say(f"{node.name} is removed. The state as it was: {copy}")

    stages = retirement.opening()
    for each in to_delete:
        heading = f"Remove {each.node.name}{'' if each.alive else ', which is down'}:"
        stages.append(
            Group(heading, [*retirement.stages(each), Action(partial(forget, each.node))])
        )
    stranded = "These volumes will be stranded, since no other node can reach them:"
    stages += [
        Action(partial(journal.discard, cluster.record)),
        *retirement.loss.notes(),
        *listing(stranded, map(volume_label, retirement.loss.on_proxmox)),
    ]
    return Procedure(
        "remove",
        cluster,
        stages,
        warnings,
        leftovers=[*filter(None, (d.vm.clean_up() for d in to_delete)), *image_clean_up(images)],
        arguments=[*(each.node.name for each in to_delete), *options.flags],
    )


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
    """Yield a problem if a node's address is the cluster's endpoint.

    For a dead node it is only a warning, since only an `up` without that node can move the
    endpoint."""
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
