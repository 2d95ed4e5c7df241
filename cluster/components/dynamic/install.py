"""Gives a node that waits in maintenance mode its first config, and never sends another."""

import pulumi
from pulumi import dynamic

from cluster.clients.private import private_file
from cluster.clients.talosctl import TalosctlError, TalosNode, talos_node, talosctl
from cluster.clients.waiting import NotYet
from cluster.components.dynamic.base import Converging, Props, wait_in_turn
from cluster.plan.model import NodePlan
from cluster.render.machine_config import MachineConfig
from cluster.spec.problems import Failed, Problem, Refused
from cluster.state.read import DYNAMIC_MODULE


class InstallProvider(Converging):
    def outputs(self, inputs: Props) -> Props:
        return {"node": inputs["node"]}

    def diff(self, _id: str, _olds: Props, _news: Props) -> dynamic.DiffResult:
        return dynamic.DiffResult(changes=False)

    def converge(self, inputs: Props, previous: Props | None) -> None:
        if inputs["config"]:
            awaited = f"{inputs['node']} to take its first config"
            wait_in_turn(awaited, lambda: _install(inputs), inputs["seconds"])


def _install(inputs: Props) -> None:
    name, first_address = inputs["node"], inputs["first_address"]
    try:
        with private_file(inputs["config"]) as file:
            # A configured node demands a client certificate, so this can never reach one.
            unauthenticated = ("--insecure", "--nodes", first_address, "--endpoints", first_address)
            # `auto` is the one mode that maintenance takes on both 1.12 and 1.13.
            talosctl("apply-config", *unauthenticated, "--mode", "auto", "--file", file)
    except TalosctlError as error:
        if "InvalidArgument" in str(error):
            problem = Problem(f"Talos rejects its config: {error}", "Correct it.", key=name)
            raise Refused(problem) from None
        # An interrupted run may have delivered it, and the node has then taken its own address.
        for address in dict.fromkeys((first_address, inputs["address"])):
            with talos_node(address, inputs["talosconfig"]) as node:
                if _is_configured_as(node, name):
                    return
        raise NotYet(str(error)) from None


def _is_configured_as(node: TalosNode, name: str) -> bool:
    try:
        hostname = MachineConfig(node.machine_config()).hostname
    except Failed:
        return False
    if hostname != name:
        raise NotYet(f"{hostname or 'another node'} answers at {node.address}; free that address")
    return True


class Install(dynamic.Resource, module=DYNAMIC_MODULE, name="Install"):
    """Its presence in the state is the mark that the node is installed."""

    def __init__(
        self,
        name: str,
        node: NodePlan,
        *,
        first_address: pulumi.Input[str],
        config: pulumi.Input[str],
        talosconfig: pulumi.Input[str],
        seconds: int,
        opts: pulumi.ResourceOptions,
    ) -> None:
        inputs: Props = {"node": node.name, "config": ""}
        # Whatever Pulumi does to the mark of an installed node, it then has nothing to send.
        if not node.installed:
            inputs |= {
                "first_address": first_address,
                "address": node.ip,
                "config": pulumi.Output.secret(config),
                "talosconfig": pulumi.Output.secret(talosconfig),
                "seconds": seconds,
            }
        super().__init__(InstallProvider(), name, inputs, opts)
