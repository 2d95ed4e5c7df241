"""Every key of a file, by the name that the reference gives it."""

from collections.abc import Iterator
from typing import Any, get_args, get_origin

from pydantic.fields import FieldInfo

from cluster.spec.addons import Addon
from cluster.spec.config import Config, ControlPlanePool, Node, Pool, Settings
from cluster.spec.fields import Model
from cluster.spec.versions import Versions


def config_keys() -> dict[str, FieldInfo]:
    """What pools and nodes share is listed once, and so is what all add-ons share."""
    keys = _keys(Addon, "addons.<add-on>.") | _keys(Config, "") | _keys(Pool, "<pool>.")
    return keys | _keys(ControlPlanePool, "controlplane.", Pool) | _keys(Node, "<node>.", Settings)


def versions_keys() -> dict[str, FieldInfo]:
    return _keys(Versions, "")


def model_in(annotation: Any) -> tuple[type[Model] | None, int]:
    """The model in a field's type, and how many mappings or lists lie around it."""
    if isinstance(annotation, type) and issubclass(annotation, Model):
        return annotation, 0
    for argument in get_args(annotation):
        inner, depth = model_in(argument)
        if inner:
            return inner, depth + (get_origin(annotation) in (dict, tuple))
    return None, 0


def _keys(model: type[Model], prefix: str, besides: type[Model] = Model) -> dict[str, FieldInfo]:
    return dict(_walk(model, prefix, besides))


def _walk(model: type[Model], prefix: str, besides: type[Model]) -> Iterator[tuple[str, FieldInfo]]:
    for key, field in model.by_key().items():
        if key in besides.by_key():
            continue
        inner, depth = model_in(field.annotation)
        # A block that is always there is no key of its own: it cannot be added or removed.
        if not inner or depth or field.default is None:
            yield prefix + key, field
        if inner and not issubclass(inner, Settings):
            entry = "[]" if get_origin(field.annotation) is tuple else ".<name>" * depth
            shared = Addon if issubclass(inner, Addon) and not depth else Model
            yield from _walk(inner, f"{prefix}{key}{entry}.", shared)
