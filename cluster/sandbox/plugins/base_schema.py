"""Checks inputs against the Args classes of an installed provider SDK."""

import functools
import importlib
import inspect
import json
import threading
import typing
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from pulumi import _types

from cluster.sandbox.plugins.base_values import UNKNOWN, Props, child_path, children

Problem = tuple[str, str]
"""A path, and what is wrong there. Never the value, which may be secret."""

# The SDKs import their modules lazily, which is not safe from several threads at once.
_loading = threading.RLock()


def args_class(sdk: str, name: str) -> type:
    with _loading:
        found: Any = functools.reduce(getattr, name.split("."), importlib.import_module(sdk))
    return typing.cast(type, found)


def problems(value: object, expected: Any, path: str = "") -> Iterator[Problem]:
    """Unknown keys, missing keys and wrong types, at any depth."""
    if value is None or value == UNKNOWN:
        return
    if typing.get_origin(expected) is typing.Union:
        # An Input[T] is a union that starts with T.
        expected = typing.get_args(expected)[0]
    container = typing.get_origin(expected)
    if container in (Sequence, Mapping):
        if not isinstance(value, list if container is Sequence else dict):
            yield path, f"expected {'a list' if container is Sequence else 'an object'}"
            return
        for inner, child in children(value, path):
            yield from problems(child, typing.get_args(expected)[-1], inner)
    elif isinstance(expected, type) and _types.is_input_type(expected):
        yield from _object_problems(value, expected, path)
    elif expected in (str, bool, int, float) and not _is_scalar(value, expected):
        yield path, f"expected a value of type {expected.__name__}"


def unknown_key(path: str, key: str) -> Problem:
    hint = "; keys are camelCase on the wire" if "_" in key else ""
    return child_path(path, key), f"Invalid or unknown key{hint}"


def decode_config(config: Props, args: type) -> Props:
    """A provider's settings, of which all but the strings travel as JSON text."""
    types = _fields(args)[0]
    decoded = {}
    for key, value in config.items():
        if key in ("version", "pluginDownloadURL") or key.startswith("__"):
            continue
        is_json = isinstance(value, str) and types.get(key, str) is not str
        try:
            decoded[key] = json.loads(value) if is_json else value
        except ValueError:
            decoded[key] = value
    return decoded


def _object_problems(value: object, args: type, path: str) -> Iterator[Problem]:
    if not isinstance(value, dict):
        yield path, "expected an object"
        return
    types, required = _fields(args)
    for key, child in value.items():
        if key in types:
            yield from problems(child, types[key], child_path(path, key))
        elif not key.startswith("__"):
            yield unknown_key(path, key)
    for key in required:
        if value.get(key) is None:
            yield child_path(path, key), "Missing required property"


def _is_scalar(value: object, expected: type) -> bool:
    return type(value) is expected or (expected is float and type(value) is int)


@functools.cache
def _fields(args: type) -> tuple[dict[str, Any], list[str]]:
    """The type of each key, and the keys that are required."""
    with _loading:
        wire_names = _types.input_type_py_to_pulumi_names(args)
        required = [
            wire_names[name]
            for name, parameter in inspect.signature(args).parameters.items()
            if parameter.default is parameter.empty and name in wire_names
        ]
        return dict.fromkeys(wire_names.values()) | _types.input_type_types(args), required
