"""What a stand-in for a Pulumi resource plugin is made of.

    class Widget(Resource[Client]):
        args = "WidgetArgs"                 # in the SDK; gives the valid keys and types
        replace_on = ("size",)
        sensitive = ("login.key",)

        def create(self, inputs: Props) -> tuple[str, Props]:
            return self.client.make(inputs["size"]), inputs

    class Widgets(Provider[Client]):
        sdk = "pulumi_widgets"
        resources = {"widgets:index:Widget": Widget}

        def configure(self, config: Props) -> Client:
            return Client(config["url"])

    if __name__ == "__main__":
        serve(Widgets())                    # from cluster.sandbox.plugins.base_server

Methods run on many threads and may block. They take and return plain values under camelCase
keys. Secrets arrive unwrapped, and are wrapped again wherever they return under the same path.
`check`, `diff` and `preview` may meet UNKNOWN at any depth. Raise PluginError to fail.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from cluster.sandbox.plugins.base_values import (
    UNKNOWN,
    Props,
    changed_paths,
    has_unknowns,
    is_under,
)

__all__ = [
    "UNKNOWN",
    "Function",
    "PartialFailure",
    "PluginError",
    "Props",
    "Provider",
    "Resource",
    "Stored",
    "changed_paths",
    "has_unknowns",
    "is_under",
]

Client = TypeVar("Client")


class PluginError(Exception):
    """A failure that Pulumi shows as it is worded."""


class PartialFailure(PluginError):
    """A create or update that failed, but left something that the state must record."""

    def __init__(self, message: str, resource_id: str, outputs: Props) -> None:
        super().__init__(message)
        self.resource_id = resource_id
        self.outputs = outputs


@dataclass(frozen=True)
class Stored:
    """A resource as the state has it."""

    id: str
    inputs: Props
    outputs: Props


class Resource(ABC, Generic[Client]):
    """One resource type. An instance serves a single request."""

    args: ClassVar[str | None]
    """The Args class, by its path within the SDK: `machine.SecretsArgs`. None admits any input."""
    replace_on: ClassVar[tuple[str, ...]] = ()
    """Paths such as `disks[*].fileId`, at or under which a change means replacement."""
    sensitive: ClassVar[tuple[str, ...]] = ()
    """Paths that the real schema marks sensitive: secret, even if given in the clear."""
    computed: ClassVar[tuple[str, ...]] = ()
    """Top-level outputs that are unknown until the resource exists."""
    delete_before_replace: ClassVar[bool] = False
    schema_version: ClassVar[int] = 0
    """The version of the Terraform schema. The real plugin cannot read a state that lacks it."""

    def __init__(self, client: Client, name: str, ignored: tuple[str, ...] = ()) -> None:
        self.client = client
        self.name = name
        self.ignored = ignored
        """The paths in `ignore_changes`, during diff, preview and update."""

    def check(self, old_inputs: Props, inputs: Props) -> Props:
        """Validate, and add defaults. Keys and types have been checked."""
        return inputs

    def diff(self, old: Stored, inputs: Props) -> list[str]:
        """The paths that changed. Those in `ignore_changes` are dropped afterwards."""
        return changed_paths(old.inputs, inputs)

    def replaces(self, path: str, old: Stored, inputs: Props) -> bool:
        return any(is_under(path, trigger) for trigger in self.replace_on)

    def preview(self, old: Stored | None, inputs: Props) -> Props:
        """The outputs to expect from a create (`old` is None) or an update."""
        known = old.outputs if old else {}
        return {key: known.get(key, UNKNOWN) for key in self.computed} | inputs

    @abstractmethod
    def create(self, inputs: Props) -> tuple[str, Props]:
        """Return the id and the outputs."""

    def read(self, old: Stored) -> Stored | None:
        """Refresh. None means that the resource is gone."""
        return old

    def update(self, old: Stored, inputs: Props) -> Props:
        """Return the outputs."""
        return old.outputs | inputs

    def delete(self, old: Stored) -> None:
        return None


class Function(ABC, Generic[Client]):
    """One invoke. The SDK has no Args class for these, so each names its keys."""

    arguments: ClassVar[Mapping[str, str | None]]
    """Each valid key, with the SDK's Args class for it if it holds an object."""
    sensitive: ClassVar[tuple[str, ...]] = ()

    def __init__(self, client: Client) -> None:
        self.client = client

    @abstractmethod
    def invoke(self, arguments: Props) -> Props: ...


class Provider(ABC, Generic[Client]):
    sdk: ClassVar[str]
    """The installed Python package, which gives the version and the Args classes."""
    resources: Mapping[str, type[Resource[Any]]]
    """By type token."""
    functions: Mapping[str, type[Function[Any]]] = {}

    @abstractmethod
    def configure(self, config: Props) -> Client:
        """Make what resources and functions get as `self.client`, from the decoded config."""

    def resource_type(self, token: str) -> type[Resource[Any]]:
        if token not in self.resources:
            raise PluginError(f"the sandbox does not simulate the resource type {token}")
        return self.resources[token]

    def config_replaces(self, key: str, old: Props, new: Props) -> bool:
        """Whether this changed key replaces the provider, and so all of its resources."""
        return False
