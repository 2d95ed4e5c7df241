"""Configs with the optional add-ons switched on."""

from cluster.render.addons import releases
from tests.support import TOKENS

ISCSI = ["siderolabs/iscsi-tools", "siderolabs/util-linux-tools", "siderolabs/qemu-guest-agent"]
NVIDIA = [
    "siderolabs/nvidia-open-gpu-kernel-modules-production",
    "siderolabs/nvidia-container-toolkit-production",
]
BGP = {"asn": 64512, "peers": {"router": {"address": "10.0.0.1", "asn": 64520}}}
CALICO = {
    "cni": "calico",
    "addons/calico": {"bgp": BGP, "mesh": False, "nat": False, "pool": "10.50.0.0/24"},
}
EXTERNAL = {
    "proxmox/network/external": {
        "bridge": "vmbr0",
        "vlan": 200,
        "cidr": "203.0.113.0/24",
        "gateway": "203.0.113.1",
        "anchor_cidr": "169.254.32.0/20",
        "ingress_pool": "203.0.113.20-203.0.113.29",
    }
}
IPV6 = {"network/ipv6/cidr": "fd00:10::/64"}
METALLB = EXTERNAL | {"addons/metallb/enabled": True}
PODINFO = {"source": "https://charts.example.net/stable", "version": "6.7.1"}


def with_longhorn_and_a_gpu(project):
    project.pin({"images/base/extensions": ISCSI, "images/gpu/extensions": ISCSI + NVIDIA})
    gpu = "workers/general/nodes/worker-3"
    return project.edit(
        {
            "addons/longhorn/enabled": True,
            "addons/nvidia-device-plugin/enabled": True,
            f"{gpu}/image": "gpu",
            f"{gpu}/taints": ["dedicated=ai:NoSchedule"],
        }
    )


def by_name(project, tokens=TOKENS):
    return {release.name: release for release in releases(project.plan(), tokens)}


def specs(release):
    return {each["kind"]: each["spec"] for each in release.manifests}


def thing(kind, name, api_version="v1", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}
