"""What the stack's state says has been built."""

import base64
import json
from collections import defaultdict
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from cryptography import x509

from cluster.plan.observed import Bootstrap, InstalledChart, Software, Stack, StackNode
from cluster.plan.records import FORMAT, ClusterRecord, NodeRecord
from cluster.render.certificates import Authorities, Authority
from cluster.spec.problems import Problem, Refused
from cluster.spec.versions import Version

Resource = dict[str, Any]

DYNAMIC_MODULE = "talos-proxmox"
CLUSTER_TYPE = "talos-proxmox:index:TalosCluster"
CLAIM_TYPE = f"pulumi-python:dynamic/{DYNAMIC_MODULE}:OverlayClaim"
VM_TYPE = "proxmoxve:index/vmLegacy:VmLegacy"
IMAGE_TYPE = "proxmoxve:download/file:File"
RELEASE_TYPE = "kubernetes:helm.sh/v3:Release"
DEFINITIONS_TYPE = f"pulumi-python:dynamic/{DYNAMIC_MODULE}:Definitions"
# Stacks of the first release mark an installed node with the plugin's resource.
_INSTALL_TYPES = (
    f"pulumi-python:dynamic/{DYNAMIC_MODULE}:Install",
    "talos:machine/configurationApply:ConfigurationApply",
)

# The provider renews in the last 30 days; a day's margin covers a run that crosses the line.
_RENEWAL = timedelta(days=31)

NO_CLUSTER = Problem("the stack has no cluster yet.", "Run `just up` first.")


@dataclass(frozen=True)
class State:
    stack: Stack
    authorities: Authorities | None = None
    """None before the first run, and without the stack's secrets."""


def read_state(resources: list[Resource]) -> State:
    by_type: dict[str, list[Resource]] = defaultdict(list)
    for resource in resources:
        # A user's own program may declare VMs and releases beside ours.
        if f"{CLUSTER_TYPE}$" in resource["urn"]:
            by_type[resource["type"]].append(resource)

    def outputs(type_: str) -> list[Resource]:
        return [resource.get("outputs") or {} for resource in by_type[type_]]

    def dynamic(name: str) -> list[Resource]:
        return outputs(f"pulumi-python:dynamic/{DYNAMIC_MODULE}:{name}")

    record = next((_cluster_record(each["facts"]) for each in dynamic("Record")), None)
    vms = {int(vm["inputs"]["vmId"]): vm for vm in by_type[VM_TYPE]}
    installs = [each for type_ in _INSTALL_TYPES for each in by_type[type_]]
    installed = {install["urn"].rpartition("::")[2] for install in installs}
    disks = {each["node"]: each for each in dynamic("Disks")}
    applied = {each["node"]: _software(each["software"]) for each in dynamic("Settings")}
    nodes = {}
    for each in dynamic("NodeRecord"):
        node = NodeRecord.model_validate(each["facts"])
        vm, sizes = vms.get(node.vmid, {}), disks.get(node.name, {})
        nodes[node.name] = StackNode(
            node,
            vm_host=(vm.get("inputs", {}) | (vm.get("outputs") or {})).get("nodeName"),
            disk_gib=int(sizes["size_gib"]) if sizes else None,
            data_disks_gib={
                k: int(v["size_gib"]) for k, v in (sizes.get("data_disks") or {}).items()
            },
            installed=f"{node.name}-install" in installed,
            applied=applied.get(node.name),
            vm_failed=bool(vm.get("initErrors")),
            sticky_arguments=_sticky_arguments(vm.get("inputs") or {}),
            has_vm_options=any(it.get("node") == node.name for it in dynamic("VmOptions")),
        )

    waits = {wait["condition"]: wait["subject"] for wait in dynamic("Wait")}
    if by_type["talos:machine/bootstrap:Bootstrap"]:
        bootstrap = Bootstrap.RECORDED
    elif "api" in waits or by_type["talos:cluster/kubeconfig:Kubeconfig"]:
        bootstrap = Bootstrap.UNRECORDED
    else:
        bootstrap = Bootstrap.UNCERTAIN if "etcd" in waits else Bootstrap.NOT_TRIED
    images = frozenset(map(downloaded_image, outputs(IMAGE_TYPE)))
    bootstrap_node = waits.get("etcd", {}).get("node")
    secrets = next(iter(outputs("talos:machine/secrets:Secrets")), {})
    releases = list(by_type[RELEASE_TYPE])
    releases += ({"inputs": json.loads(each["release"])} for each in dynamic("Inlined"))
    stack = Stack(
        record,
        nodes,
        images,
        bootstrap,
        bootstrap_node,
        api_answered="api" in waits,
        endpoint=waits.get("api", {}).get("endpoint"),
        charts={each["inputs"]["name"]: _installed_chart(each) for each in releases},
        kubeconfig_is_due=any(map(_is_due, outputs("talos:cluster/kubeconfig:Kubeconfig"))),
    )
    return State(stack, _authorities(record.name, secrets) if record else None)


def downloaded_image(file: Resource) -> tuple[str, str]:
    """Its host and its volume."""
    return file["nodeName"], f"{file['datastoreId']}:{file['contentType']}/{file['fileName']}"


def stored_software(talos: Version, schematic_id: str, kubernetes: Version) -> dict[str, str]:
    return {"talos": str(talos), "schematic_id": schematic_id, "kubernetes": str(kubernetes)}


def _installed_chart(release: Resource) -> InstalledChart:
    inputs = release["inputs"]
    repository = (inputs.get("repositoryOpts") or {}).get("repo")
    return InstalledChart(
        inputs.get("version", ""),
        inputs.get("values") or {},
        inputs.get("namespace", ""),
        failed=bool(release.get("initErrors")),
        retained=bool(release.get("retainOnDelete")),
        # The real plugin stores what was left out as empty text.
        origin=(inputs.get("chart", ""), repository or None, inputs.get("description") or None),
    )


def _sticky_arguments(vm: Resource) -> frozenset[str]:
    given = {
        "cpu.units": (vm.get("cpu") or {}).get("units"),
        "vga": vm.get("vga"),
        "pool_id": vm.get("poolId"),
    }
    return frozenset(name for name, value in given.items() if value)


def _software(stored: dict[str, str]) -> Software:
    kubernetes = frozenset({Version.parse(stored["kubernetes"])})
    return Software(Version.parse(stored["talos"]), stored["schematic_id"], kubernetes)


def _is_due(kubeconfig: Resource) -> bool:
    encoded = (kubeconfig.get("kubernetesClientConfiguration") or {}).get("clientCertificate")
    if not encoded:
        return False
    certificate = x509.load_pem_x509_certificate(base64.b64decode(encoded))
    return certificate.not_valid_after_utc - datetime.now(UTC) < _RENEWAL


def _cluster_record(facts: dict[str, Any]) -> ClusterRecord:
    if facts["format"] > FORMAT:
        raise Refused(Problem("a newer talos-proxmox wrote this stack.", "Use that release."))
    return ClusterRecord.model_validate(facts)


def _authorities(cluster: str, secrets: Resource) -> Authorities | None:
    certs = (secrets.get("machineSecrets") or {}).get("certs")
    if not (certs and certs["os"]["key"]):
        return None
    talos, kubernetes = (Authority(certs[ca]["cert"], certs[ca]["key"]) for ca in ("os", "k8s"))
    return Authorities(cluster, talos, kubernetes)
