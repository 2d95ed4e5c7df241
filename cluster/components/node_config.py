"""A node's machine config, and its first delivery."""

from collections.abc import Sequence
from dataclasses import dataclass

import pulumi
from pulumiverse_talos import machine

from cluster.components.dynamic.wait import Wait
from cluster.components.secrets import MachineSecrets
from cluster.plan.model import ClusterPlan, NodePlan
from cluster.plan.sdn import route_advice
from cluster.render.documents import Document
from cluster.render.talos import patch_texts
from cluster.spec.freeform import to_yaml

_INSTALL_INPUTS = [
    "node",
    "endpoint",
    "machineConfigurationInput",
    "clientConfiguration",
    "timeouts",
]


@dataclass(frozen=True)
class NodeConfigArgs:
    plan: ClusterPlan
    node: NodePlan
    secrets: MachineSecrets
    vm: pulumi.Resource
    first_address: pulumi.Input[str] | None = None
    """Where it waits for its config, if not at its own address."""
    logins: Sequence[Document] = ()


class NodeConfig(pulumi.ComponentResource):
    def __init__(
        self, name: str, args: NodeConfigArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__("talos-proxmox:index:NodeConfig", name, None, opts)
        plan, node, secrets = args.plan, args.node, args.secrets
        seconds = plan.spec.config.timeouts.boot
        address = node.ip if args.first_address is None else args.first_address
        logins = [pulumi.Output.secret(to_yaml(*args.logins))] if args.logins else []
        self.text: pulumi.Output[str] = pulumi.Output.secret(
            machine.get_configuration_output(
                cluster_name=plan.record.name,
                cluster_endpoint=plan.endpoint,
                machine_type=node.record.role.value,
                machine_secrets=secrets.bundle,
                talos_version=plan.record.contract,
                kubernetes_version=str(plan.kubernetes),
                config_patches=pulumi.Output.all(*logins, *patch_texts(plan, node)),
                docs=False,
                examples=False,
                opts=pulumi.InvokeOptions(parent=self),
            ).machine_configuration
        )
        booted = Wait(
            f"{name}-boots",
            awaited=f"{node.name} to boot",
            condition="boot",
            subject={"address": address, "vm": f"VM {node.record.vmid}"},
            advice=route_advice(plan.sdn.overlay) if plan.sdn else None,
            credentials=secrets.talosconfig,
            seconds=seconds,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[args.vm]),
        )
        self.install = machine.ConfigurationApply(
            f"{name}-install",
            node=address,
            # The one mode that maintenance takes on both 1.12 and 1.13.
            apply_mode="auto",
            client_configuration=secrets.client.apply(
                lambda client: machine.ClientConfigurationArgs(**client)
            ),
            machine_configuration_input=self.text,
            timeouts=machine.TimeoutArgs(create=f"{seconds}s", update="1s", delete="1s"),
            opts=pulumi.ResourceOptions(
                parent=self,
                depends_on=[booted],
                # An update could reboot every node at once; NodeUpkeep delivers edits.
                ignore_changes=_INSTALL_INPUTS,
            ),
        )
        self.register_outputs({})
