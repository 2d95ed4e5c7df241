"""Reading a whole machine config back."""

from typing import Any

from cluster.spec.freeform import at
from cluster.spec.source import parse_source
from cluster.spec.versions import Version

KUBERNETES_IMAGES = (
    "machine.kubelet.image",
    "cluster.apiServer.image",
    "cluster.controllerManager.image",
    "cluster.scheduler.image",
)
_KEYS_READ_AT_BOOT = (
    "machine.disks",
    "machine.env",
    "machine.files",
    "machine.systemDiskEncryption",
    "machine.udev",
    "cluster.etcd.advertisedSubnets",
    "cluster.etcd.extraArgs",
    "cluster.etcd.image",
    "cluster.etcd.listenSubnets",
)
# containerd pulls the images of pods with the logins and CA roots that it started with.
_KINDS_READ_AT_BOOT = (
    "EnvironmentConfig",
    "RegistryAuthConfig",
    "TrustedRootsConfig",
    "VolumeConfig",
)
_DEFAULT_METRIC = "1024"


class MachineConfig:
    """A parsed machine config, in which every scalar is text."""

    def __init__(self, text: str) -> None:
        self._documents: list[dict[str, Any]] = parse_source(text, "machine config").documents

    def of_kind(self, kind: str | None) -> list[dict[str, Any]]:
        return [document for document in self._documents if document.get("kind") == kind]

    def get(self, key: str) -> Any:
        """Return the value at a dotted key of the main document, the one without a kind."""
        return at(next(iter(self.of_kind(None)), None), key)

    def version_of(self, image_key: str) -> Version | None:
        tag = (self.get(image_key) or "").partition("@")[0].rpartition(":")[2]
        version = tag.removesuffix("-fat").removesuffix("-slim")
        return Version.parse(version) if Version.is_valid(version) else None

    @property
    def hostname(self) -> str | None:
        return next((each.get("hostname") for each in self.of_kind("HostnameConfig")), None)

    @property
    def read_at_boot(self) -> list[Any]:
        """What a node accepts while it runs, and acts on only when it next boots."""
        registries = self.get("machine.registries.config") or {}
        logins = {host: auth for host, each in registries.items() if (auth := at(each, "auth"))}
        return [*map(self.get, _KEYS_READ_AT_BOOT), *map(self.of_kind, _KINDS_READ_AT_BOOT), logins]

    @property
    def gateways(self) -> set[str]:
        """The gateways of the IPv4 default routes that have the main table and the usual metric."""
        return {
            route["gateway"]
            for link in self.of_kind("LinkConfig")
            for route in link.get("routes") or ()
            if "." in route.get("gateway", "")
            and route.get("destination", "0.0.0.0/0") == "0.0.0.0/0"
            and route.get("table", "main") == "main"
            and route.get("metric", _DEFAULT_METRIC) == _DEFAULT_METRIC
        }

    @property
    def encrypted_volumes(self) -> set[str]:
        """The names of the system's own volumes that are encrypted."""
        named = {each["name"] for each in self.of_kind("VolumeConfig") if each.get("encryption")}
        return named | {name.upper() for name in self.get("machine.systemDiskEncryption") or ()}

    @property
    def encryption(self) -> str | None:
        """The key of the STATE volume, as the config's `encryption` names it."""
        volumes = (each for each in self.of_kind("VolumeConfig") if each["name"] == "STATE")
        kinds = {
            kind for each in volumes for key in at(each, "encryption.keys") or () for kind in key
        }
        return "tpm" if "tpm" in kinds else "node-id" if "nodeID" in kinds else None

    @property
    def mtus(self) -> dict[str, str]:
        return {link["name"]: link["mtu"] for link in self.of_kind("LinkConfig") if "mtu" in link}

    @property
    def is_worker(self) -> bool:
        return bool(self.get("machine.type") == "worker")

    @property
    def kubernetes_versions(self) -> frozenset[Version]:
        keys = KUBERNETES_IMAGES[:1] if self.is_worker else KUBERNETES_IMAGES
        return frozenset(filter(None, map(self.version_of, keys)))
