"""Cilium, as the CNI and in kube-proxy's place."""

from collections.abc import Mapping

from cluster.plan.model import ClusterPlan
from cluster.render.addons.release import Release
from cluster.render.talos import KUBEPRISM_PORT
from cluster.spec.tokens import Token

NAME = "cilium"

# The chart's own lists, less SYS_MODULE, which Talos grants to no workload.
_CLEAN_UP = ["NET_ADMIN", "SYS_ADMIN", "SYS_RESOURCE"]
_AGENT = [
    *_CLEAN_UP,
    *("CHOWN", "DAC_OVERRIDE", "FOWNER", "IPC_LOCK", "KILL", "NET_RAW", "SETGID", "SETUID"),
]


def release(plan: ClusterPlan, _tokens: Mapping[str, Token]) -> Release:
    untainted = sum(not node.member.settings.taints for node in plan.nodes)
    return Release(
        name=NAME,
        chart="cilium",
        repository="https://helm.cilium.io",
        version=plan.spec.versions.charts[NAME],
        namespace="kube-system",
        readies_nodes=True,
        values={
            "ipam": {"mode": "kubernetes"},
            "kubeProxyReplacement": True,
            "k8sServiceHost": "localhost",
            "k8sServicePort": KUBEPRISM_PORT,
            "cgroup": {"hostRoot": "/sys/fs/cgroup", "autoMount": {"enabled": False}},
            "securityContext": {
                "capabilities": {"ciliumAgent": _AGENT, "cleanCiliumState": _CLEAN_UP}
            },
            # Without these, an edit to the values restarts nothing and so changes nothing.
            "rollOutCiliumPods": True,
            "envoy": {"rollOutPods": True},
            # Operators share no node, and tolerate none of the user's taints.
            "operator": {"rollOutPods": True, "replicas": 2 if untainted > 1 else 1},
        },
    )
