"""NVIDIA's device plugin and RuntimeClass, for the nodes whose image has the driver."""

from collections.abc import Mapping

from cluster.plan.model import ClusterPlan, NodePlan
from cluster.render.addons import ccm
from cluster.render.addons.release import (
    CONTROL_PLANE,
    Release,
    Values,
    manifest,
    of_chart,
    tolerating,
)
from cluster.spec.addons.nodes import gpu_nodes
from cluster.spec.tokens import Token

NAME = "nvidia-device-plugin"

_RUNTIME = "nvidia"
_MODULES = ("nvidia", "nvidia_uvm", "nvidia_drm", "nvidia_modeset")


def release(plan: ClusterPlan, _tokens: Mapping[str, Token]) -> Release:
    return of_chart(
        plan,
        NAME,
        namespace=NAME,
        privileged_namespace=True,
        after=(plan.spec.config.cni, ccm.NAME),
        prerequisites=(manifest("node.k8s.io/v1", "RuntimeClass", _RUNTIME, handler=_RUNTIME),),
        values={
            "runtimeClassName": _RUNTIME,
            "tolerations": tolerating(gpu_nodes(plan.spec), CONTROL_PLANE, "nvidia.com/gpu"),
        },
    )


def node_settings(plan: ClusterPlan, node: NodePlan) -> Values:
    is_enabled = plan.spec.config.addons.nvidia.enabled
    if not is_enabled or node.name not in (member.name for member in gpu_nodes(plan.spec)):
        return {}
    return {
        "machine": {
            "kernel": {"modules": [{"name": name} for name in _MODULES]},
            "sysctls": {"net.core.bpf_jit_harden": "1"},
            # The chart selects on it, and no Node Feature Discovery is there to set it.
            "nodeLabels": {"nvidia.com/gpu.present": "true"},
        }
    }
