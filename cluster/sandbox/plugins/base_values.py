"""Pulumi's property values: their wire format, secrets, unknowns and paths."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import Any

from google.protobuf import json_format
from google.protobuf.struct_pb2 import Struct

Props = dict[str, Any]

UNKNOWN = "04da6b54-80e4-46f7-96ec-b56ff0331ba9"

# The engine has a marker for each type of unknown; they all mean the same to us.
_UNKNOWNS = {
    UNKNOWN,
    "1c4a061d-8072-4f0a-a4cb-0ff528b18fe7",
    "3eeb2bf0-c639-47a8-9e75-3b44932eb421",
    "6a19a0b0-7e62-4c92-b797-7f8e31da9cc2",
    "dd056dcd-154b-4c76-9bd3-c8f88648b5ff",
}
_KIND = "4dabf18193072939515e22adb298388d"
_SECRET = "1b47061264138c4ac30d75fd1eb44270"


def decode(struct: Struct) -> Props:
    """Plain values: secrets unwrapped, whole numbers as int."""
    plain: Props = _plain(json_format.MessageToDict(struct))
    return plain


def secret_paths(*structs: Struct) -> set[str]:
    return {path for struct in structs for path in _secrets(json_format.MessageToDict(struct), "")}


def encode(props: Props, secrets: Iterable[str] = ()) -> Struct:
    """The wire form, with the values at those paths wrapped as secrets."""
    struct = Struct()
    struct.update(_wrapped(props, "", tuple(secrets)))
    return struct


def has_unknowns(value: object) -> bool:
    return value == UNKNOWN or any(has_unknowns(child) for _, child in children(value, ""))


def child_path(path: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{path}[{key}]"
    if not re.fullmatch(r"\w+", key):
        escaped = key.replace('"', '\\"')
        return f'{path}["{escaped}"]'
    return f"{path}.{key}" if path else key


def children(value: object, path: str) -> Iterator[tuple[str, Any]]:
    """The paths and values directly inside an object or a list."""
    if isinstance(value, dict):
        yield from ((child_path(path, key), child) for key, child in value.items())
    elif isinstance(value, list):
        yield from ((child_path(path, index), child) for index, child in enumerate(value))


def is_under(path: str, ancestor: str, *, wildcards: bool = True) -> bool:
    """Whether `path` is `ancestor` or lies inside it. `[*]` stands for any index."""
    return _prefix(ancestor, wildcards).match(path) is not None


def changed_paths(old: object, new: object, path: str = "") -> list[str]:
    """The deepest paths at which two values differ. An absent key equals null."""
    if not (isinstance(old, dict | list) and type(old) is type(new)):
        return [] if old == new and new != UNKNOWN else [path]
    olds, news = dict(children(old, path)), dict(children(new, path))
    return [
        changed
        for child in olds | news
        for changed in changed_paths(olds.get(child), news.get(child), child)
    ]


def value_at(value: object, wanted: str, path: str = "") -> Any:
    """The value at a path, or None."""
    if path == wanted:
        return value
    for inner, child in children(value, path):
        if is_under(wanted, inner, wildcards=False):
            return value_at(child, wanted, inner)
    return None


@functools.cache
def _prefix(path: str, wildcards: bool) -> re.Pattern[str]:
    pattern = re.escape(path)
    if wildcards:
        pattern = pattern.replace(re.escape("[*]"), r"\[\d+\]")
    return re.compile(pattern + r"(?=$|[.\[])")


def _is_secret(value: object) -> bool:
    return isinstance(value, dict) and value.get(_KIND) == _SECRET


def _plain(value: Any) -> Any:
    if _is_secret(value):
        return _plain(value.get("value"))
    if isinstance(value, dict):
        return {key: _plain(child) for key, child in value.items()}
    if isinstance(value, list):
        return [_plain(child) for child in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return UNKNOWN if value in _UNKNOWNS else value


def _secrets(value: object, path: str) -> Iterator[str]:
    if _is_secret(value):
        yield path
    else:
        for inner, child in children(value, path):
            yield from _secrets(child, inner)


def _wrapped(value: Any, path: str, secrets: tuple[str, ...]) -> Any:
    if value is not None and any(is_under(path, secret) for secret in secrets):
        return {_KIND: _SECRET, "value": _wrapped(value, path, ())}
    if isinstance(value, dict):
        return {key: _wrapped(item, child_path(path, key), secrets) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_wrapped(item, child_path(path, at), secrets) for at, item in enumerate(value)]
    return value
