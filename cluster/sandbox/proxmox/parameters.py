"""The types of API parameters, and Proxmox's `key=value,…` property strings."""

import re
from collections.abc import Callable, Mapping

from cluster.sandbox.proxmox.errors import BadParameters

Type = Callable[[str], str]
"""Returns a value as Proxmox keeps it, or raises ValueError with Proxmox's complaint."""

KIB, MIB, GIB, TIB = 1 << 10, 1 << 20, 1 << 30, 1 << 40
_UNITS = {"T": TIB, "G": GIB, "M": MIB, "K": KIB, "": 1}
_UNKNOWN = "property is not defined in schema and the schema does not allow additional properties"


def text(value: str) -> str:
    return value


def boolean(value: str) -> str:
    if value not in ("0", "1"):
        raise ValueError(f"type check ('boolean') failed - got '{value}'")
    return value


def switch(value: str) -> str:
    """A boolean inside a property string, where words are understood too."""
    words = {"on": "1", "yes": "1", "true": "1", "off": "0", "no": "0", "false": "0"}
    return boolean(words.get(value.lower(), value))


def integer(minimum: int = 0, maximum: int | None = None) -> Type:
    def check(value: str) -> str:
        if not re.fullmatch(r"[+-]?\d+", value):
            raise ValueError(f"type check ('integer') failed - got '{value}'")
        if int(value) < minimum:
            raise ValueError(f"value must have a minimum value of {minimum}")
        if maximum is not None and int(value) > maximum:
            raise ValueError(f"value must have a maximum value of {maximum}")
        return str(int(value))

    return check


def one_of(words: str) -> Type:
    def check(value: str) -> str:
        if value not in words.split():
            listed = ", ".join(words.split())
            raise ValueError(f"value '{value}' does not have a value in the enumeration '{listed}'")
        return value

    return check


def matching(pattern: str, complaint: str = "value does not match the regex pattern") -> Type:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(complaint)
        return value

    return check


vmid = integer(100, 999_999_999)


def validate(
    given: Mapping[str, str], required: Mapping[str, Type], optional: Mapping[str, Type]
) -> dict[str, str]:
    errors = dict.fromkeys(required.keys() - given, "property is missing and it is not optional")
    valid = {}
    for key, value in given.items():
        check = required.get(key) or optional.get(key)
        if check is None:
            errors[key] = _UNKNOWN
            continue
        try:
            valid[key] = check(value)
        except ValueError as complaint:
            errors[key] = str(complaint)
    if errors:
        raise BadParameters(errors)
    return valid


def validate_properties(given: Mapping[str, str], types: Mapping[str, Type]) -> dict[str, str]:
    try:
        return validate(given, {}, types)
    except BadParameters as bad:
        details = "".join(f"\n{key}: {why}" for key, why in bad.errors.items())
        raise ValueError(f"invalid format - format error{details}") from None


def split_list(value: str) -> list[str]:
    return [item for item in re.split(r"[,;\s]+", value) if item]


def parse_properties(value: str, default_key: str = "") -> dict[str, str]:
    properties: dict[str, str] = {}
    for part in filter(str.strip, value.split(",")):
        key, separator, setting = part.partition("=")
        if not separator:
            key, setting = default_key, part
        if not key:
            raise ValueError("invalid format - value without key, but schema has no default key")
        if key in properties:
            raise ValueError(f"invalid format - duplicate key in comma-separated list: {key}")
        properties[key] = setting
    return properties


def print_properties(properties: Mapping[str, str], default_key: str = "") -> str:
    first = [properties[default_key]] if default_key in properties else []
    rest = [f"{key}={properties[key]}" for key in sorted(properties) if key != default_key]
    return ",".join(first + rest)


def parse_size(size: str) -> int:
    number = size.rstrip("KMGT")
    return int(float(number) * _UNITS[size[len(number) :]])


def print_size(size_bytes: int) -> str:
    return next(f"{size_bytes // n}{unit}" for unit, n in _UNITS.items() if size_bytes % n == 0)
