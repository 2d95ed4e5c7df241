"""Starting etcd once, and the way into the Kubernetes API."""

from collections.abc import Sequence
from dataclasses import dataclass

import pulumi
import pulumi_kubernetes as kubernetes
import pulumiverse_talos as talos

from cluster.clients.kubernetes import with_server
from cluster.components.dynamic.etcd_start import EtcdStart
from cluster.components.dynamic.wait import Wait
from cluster.components.secrets import MachineSecrets
from cluster.plan.model import ClusterPlan
from cluster.state.names import Component


@dataclass(frozen=True)
class BootstrapArgs:
    plan: ClusterPlan
    secrets: MachineSecrets
    installs: Sequence[pulumi.Resource]
    """The install resources of the control planes."""


class Bootstrap(pulumi.ComponentResource):
    def __init__(
        self, name: str, args: BootstrapArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(Component.BOOTSTRAP, name, None, opts)
        plan, secrets, bootstrap_node = args.plan, args.secrets, args.plan.bootstrap_node
        seconds = plan.spec.config.timeouts.bootstrap
        deadline = f"{seconds}s"
        etcd: pulumi.Resource = Wait(
            f"{name}-etcd-can-start",
            awaited=f"{bootstrap_node.name} to be able to start etcd",
            condition="etcd",
            subject={"node": bootstrap_node.name, "address": bootstrap_node.ip},
            credentials=secrets.talosconfig,
            seconds=seconds,
            opts=pulumi.ResourceOptions(parent=self, depends_on=list(args.installs)),
        )
        if plan.bootstrap:
            etcd = talos.machine.Bootstrap(
                f"{name}-etcd",
                node=bootstrap_node.ip,
                client_configuration=secrets.client.apply(
                    lambda client: talos.machine.ClientConfigurationArgs(**client)
                ),
                timeouts=talos.machine.BootstrapTimeoutsArgs(create=deadline),
                opts=pulumi.ResourceOptions(
                    parent=self,
                    depends_on=[etcd],
                    # Made anew, it could start a second etcd cluster.
                    protect=True,
                    # It happened once; the state must not claim that it happened elsewhere.
                    ignore_changes=["node", "endpoint", "timeouts"],
                ),
            )
        started = EtcdStart(
            f"{name}-etcd-starts",
            plan,
            secrets.talosconfig,
            pulumi.ResourceOptions(parent=self, depends_on=[etcd, *args.installs]),
        )
        fetched = talos.cluster.Kubeconfig(
            f"{name}-kubeconfig",
            node=(plan.kubeconfig_node or bootstrap_node).ip,
            client_configuration=secrets.client.apply(
                lambda client: talos.cluster.KubeconfigClientConfigurationArgs(**client)
            ),
            # With a key left out, the plugin makes the call and then fails to record it.
            timeouts=talos.cluster.KubeconfigTimeoutsArgs(create=deadline, update=deadline),
            opts=pulumi.ResourceOptions(
                parent=self,
                depends_on=[etcd],
                # An edited deadline would make the kubeconfig unknown, and touch every add-on.
                ignore_changes=["timeouts"],
            ),
        )
        # The resource keeps the endpoint that it first saw.
        self.kubeconfig: pulumi.Output[str] = pulumi.Output.secret(
            fetched.kubeconfig_raw.apply(lambda text: with_server(text, plan.endpoint))
        )
        names = ", ".join(node.name for node in plan.control_planes)
        self.api = Wait(
            f"{name}-api-answers",
            awaited=f"the Kubernetes API of {names} at {plan.endpoint}",
            condition="api",
            subject={"endpoint": plan.endpoint},
            credentials=self.kubeconfig,
            seconds=seconds,
            opts=pulumi.ResourceOptions(parent=self, depends_on=[started]),
        )
        self.provider = kubernetes.Provider(
            f"{name}-kubernetes",
            kubeconfig=self.kubeconfig,
            # Without it, a moved endpoint would replace every add-on.
            cluster_identifier=plan.record.id,
            # Otherwise a new token deletes the Secret from under the pods that mount it.
            enable_secret_mutable=True,
            enable_config_map_mutable=True,
            # A run that was killed may have made an object that the state lacks.
            upsert_existing_objects=True,
            # The provider decides once, when it starts, whether the cluster is reachable.
            opts=pulumi.ResourceOptions(parent=self, depends_on=[self.api]),
        )
        self.register_outputs({})
