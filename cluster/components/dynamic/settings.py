"""Keeps an installed node's machine config current, and never reboots it."""

import hashlib
import sys

import pulumi
from pulumi import dynamic

from cluster.clients.kubernetes import Kubernetes
from cluster.clients.talosctl import Change, TalosctlError, TalosNode, talos_node
from cluster.clients.waiting import wait_for
from cluster.components.dynamic.base import Converging, Props, wait_in_turn
from cluster.plan.model import ClusterPlan, NodePlan, api_url
from cluster.spec.problems import Failed
from cluster.survey import conditions
from cluster.survey.state import DYNAMIC_MODULE, stored_software

HELD_INPUTS = ["config", "software"]


class SettingsProvider(Converging):
    def outputs(self, inputs: Props) -> Props:
        digest = hashlib.sha256(inputs["config"].encode()).hexdigest()
        return {"node": inputs["node"], "software": inputs["software"], "digest": digest}

    def converge(self, inputs: Props, previous: Props | None) -> None:
        name, config = inputs["node"], inputs["config"]
        with talos_node(inputs["address"], inputs["talosconfig"]) as node:
            if previous is None:
                wait_in_turn(
                    f"{name} to come up with its config",
                    lambda: conditions.node_is_configured(node),
                    inputs["boot_seconds"],
                )
            try:
                change = node.rehearse(config)
                if change is Change.LIVE and inputs["kubeconfig"]:
                    _apply_or_undo(node, inputs)
                elif change is Change.NEEDS_REBOOT:
                    node.apply(config, "staged")
                    print(f"{name}: staged; it applies at the next reboot.", file=sys.stderr)
                elif change is Change.LIVE or previous is not None:
                    # Even with no change: an edit that was taken back may still be staged.
                    node.apply(config, "no-reboot")
            except TalosctlError as error:
                raise Failed(f"{name} did not take its config: {error}") from None


def _apply_or_undo(node: TalosNode, inputs: Props) -> None:
    before = node.machine_config()
    node.apply(inputs["config"], "no-reboot")
    try:
        _await_health(node, inputs)
    except Failed as failure:
        # The state keeps the old config, so taking the edit back would show no diff.
        try:
            node.apply(before, "no-reboot")
        except TalosctlError as error:
            raise Failed(f"{failure} Its previous config could not be put back: {error}") from None
        raise Failed(f"{failure} It has its previous config back.") from None


def _await_health(node: TalosNode, inputs: Props) -> None:
    control_plane = inputs["control_plane"]
    api = Kubernetes(inputs["kubeconfig"], api_url(node.address))

    def is_healthy() -> None:
        conditions.service_is_healthy(node, "kubelet")
        if control_plane:
            conditions.service_is_healthy(node, "etcd")
            conditions.api_is_ready(api)

    awaited = f"{inputs['node']} to be healthy after the edit"
    wait_for(awaited, is_healthy, inputs["health_seconds"], sustained=inputs["settle_seconds"])


class Settings(dynamic.Resource, module=DYNAMIC_MODULE, name="Settings"):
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
        """`kubeconfig` is empty until the cluster has worked: there is no health to guard yet."""
        timeouts = plan.spec.config.timeouts
        inputs: Props = {
            "node": node.name,
            "address": node.ip,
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
