"""Gives a node that waits in maintenance mode its first config, and never sends another."""

import pulumi
from pulumi import dynamic

from cluster.clients.private import private_file
from cluster.clients.talosctl import TalosctlError, TalosNode, objects_in, talos_node, talosctl
from cluster.clients.waiting import Hopeless, NotYet
from cluster.components.dynamic.base import Converging, Props, wait_in_turn
from cluster.plan.model import NodePlan
from cluster.render.machine_config import MachineConfig
from cluster.spec.problems import Failed, Problem, Refused
from cluster.state.names import DYNAMIC_MODULE, Dynamic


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
    # A configured node demands a client certificate, so this can never reach one.
    unauthenticated = ("--insecure", "--nodes", first_address, "--endpoints", first_address)
    try:
        links = objects_in(talosctl("get", "links", *unauthenticated, "--output=json").stdout)
        _check_mac(links, inputs["mac"], first_address)
        with private_file(inputs["config"]) as file:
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


def _check_mac(links: list[Props], mac: str, address: str) -> None:
    """Check that the machine at the address has the node's MAC, before it is sent a config.

    The config holds the cluster's keys, and makes whatever takes it overwrite its disk."""
    macs = {str(link["spec"].get("hardwareAddr", "")).upper() for link in links}
    if not macs:
        raise NotYet(f"the Talos at {address} lists no network link yet")
    if mac.upper() not in macs:
        # Two machines may take turns at one address, so a later look would prove nothing.
        raise Hopeless(
            f"another machine waits for a Talos config at {address}: it lacks the MAC {mac}, so "
            "it was sent nothing. Switch it off or move it, and run this again"
        )


def _is_configured_as(node: TalosNode, name: str) -> bool:
    try:
        hostname = MachineConfig(node.machine_config()).hostname
    except Failed:
        return False
    if hostname != name:
        raise NotYet(f"{hostname or 'another node'} answers at {node.address}; free that address")
    return True


class Install(dynamic.Resource, module=DYNAMIC_MODULE, name=Dynamic.INSTALL):
    """A node's first config. Its presence in the state marks the node as installed."""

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
                "mac": node.record.mac,
                "config": pulumi.Output.secret(config),
                "talosconfig": pulumi.Output.secret(talosconfig),
                "seconds": seconds,
            }
        super().__init__(InstallProvider(), name, inputs, opts)
