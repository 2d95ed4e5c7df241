"""The cluster's own EVPN network."""

from dataclasses import dataclass

import pulumi

from cluster.components.dynamic.sdn import Overlay, OverlayClaim
from cluster.plan.model import ClusterPlan, OverlayPlan
from cluster.spec.tokens import Token
from cluster.state.names import Component


@dataclass(frozen=True)
class SdnArgs:
    plan: ClusterPlan
    sdn: OverlayPlan
    token: Token
    record: pulumi.Resource
    """The cluster's record. Its id marks the objects as ours, so it comes first and goes last."""


class Sdn(pulumi.ComponentResource):
    def __init__(
        self, name: str, args: SdnArgs, opts: pulumi.ResourceOptions | None = None
    ) -> None:
        super().__init__(Component.SDN, name, None, opts)

        def after(resource: pulumi.Resource) -> pulumi.ResourceOptions:
            return pulumi.ResourceOptions(parent=self, depends_on=[resource])

        claim = OverlayClaim(f"{name}-claim", args.plan, args.sdn, args.token, after(args.record))
        self.ready = Overlay(f"{name}-overlay", args.plan, args.sdn, args.token, after(claim))
        self.register_outputs({})
