"""The Proxmox cloud controller manager, which gives nodes their region and zone."""

from collections.abc import Mapping

from cluster.plan.model import ClusterPlan
from cluster.render.addons.proxmox_access import proxmox_access
from cluster.render.addons.release import CONTROL_PLANE, Release, of_chart
from cluster.spec.addons import KUBEPRISM_PORT
from cluster.spec.addons.cluster_dns import ccm_can_skip_cluster_dns
from cluster.spec.tokens import CCM_TOKEN, Token

NAME = "proxmox-ccm"
UNINITIALIZED = "node.cloudprovider.kubernetes.io/uninitialized"
"""The taint that a node joins with, and keeps until the CCM has labelled it."""


def release(plan: ClusterPlan, tokens: Mapping[str, Token]) -> Release:
    # Or a migrated VM would keep its old zone, and CSI would make its volumes on the old host.
    features = {"force_update_labels": True}
    access = proxmox_access(NAME, plan, tokens[CCM_TOKEN], features)
    return of_chart(
        plan,
        NAME,
        namespace="kube-system",
        readies_nodes=True,
        secrets=access.secrets,
        config_maps=access.config_maps,
        values={
            **access.values,
            "podAnnotations": access.pod_annotations,
            # On the host's network and through KubePrism, it starts beside the CNI.
            "useDaemonSet": True,
            # With an older chart, a name in `proxmox.url` still waits for the CNI and CoreDNS.
            **({"dnsPolicy": "Default"} if ccm_can_skip_cluster_dns(plan.spec) else {}),
            "extraEnvs": [
                {"name": "KUBERNETES_SERVICE_HOST", "value": "localhost"},
                {"name": "KUBERNETES_SERVICE_PORT", "value": str(KUBEPRISM_PORT)},
            ],
            "nodeSelector": {CONTROL_PLANE: ""},
            # A user's taint on the control planes must not keep every node uninitialized.
            "tolerations": [{"operator": "Exists"}],
        },
    )
