"""MetalLB, which announces load-balancer addresses by ARP."""

from collections.abc import Mapping

from cluster.plan.model import ClusterPlan
from cluster.render.addons import ccm
from cluster.render.addons.release import (
    Release,
    Values,
    last_resort,
    manifest,
    of_chart,
    tolerating,
)
from cluster.render.external import INTERFACE_NAMES
from cluster.spec.addons.nodes import pods_can_run, workload_nodes
from cluster.spec.addons.pools import free_addresses
from cluster.spec.tokens import Token

NAME = "metallb"

_API = "metallb.io/v1beta1"
_NAMESPACE = "metallb-system"


def release(plan: ClusterPlan, _tokens: Mapping[str, Token]) -> Release:
    spec, here = plan.spec, {"namespace": _NAMESPACE}
    pools: dict[str, tuple[list[str], Values]] = {}
    if ingress := spec.config.proxmox.network.ingress_pool:
        pools["external"] = [str(ingress)], {"interfaces": list(INTERFACE_NAMES)}
    if spans := free_addresses(spec, spec.config.addons.metallb):
        pools["cluster"] = list(map(str, spans)), {}
    manifests = []
    for name, (addresses, link) in pools.items():
        advertised = {"ipAddressPools": [name], **link}
        manifests += [
            manifest(_API, "IPAddressPool", name, metadata=here, spec={"addresses": addresses}),
            manifest(_API, "L2Advertisement", name, metadata=here, spec=advertised),
        ]
    return of_chart(
        plan,
        NAME,
        namespace=_NAMESPACE,
        privileged_namespace=True,
        after=(spec.config.cni, ccm.NAME),
        manifests=tuple(manifests),
        values={
            "frrk8s": {"enabled": False},
            **({"controller": placed} if (placed := last_resort(workload_nodes(spec))) else {}),
            "speaker": {
                "tolerations": tolerating(workload_nodes(spec)),
                # Talos labels control planes so that they announce nothing.
                "ignoreExcludeLB": plan.schedulable_control_planes,
            },
            # A webhook that cannot run yet must not hold up the pools.
            "crds": {"validationFailurePolicy": "Fail" if pods_can_run(spec) else "Ignore"},
        },
    )
