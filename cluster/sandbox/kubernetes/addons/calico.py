"""Tigera's operator, and the parts of Calico that it installs."""

import hashlib
import json

from cluster.sandbox.kubernetes.addons.load_balancers import assign_addresses
from cluster.sandbox.kubernetes.addons.program import CniAgent, Program
from cluster.sandbox.kubernetes.api import Manifest
from cluster.sandbox.kubernetes.containers import Container, Crash
from cluster.sandbox.kubernetes.kinds import DAEMON_SET, DEPLOYMENT, NAMESPACE, Kind
from cluster.sandbox.kubernetes.view import View

_INSTALLATION = Kind("operator.tigera.io/v1", "Installation")
_STATUS = Kind("operator.tigera.io/v1", "TigeraStatus")
_FELIX = Kind("crd.projectcalico.org/v1", "FelixConfiguration")
_POOL = Kind("crd.projectcalico.org/v1", "IPPool")
_BGP = Kind("crd.projectcalico.org/v1", "BGPConfiguration")
_HOME = "calico-system"
_VERSION = "v3.32.1"
_FALLBACK_POOL = {"name": "default-ipv4-ippool", "cidr": "192.168.0.0/16"}
_REVISION = "hash.operator.tigera.io/installation"


class CalicoNode(CniAgent):
    async def start(self, container: Container) -> None:
        container.reach_kubernetes()
        self.replaces_kube_proxy = container.environment.get("FELIX_BPFENABLED") == "true"
        # Talos's root file system is read-only.
        if self.replaces_kube_proxy and container.environment["CGROUP"] != "/sys/fs/cgroup":
            raise Crash("failed to mount cgroup2 at /run/calico/cgroup")

    @property
    def gives_network(self) -> bool:
        return True

    async def work(self, container: Container, view: View) -> None:
        """Its readiness probe wants one established BGP session."""
        settings = (view.named(_BGP, "default") or {}).get("spec", {})
        has_mesh = settings.get("nodeToNodeMeshEnabled", True)
        self.is_ready = has_mesh or container.placement.host.routers_peer


class CalicoControllers(Program):
    async def lead(self, container: Container, view: View) -> None:
        specs = (pool["spec"] for pool in view.all(_POOL))
        ranges = (spec["cidr"] for spec in specs if "LoadBalancer" in spec.get("allowedUses", []))
        await assign_addresses(view, ranges)


class TigeraOperator(Program):
    async def lead(self, container: Container, view: View) -> None:
        if not (installation := view.named(_INSTALLATION, "default")):
            return
        felix = (view.named(_FELIX, "default") or {}).get("spec", {})
        network = installation["spec"].get("calicoNetwork", {})
        if trouble := _trouble(network, felix, view, container):
            view.tell("calico-degraded", container.placement.host.name, trouble)
        else:
            await self._install(container, view, installation, felix)
        agents = (view.named(DAEMON_SET, "calico-node", _HOME) or {}).get("status", {})
        available = not trouble and agents.get("numberReady") == agents.get(
            "desiredNumberScheduled", -1
        )
        conditions = [
            {"type": "Available", "status": str(available)},
            {"type": "Degraded", "status": str(bool(trouble)), "message": trouble or "All is well"},
        ]
        status = await view.ensure(_STATUS, _STATUS.new("calico"))
        await view.patch(_STATUS, status, {"status": {"conditions": conditions}})

    async def _install(
        self, container: Container, view: View, installation: Manifest, felix: Manifest
    ) -> None:
        network = installation["spec"].get("calicoNetwork", {})
        privileged = {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}
        await view.ensure(NAMESPACE, NAMESPACE.new(_HOME, metadata=privileged))
        for pool in network.get("ipPools", [_FALLBACK_POOL]):
            spec = {"cidr": pool["cidr"], "natOutgoing": pool.get("natOutgoing") != "Disabled"}
            await view.ensure(_POOL, _POOL.new(pool.get("name", _FALLBACK_POOL["name"]), spec=spec))
        variables = {
            **{k: v for k, v in container.environment.items() if k.startswith("KUBERNETES_")},
            "FELIX_BPFENABLED": str(network.get("linuxDataplane") == "BPF").lower(),
            "CGROUP": felix.get("cgroupV2Path", ""),
        }
        agent = {"hostNetwork": True, "tolerations": [{"operator": "Exists"}]}
        await _keep(view, installation, DAEMON_SET, "node", agent, variables)
        tolerations = [
            {"key": "node-role.kubernetes.io/control-plane", "effect": "NoSchedule"},
            *installation["spec"].get("controlPlaneTolerations", []),
        ]
        placed = {"tolerations": tolerations}
        await _keep(view, installation, DEPLOYMENT, "kube-controllers", placed, {})


def _trouble(network: Manifest, felix: Manifest, view: View, container: Container) -> str:
    has_endpoint = "KUBERNETES_SERVICE_HOST" in container.environment
    if "bpfEnabled" in felix:
        return "Unable to set bpfEnabled: it has been set by someone else"
    if network.get("kubeProxyManagement") == "Enabled" and not view.machines.kube_proxy:
        return "failed to get kube-proxy: not found"
    if network.get("bpfNetworkBootstrap") == "Enabled" and has_endpoint:
        return "bpfNetworkBootstrap cannot be combined with kubernetes-services-endpoint"
    return ""


async def _keep(
    view: View,
    installation: Manifest,
    kind: Kind,
    part: str,
    pod: Manifest,
    variables: dict[str, str],
) -> None:
    name, registry = f"calico-{part}", installation["spec"].get("registry", "quay.io/")
    container = {
        "name": name,
        "image": f"{registry}calico/{part}:{_VERSION}",
        "env": [{"name": key, "value": value} for key, value in variables.items()],
    }
    labels = {"k8s-app": name}
    template = {"metadata": {"labels": labels}, "spec": pod | {"containers": [container]}}
    revision = {_REVISION: hashlib.sha256(json.dumps(template).encode()).hexdigest()}
    metadata = {"labels": labels, "annotations": revision} | _INSTALLATION.owning(installation)
    spec = {"selector": {"matchLabels": labels}, "template": template}
    wanted = kind.new(name, _HOME, metadata=metadata, spec=spec)
    found = await view.ensure(kind, wanted)
    if found["metadata"]["annotations"].get(_REVISION) != revision[_REVISION]:
        await view.patch(kind, found, wanted)
