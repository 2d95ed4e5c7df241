"""NVIDIA's container runtime and device plugin."""

from cluster.sandbox.kubernetes.addons.program import Program
from cluster.sandbox.kubernetes.containers import Container, Crash
from cluster.sandbox.kubernetes.kinds import NODE
from cluster.sandbox.kubernetes.settings import Host
from cluster.sandbox.kubernetes.view import View

RUNTIME = "nvidia"
_DRIVERS = ("nvidia-open-gpu-kernel-modules", "nonfree-kmod-nvidia")


def has_runtime(host: Host) -> bool:
    return any("nvidia-container-toolkit" in name for name in host.extensions)


class DevicePlugin(Program):
    async def start(self, container: Container) -> None:
        host = container.placement.host
        if container.pod["spec"].get("runtimeClassName") != RUNTIME:
            raise Crash("Incompatible strategy detected auto: is the NVIDIA runtime in use?")
        has_driver = any(driver in name for driver in _DRIVERS for name in host.extensions)
        if not (has_driver and "nvidia" in host.kernel_modules and host.pci_mappings):
            raise Crash("nvml init failed: Driver Not Loaded")

    async def work(self, container: Container, view: View) -> None:
        host = container.placement.host
        if node := view.named(NODE, host.name):
            gpus = {"nvidia.com/gpu": str(len(host.pci_mappings))}
            await view.patch(NODE, node, {"status": {"capacity": gpus, "allocatable": gpus}})
