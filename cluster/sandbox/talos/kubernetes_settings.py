"""From a machine config to the settings of the Kubernetes components, as Talos derives them."""

import re
from collections.abc import Iterable, Mapping
from urllib.parse import urlsplit

from cluster.sandbox.kubernetes.settings import ControlPlaneSettings, Host, Taint
from cluster.sandbox.talos.config import MachineConfig
from cluster.sandbox.talos.node import Node
from cluster.sandbox.talos.validation import image_version

_CONTROL_PLANE = "node-role.kubernetes.io/control-plane"
_UNINITIALIZED = Taint("node.cloudprovider.kubernetes.io/uninitialized", "true", "NoSchedule")
_LISTED_TAINTS = "machine.kubelet.extraConfig.registerWithTaints"
_DEFAULT_KUBELETS = {(1, 12): "v1.35.2"}
_NEWEST_DEFAULT_KUBELET = "v1.36.0"


def control_plane(config: MachineConfig) -> ControlPlaneSettings:
    def argument(name: str) -> tuple[str, ...]:
        value = config.get(f"cluster.apiServer.extraArgs.{name}", config.endpoint)
        return tuple(value) if isinstance(value, list) else (value,)

    return ControlPlaneSettings(
        ca_certificate=config.pem("cluster.ca.crt"),
        ca_key=config.pem("cluster.ca.key"),
        aggregator_certificate=config.pem("cluster.aggregatorCA.crt"),
        service_account_key=config.pem("cluster.serviceAccount.key"),
        issuers=argument("service-account-issuer"),
        audiences=argument("api-audiences"),
        service_subnets=tuple(config.get("cluster.network.serviceSubnets", ["10.96.0.0/12"])),
        admission_plugins=config.get("cluster.apiServer.admissionControl", []),
    )


def api_names(control_planes: Iterable[Node]) -> frozenset[str]:
    names: set[str] = set()
    for node in control_planes:
        if node.config:
            names.add(urlsplit(node.config.endpoint).hostname or "localhost")
            names.update(node.config.get("cluster.apiServer.certSANs", []))
            names.update(node.network.addresses, node.network.vips, [node.network.hostname])
    return frozenset(names)


def host(node: Node) -> Host | None:
    """None while the node's kubelet cannot start, or is told not to register."""
    config = node.config
    address = node.address_within("machine.kubelet.nodeIP.validSubnets")
    if not (config and address and node.can_run_workloads):
        return None
    if config.get("machine.kubelet.skipNodeRegistration"):
        return None
    listed = config.get(_LISTED_TAINTS, [])
    # Talos validates nothing under extraConfig, and leaves it to the kubelet to fail.
    if not (isinstance(listed, list) and all(isinstance(taint, dict) for taint in listed)):
        return None
    arguments = config.get("machine.kubelet.extraArgs", {})
    schedulable = config.get("cluster.allowSchedulingOnControlPlanes") or config.get(
        "cluster.allowSchedulingOnMasters"
    )
    role_label = {_CONTROL_PLANE: ""} if config.is_control_plane else {}
    role_taints = (
        [Taint(_CONTROL_PLANE, "", "NoSchedule")] if role_label and not schedulable else []
    )
    prism = config.get("machine.features.kubePrism", {})
    return Host(
        name=re.sub(r"[^a-z0-9.-]", "", node.network.hostname.lower().replace("_", "-")),
        vm_name=node.name,
        boot_id=node.boot_id,
        system_uuid=node.machine.uuid.lower(),
        address=address,
        cores=node.machine.cores,
        memory_mib=node.machine.memory_mib,
        os_image=f"Talos ({node.image.version})",
        kubelet_version=image_version(config.get("machine.kubelet.image", ""))
        or _DEFAULT_KUBELETS.get(node.minor, _NEWEST_DEFAULT_KUBELET),
        is_control_plane=config.is_control_plane,
        first_labels=dict(_pairs(arguments.get("node-labels", ""))),
        first_taints=_first_taints(config, role_taints),
        labels=_strings(config.get("machine.nodeLabels", {})) | role_label,
        annotations=_strings(config.get("machine.nodeAnnotations", {}))
        | {"extensions.talos.dev/schematic": node.image.schematic},
        taints=(*role_taints, *_taints(config.get("machine.nodeTaints", {}).items())),
        kubeprism_port=prism.get("port", 7445) if prism.get("enabled") else None,
        pulls_images=not node.site.has_fault("no-registry", node),
        pull=lambda _: "i/o timeout" if node.site.has_fault("no-registry", node) else None,
        extensions=node.image.extensions,
        kernel_modules=tuple(each["name"] for each in config.get("machine.kernel.modules", [])),
        kubelet_mounts=tuple(config.get("machine.kubelet.extraMounts", [])),
        pci_mappings=node.machine.pci_mappings,
    )


def _first_taints(config: MachineConfig, role_taints: list[Taint]) -> tuple[Taint, ...]:
    """`nodeTaints` are not among them before Talos 1.14."""
    arguments = config.get("machine.kubelet.extraArgs", {})
    if flag := arguments.get("register-with-taints"):
        taints = _taints(_pairs(re.sub(r"(^|,)([^=,:]+):", r"\1\2=:", flag)))
    else:
        listed = config.get(_LISTED_TAINTS, [])
        taints = [Taint(t.get("key", ""), t.get("value", ""), t.get("effect", "")) for t in listed]
        taints += [role for role in role_taints if all(role.key != each.key for each in taints)]
    external = arguments.get("cloud-provider") == "external"
    if external or config.get("cluster.externalCloudProvider.enabled"):
        taints.append(_UNINITIALIZED)
    return tuple(taints)


def _taints(entries: Iterable[tuple[str, str]]) -> list[Taint]:
    return [Taint(key, *text.rpartition(":")[::2]) for key, text in entries]


def _pairs(flag: str) -> list[tuple[str, str]]:
    return [entry.partition("=")[::2] for entry in flag.split(",") if entry]


def _strings(mapping: Mapping[str, object]) -> dict[str, str]:
    """Go reads any scalar into a string."""
    return {
        key: "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in mapping.items()
    }
