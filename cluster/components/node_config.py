"""A node's machine config, and its first delivery."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass

import pulumi
from pulumiverse_talos import machine

from cluster.clients.talosctl import TalosctlError
from cluster.components.dynamic.install import Install
from cluster.components.dynamic.wait import Wait
from cluster.components.secrets import MachineSecrets
from cluster.plan.model import ClusterPlan, NodePlan
from cluster.plan.sdn import route_advice
from cluster.preflight.merging import Merger
from cluster.render.documents import Document
from cluster.render.talos import aescbc_patch, own_patch
from cluster.spec.freeform import to_yaml
from cluster.state.names import Component, NodePart


@dataclass(frozen=True)
class NodeConfigArgs:
    plan: ClusterPlan
    node: NodePlan
    secrets: MachineSecrets
    merger: Merger
    vm: pulumi.Resource
    first_address: pulumi.Input[str] | None = None
    """Where it waits for its config, if not at its own address."""
    logins: Sequence[Document] = ()


class NodeConfig(pulumi.ComponentResource):
    def __init__(
        self, name: str, args: NodeConfigArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(Component.NODE_CONFIG, name, None, opts)
        plan, node, secrets = args.plan, args.node, args.secrets
        seconds = plan.spec.config.timeouts.boot
        address = node.ip if args.first_address is None else args.first_address
        base: pulumi.Output[str] = pulumi.Output.secret(self._base(args))
        self.text: pulumi.Output[str] = (
            base.apply(lambda text: _with_users_patches(text, args)) if node.patches else base
        )
        booted = args.vm
        if not node.is_dormant:
            booted = Wait(
                NodePart.BOOTS.of(name),
                awaited=f"{node.name} to boot",
                condition="boot",
                subject={"address": address, "vm": f"VM {node.record.vmid}"},
                advice=route_advice(plan.sdn.overlay) if plan.sdn else None,
                credentials=secrets.talosconfig,
                seconds=seconds,
                opts=pulumi.ResourceOptions(parent=self, depends_on=[args.vm]),
            )
        self.install = Install(
            NodePart.INSTALL.of(name),
            node,
            first_address=address,
            config=self.text,
            talosconfig=secrets.talosconfig,
            seconds=seconds,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[booted]),
        )
        self.register_outputs({})

    def _base(self, args: NodeConfigArgs) -> pulumi.Output[str]:
        """Have the plugin generate the config with our own patches, which it is known to read."""
        plan, node = args.plan, args.node
        # Where no newer talosctl can be had, only the plugin can merge the kinds of 1.13.
        unread = (filter(args.merger.cannot_read, patch.documents) for patch in node.patches)
        patches = [args.logins, own_patch(plan, node), *map(list, unread)]

        def texts(aescbc_secret: str | None) -> list[str]:
            every = (*patches, aescbc_patch(node, aescbc_secret))
            return [to_yaml(*documents) for documents in every if documents]

        return machine.get_configuration_output(
            cluster_name=plan.record.name,
            cluster_endpoint=plan.endpoint,
            machine_type=node.record.role.value,
            machine_secrets=args.secrets.bundle,
            talos_version=plan.record.contract,
            kubernetes_version=str(plan.kubernetes),
            config_patches=pulumi.Output.secret(args.secrets.aescbc_secret.apply(texts)),
            docs=False,
            examples=False,
            opts=pulumi.InvokeOptions(parent=self),
        ).machine_configuration


async def _with_users_patches(base: str, args: NodeConfigArgs) -> str:
    patches = [patch.documents for patch in args.node.patches]
    try:
        return await asyncio.to_thread(args.merger.patched, base, patches)
    except TalosctlError as error:
        raise pulumi.RunError(f"The patches of {args.node.name} do not merge: {error}") from None
