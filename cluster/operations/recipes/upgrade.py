"""`talos-upgrade`: each node to the installer that the config gives it."""

import re
from collections.abc import Sequence

from cluster.clients.talosctl import TalosctlError
from cluster.clients.talosctl_releases import Talosctl, choose_talosctl, release_for
from cluster.observe.nodes import Ask
from cluster.operations import guard, roll_checks
from cluster.operations.actions import gates
from cluster.operations.live import LiveCluster, Node
from cluster.operations.procedure import Procedure
from cluster.operations.roll_steps import UPGRADE, Declined, Effect, Roll, Step, finishing
from cluster.operations.roller import ONE_BY_ONE, Pace, rolling
from cluster.operations.selection import as_arguments, node_called, select_nodes
from cluster.plan.change import Change
from cluster.plan.changes import TALOS_KEYS, changes
from cluster.plan.observed import Observed, Software
from cluster.plan.software import wanted_installer, wanted_schematic
from cluster.plan.upgrade_route import check_talos_path
from cluster.spec.problems import Failed, Problem, refuse_errors
from cluster.spec.versions import Version

SHORT_ID = 8

_LIFECYCLE_API = (1, 13)
_NO_LEGACY_API = (1, 18)
_BEFORE_THE_INSTALL = re.compile("error (validating|pulling upgrade image)")


def _upgrades(found: Sequence[Change], node: Node) -> list[Change]:
    return [each for each in found if each.node == node.name and each.key in TALOS_KEYS]


def _summary(change: Change) -> str:
    old, new = str(change.running), str(change.wanted)
    if change.key == "image":
        return f"schematic {old[:SHORT_ID]} -> {new[:SHORT_ID]}"
    back = " (a downgrade)" if Version.parse(new) < Version.parse(old) else ""
    return f"Talos {old} -> {new}{back}"


def plan_upgrade(
    cluster: LiveCluster, words: Sequence[str], pools: Sequence[str], pace: Pace = ONE_BY_ONE
) -> Procedure:
    named = _named_nodes(cluster, words, pools)
    chosen = named or list(cluster.nodes.values())
    start = roll_checks.begin(cluster)
    roll_checks.let_reboots_end(cluster, start, chosen)
    seen = cluster.observe()
    found = changes(cluster.spec, seen)
    systems = {name: live.software for name, live in seen.nodes.items()}
    left_out = _left_out(chosen, systems, by_name=bool(named))
    versions = sorted(system.talos for system in systems.values())
    kubernetes = sorted({each for system in systems.values() for each in system.kubernetes})
    refuse_errors(check_talos_path(cluster.spec, versions, kubernetes))

    def objection(client: Talosctl) -> str | None:
        too_old = versions[-1].series >= _NO_LEGACY_API and client.version.series < _LIFECYCLE_API
        return f"cannot upgrade a node that runs {versions[-1]}" if too_old else None

    release = release_for(versions[-1], cluster.spec.versions.talos)
    client = choose_talosctl(objection, release, cluster.spec.config.air_gapped)
    steps, new_schematics = [], set()
    for node in chosen:
        if not (node.member and node.name in systems):
            continue
        if upgrades := _upgrades(found, node):
            summary = ", ".join(map(_summary, upgrades))
            installer = wanted_installer(cluster.spec, node.member, node.record)
            steps.append(_step(cluster, client, node, systems[node.name], installer, summary))
            if not cluster.spec.image_for(node.member).installer:
                new_schematics.add(wanted_schematic(cluster.spec, node.member))
        elif start.is_unfinished(node):
            steps.append(finishing(node))

    def register() -> None:
        for schematic in new_schematics:
            cluster.register_schematic(schematic)

    refuse_errors(guard.obstacles(cluster, [step.node for step in steps if step.disrupts]))
    return rolling(
        cluster,
        Roll(
            UPGRADE,
            steps,
            needs_all_of_etcd=True,
            left_out=left_out,
            beforehand=register,
            arguments=as_arguments(words, pools),
        ),
        pace,
        idle="The nodes run the pinned Talos and their image's extensions.",
        after="Run `just up`, so that the machine configs name the new installer.",
    )


def _left_out(chosen: list[Node], systems: dict[str, Software], by_name: bool) -> dict[str, str]:
    """Say why each node is left out. Raise Refused if the roll cannot do without one."""
    left_out, problems = {}, []
    for node in chosen:
        if node.name in systems and node.member:
            continue
        why = "does not answer" if node.member else "is no longer in the config"
        if by_name or (node.is_control_plane and node.member):
            remedy = roll_checks.MEND if node.member else f"Run `just remove {node.name}`."
            problems.append(Problem(f"{node.name} {why}.", remedy))
        else:
            left_out[node.name] = why
    refuse_errors(problems)
    return left_out


def _named_nodes(cluster: LiveCluster, words: Sequence[str], pools: Sequence[str]) -> list[Node]:
    """Return the nodes that the words and pools name.

    The last word may be an image, which only confirms what the config says."""
    images = cluster.spec.versions.images
    if len(words) < 2 or words[-1] not in images or node_called(cluster, words[-1]):
        return select_nodes(cluster, words, pools)
    *names, image = words
    nodes = select_nodes(cluster, names, pools)
    refuse_errors(
        cluster.spec.config_source.problem(
            node.member.where("image"),
            f"{node.name} has the image `{node.member.settings.image}`, not `{image}`.",
            f"Leave `{image}` out, or give the node `image: {image}` in the config first.",
        )
        for node in nodes
        if node.member and node.member.settings.image != image
    )
    return nodes


def _step(
    cluster: LiveCluster,
    client: Talosctl,
    node: Node,
    before: Software,
    installer: str,
    summary: str,
) -> Step:
    seconds = cluster.timeouts.upgrade
    # We have drained it, and a newer talosctl would uncordon it before it has proved itself.
    flags = ("--drain=false",) if client.version.series >= _LIFECYCLE_API else ()

    def still_old() -> Software | None:
        """Return what the node runs now, unless that is what the files want."""
        live = cluster.read(node, Ask.SOFTWARE)
        found = changes(cluster.spec, Observed(cluster.state.stack, nodes={node.name: live}))
        return live.software if _upgrades(found, node) else None

    def act() -> None:
        machine = cluster.talos(node)
        boot = machine.boot_id()
        # An interrupted run leaves no trace on a node that the user had cordoned.
        if machine.version() != before.talos and not still_old():
            return
        arguments = ("--image", installer, "--wait=false", *flags)
        try:
            guard.upgrade(cluster, node, *arguments, seconds=seconds, program=client.path)
        except guard.WrongTarget as wrong:
            raise Declined(str(wrong)) from None
        except TalosctlError as error:
            kind = Declined if _BEFORE_THE_INSTALL.search(str(error)) else Failed
            raise kind(f"{node.name} did not take {installer}: {error}") from None
        gates.await_new_boot(cluster, node, boot, seconds)

    def read_back() -> None:
        if now := still_old():
            same = (now.talos, now.schematic_id) == (before.talos, before.schematic_id)
            raise Failed(
                f"{node.name} {'rolled back to' if same else 'came back with'} {now.talos}, "
                f"schematic {now.schematic_id[:SHORT_ID]}, in place of {installer}. "
                "Talos does that when an install or the first boot fails; see the VM's console."
            )

    return Step(node, summary, Effect.REBOOTS, act, read_back)
