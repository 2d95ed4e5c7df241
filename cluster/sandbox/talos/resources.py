"""The COSI resources behind `talosctl get`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime

import yaml
from google.protobuf.json_format import MessageToDict
from google.protobuf.message import Message
from grpclib import GRPCError, Status

from cluster.sandbox.talos import api_pb2 as api
from cluster.sandbox.talos.node import Node


@dataclass(frozen=True)
class Entry:
    id: str
    spec: Message
    yaml_spec: object
    version: int = 1
    updated: datetime | None = None


@dataclass(frozen=True)
class Kind:
    type: str
    namespace: str
    aliases: tuple[str, ...]
    entries: Callable[[Node], Iterator[Entry]]
    columns: tuple[tuple[str, str], ...] = ()
    annotations: tuple[tuple[str, str], ...] = ()
    sensitive: bool = False


def _definitions(_: Node) -> Iterator[Entry]:
    for kind in _KINDS:
        plural, *group = kind.type.lower().split(".")
        qualified = [".".join([plural, *group[:length]]) for length in range(len(group))]
        singular = kind.type.partition(".")[0].removesuffix("s").replace("Statuse", "Status")
        spec = api.DefinitionSpec(
            resource_type=kind.type,
            display_type=singular,
            default_namespace=kind.namespace,
            aliases=[singular.lower(), *kind.aliases],
            all_aliases=[singular.lower(), *kind.aliases, *qualified],
            print_columns=[api.DefinitionSpec.Column(name=n, json_path=p) for n, p in kind.columns],
            sensitive=kind.sensitive,
        )
        yield Entry(kind.type.lower(), spec, MessageToDict(spec))


def _machine_configs(node: Node) -> Iterator[Entry]:
    """`persistent` is ahead of the active config after `staged`, and behind it during `try`."""
    texts = {"persistent": node.disk.machine_config, "v1alpha1": node.config and node.config.text}
    for name, text in texts.items():
        if text:
            spec = api.MachineConfigSpec(yaml=text.encode())
            yield Entry(name, spec, text, max(node.config_revision, 1), node.configured_at)


def _extensions(node: Node) -> Iterator[Entry]:
    """The sandbox has no catalogue of extensions, so they carry the version of Talos."""
    image = node.image
    listed = [(name.rpartition("/")[2], image.version, "Sidero Labs") for name in image.extensions]
    listed.append(("schematic", image.schematic, "Image Factory"))
    for index, (name, version, author) in enumerate(listed):
        metadata = api.ExtensionSpec.Metadata(name=name, version=version, author=author)
        spec = api.ExtensionSpec(image=f"{index}.sqsh", metadata=metadata)
        yield Entry(str(index), spec, MessageToDict(spec))


_KINDS = (
    Kind("ResourceDefinitions.meta.cosi.dev", "meta", ("api-resources", "rd", "rds"), _definitions),
    Kind(
        "MachineConfigs.config.talos.dev",
        "config",
        ("mc", "mcs"),
        _machine_configs,
        annotations=(("talos.dev/yaml-spec", "1"),),
        sensitive=True,
    ),
    Kind(
        "ExtensionStatuses.runtime.talos.dev",
        "runtime",
        ("extensions",),
        _extensions,
        columns=(("Name", "{.metadata.name}"), ("Version", "{.metadata.version}")),
    ),
)


def list_resources(node: Node, namespace: str, type_: str, is_admin: bool) -> list[api.Resource]:
    kind = next((kind for kind in _KINDS if kind.type == type_), None)
    if kind is None:
        raise GRPCError(Status.PERMISSION_DENIED, f'resource type "{type_}" is not supported')
    if kind.sensitive and not is_admin:
        raise GRPCError(Status.PERMISSION_DENIED, "not authorized")
    entries = kind.entries(node) if namespace == kind.namespace else ()
    return [_resource(node, kind, entry) for entry in entries]


def _resource(node: Node, kind: Kind, entry: Entry) -> api.Resource:
    metadata = api.Resource.Metadata(
        namespace=kind.namespace,
        type=kind.type,
        id=entry.id,
        version=str(entry.version),
        phase="running",
        created=node.booted_at,
        updated=entry.updated or node.booted_at,
        annotations=dict(kind.annotations),
    )
    yaml_spec = yaml.safe_dump(entry.yaml_spec, default_style=_style(entry), sort_keys=False)
    spec = api.Resource.Spec(proto_spec=entry.spec.SerializeToString(), yaml_spec=yaml_spec)
    return api.Resource(metadata=metadata, spec=spec)


def _style(entry: Entry) -> str | None:
    return "|" if isinstance(entry.yaml_spec, str) else None
