"""What the add-ons' programs need in order to start. Any other image just runs."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from cluster.sandbox.kubernetes.cloud_controller import CloudController
from cluster.sandbox.kubernetes.containers import Container, Crash
from cluster.sandbox.kubernetes.proxmox_client import read_cloud_config

# Talos keeps these from every container.
_WITHHELD_CAPABILITIES = {"SYS_MODULE", "SYS_BOOT"}


class StartError(Crash):
    """The runtime cannot even create the process."""


@dataclass(frozen=True)
class CiliumAgent:
    replaces_kube_proxy: bool


class CiliumOperator:
    pass


Program = CiliumAgent | CiliumOperator | CloudController


def check_capabilities(container: Container) -> None:
    context = container.spec.get("securityContext") or {}
    added = (context.get("capabilities") or {}).get("add") or []
    if _WITHHELD_CAPABILITIES.intersection(added) and not context.get("privileged"):
        raise StartError(
            "failed to create containerd task: failed to create shim task: OCI runtime create "
            "failed: runc create failed: unable to start container process: error during "
            "container init: unable to apply caps: operation not permitted"
        )


async def start(container: Container) -> Program | None:
    """The program, if others depend on it. Raises Crash."""
    starter = _STARTERS.get(container.program)
    return await starter(container) if starter else None


async def _cilium_agent(container: Container) -> Program:
    container.reach_kubernetes()
    namespace = container.pod["metadata"]["namespace"]
    config = await container.api.find(namespace, "configmaps", "cilium-config")
    if config is None:
        raise Crash('configmaps "cilium-config" not found')
    return CiliumAgent(config.get("data", {}).get("kube-proxy-replacement") == "true")


async def _cilium_operator(container: Container) -> Program:
    container.reach_kubernetes()
    return CiliumOperator()


async def _cloud_controller(container: Container) -> Program:
    return CloudController(container)


async def _csi_controller(container: Container) -> None:
    # It calls Proxmox only for a volume, so it starts with a bad token too.
    read_cloud_config(container)
    container.reach_kubernetes()


async def _csi_node(container: Container) -> None:
    container.reach_kubernetes()
    labels = container.placement.labels
    for own, standard in (("region", "region"), ("node", "zone")):
        if not (
            labels.get(f"topology.proxmox.sinextra.dev/{own}")
            or labels.get(f"topology.kubernetes.io/{standard}")
        ):
            raise Crash(f"Failed to get region or zone for node: {container.placement.host.name}")


_STARTERS: dict[str, Callable[[Container], Awaitable[Program | None]]] = {
    "cilium": _cilium_agent,
    "operator-generic": _cilium_operator,
    "proxmox-cloud-controller-manager": _cloud_controller,
    "proxmox-csi-controller": _csi_controller,
    "proxmox-csi-node": _csi_node,
}
