"""Keeps an installed node's machine config current, and never reboots it."""

import hashlib
import sys
from typing import NamedTuple

import pulumi
from pulumi import dynamic

from cluster.clients.kubernetes import Kubernetes
from cluster.clients.talosctl import Change, TalosctlError, TalosNode, configs_in, talos_node
from cluster.clients.waiting import wait_for
from cluster.components.dynamic.base import Converging, Props, wait_in_turn
from cluster.observe import conditions
from cluster.plan.model import ClusterPlan, NodePlan, api_url
from cluster.render.machine_config import MachineConfig
from cluster.spec.problems import Failed
from cluster.state.names import DYNAMIC_MODULE, Dynamic
from cluster.state.read import stored_software

HELD_INPUTS = ["config", "software"]

_MARGIN_SECONDS = 60


class SettingsProvider(Converging):
    def outputs(self, inputs: Props) -> Props:
        digest = hashlib.sha256(inputs["config"].encode()).hexdigest()
        return {"node": inputs["node"], "software": inputs["software"], "digest": digest}

    def converge(self, inputs: Props, previous: Props | None) -> None:
        name = inputs["node"]
        with talos_node(inputs["address"], inputs["talosconfig"]) as node:
            try:
                sight = _look(node, inputs) if previous else _first_look(node, inputs)
                _deliver(node, inputs, sight, is_new=not previous)
            except TalosctlError as error:
                raise Failed(f"{name} did not take its config: {error}") from None


class _Sight(NamedTuple):
    active: str
    stored: str | None
    change: Change
    shows_stored: bool
    """Whether Talos shows the stored config. After a boot from disk, only a commit makes it."""


def _look(node: TalosNode, inputs: Props) -> _Sight:
    resources = node.resources("machineconfig")
    active, stored = configs_in(resources)
    change = Change.NONE if active == inputs["config"] else node.rehearse(inputs["config"])
    shows_stored = any(each["metadata"]["id"] == "persistent" for each in resources)
    return _Sight(active, stored, change, shows_stored)


def _first_look(node: TalosNode, inputs: Props) -> _Sight:
    """Wait until a new node has come up with its config, and read that config.

    A node that installs from an ISO answers, and then reboots in the middle of our questions."""
    sights = []

    def look() -> None:
        conditions.node_is_configured(node)
        sights.append(_look(node, inputs))

    wait_in_turn(f"{inputs['node']} to come up with its config", look, inputs["boot_seconds"])
    return sights[-1]


def _deliver(node: TalosNode, inputs: Props, sight: _Sight, is_new: bool) -> None:
    config, guarded = inputs["config"], bool(inputs["kubeconfig"])
    active, stored, change, shows_stored = sight
    if MachineConfig(active).encrypted_volumes != MachineConfig(config).encrypted_volumes:
        raise Failed(
            f"A patch changes which volumes of {inputs['node']} are encrypted, and it would not "
            f"boot again. Undo it, or rebuild the node with `just replace {inputs['node']}`."
        )
    if change is Change.NONE:
        # An edit that was taken back is still staged, or a killed run left this one on trial.
        # Where Talos does not show the stored config, such a trial looks like a commit.
        if stored is not None or (not shows_stored and (guarded or not is_new)):
            _keep(node, active, inputs, check_health=guarded and not (is_new and stored is None))
    elif change is Change.NEEDS_REBOOT or inputs["moving"] or _acts_at_boot(active, inputs):
        node.apply(config, "staged")
        print(f"{inputs['node']}: staged; pending until `just restart`.", file=sys.stderr)
    elif guarded:
        _try_then_keep(node, active, inputs)
    else:
        node.apply(config, "no-reboot")


def _keep(node: TalosNode, active: str, inputs: Props, check_health: bool) -> None:
    """Commit the config that the node runs. A new node has no health to check yet."""
    if check_health:
        _await_health(node, inputs)
        # The trial may have ended meanwhile, and then that was the health of the old config.
        if (now := node.machine_config()) != active:
            _try_then_keep(node, now, inputs)
            return
    node.apply(inputs["config"], "no-reboot")


def _acts_at_boot(active: str, inputs: Props) -> bool:
    """Whether the edit takes effect only at a boot.

    Talos calls some such edits live, and from 1.14 on all of them."""
    old, new = MachineConfig(active), MachineConfig(inputs["config"])
    return bool(
        old.read_at_boot != new.read_at_boot
        # A NIC cannot exceed the MTU that it was started with, nor do running pods follow one.
        or (inputs["stages_mtu"] and old.mtus != new.mtus)
        # Cloud-init's default route stays until the boot, and the kernel refuses a second one.
        or (inputs["stages_gateway"] and old.gateways != new.gateways)
    )


def _try_then_keep(node: TalosNode, before: str, inputs: Props) -> None:
    """Apply the config on trial, and commit it once the node has stayed healthy.

    That way an edit that cuts the node off undoes itself."""
    trial_seconds = inputs["health_seconds"] + inputs["settle_seconds"] + _MARGIN_SECONDS
    node.try_out(inputs["config"], trial_seconds)
    try:
        _await_health(node, inputs)
    except Failed as failure:
        try:
            node.apply(before, "no-reboot")
        except TalosctlError:
            outcome = f"It goes back to its previous config within {_MARGIN_SECONDS} s."
            raise Failed(f"{failure} {outcome}") from None
        raise Failed(f"{failure} It has its previous config back.") from None
    node.apply(inputs["config"], "no-reboot")


def _await_health(node: TalosNode, inputs: Props) -> None:
    control_plane = inputs["control_plane"]
    api = Kubernetes(inputs["kubeconfig"], api_url(node.address))

    def is_healthy() -> None:
        conditions.service_is_healthy(node, "kubelet")
        if control_plane:
            conditions.service_is_healthy(node, "etcd")
            conditions.api_is_ready(api)
            conditions.control_plane_is_current(node, api, inputs["node"])

    awaited = f"{inputs['node']} to be healthy after the edit"
    wait_for(awaited, is_healthy, inputs["health_seconds"], sustained=inputs["settle_seconds"])


class Settings(dynamic.Resource, module=DYNAMIC_MODULE, name=Dynamic.SETTINGS):
    def __init__(
        self,
        name: str,
        plan: ClusterPlan,
        node: NodePlan,
        *,
        config: pulumi.Input[str],
        talosconfig: pulumi.Input[str],
        kubeconfig: pulumi.Input[str],
        opts: pulumi.ResourceOptions,
    ) -> None:
        """`kubeconfig` is empty where there is no health to guard, and an edit may be the cure."""
        timeouts = plan.spec.config.timeouts
        inputs: Props = {
            "node": node.name,
            "address": node.ip,
            "moving": node.is_moving,
            # On a managed SDN, Proxmox holds the edit back.
            "stages_mtu": plan.sdn is None,
            "stages_gateway": node.record.platform != "metal" and not plan.spec.config.network.dhcp,
            "control_plane": node.is_control_plane,
            "software": stored_software(node.talos, node.schematic_id, plan.kubernetes),
            "config": pulumi.Output.secret(config),
            "talosconfig": pulumi.Output.secret(talosconfig),
            "kubeconfig": pulumi.Output.secret(kubeconfig),
            "boot_seconds": timeouts.boot,
            "health_seconds": timeouts.health,
            "settle_seconds": timeouts.settle,
        }
        super().__init__(SettingsProvider(), name, inputs, opts)
