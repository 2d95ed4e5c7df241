"""Proxmox's own API schemas, and what they have against a call.

The schemas are AGPL, so they lie beside the project. The formats that they only name, such as
`pve-volume-id`, are Perl code, and are not checked.
"""

import functools
import json
import re

from tests.support import SHARED

FOLDER = SHARED / "data" / "proxmox-api"
VERSIONS = ("8.4", "9.1")
ABSENT = None if FOLDER.is_dir() else f"Proxmox's API schemas are not in {FOLDER}"

# The product asks for these on 8.4 too, and expects the 501.
_SINCE_9 = ("/cluster/ha/rules", "/cluster/sdn/fabrics/all")
_HIDDEN = "<hidden>"
_SPELLINGS = {
    "boolean": r"(?i:[01]|on|off|yes|no|true|false)",
    "integer": r"[+-]?\d+",
    "number": r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?",
}


def faults(method, path, params):
    """Return a line for each fault that either version finds in the call."""
    return [
        f"{method} {path} on {version}: {fault}"
        for version in VERSIONS
        if not (version == "8.4" and path.startswith(_SINCE_9))
        for fault in _of_call(version, method, path, params)
    ]


@functools.cache
def _routes(version):
    """A fixed name wins over a parameter, and only a volume's name may hold a slash."""
    schema = json.loads((FOLDER / f"pve-{version}.json").read_text())
    return [
        (re.sub(r"{(\w+)}", r"(?P<\1>[^/]+)", path.replace("{volume}", "(?P<volume>.+)")), methods)
        for path, methods in sorted(schema.items(), key=lambda each: each[0].count("{"))
    ]


@functools.cache
def _find(version, path):
    for pattern, methods in _routes(version):
        if found := re.fullmatch(pattern, path.rstrip("/")):
            return methods, found.groupdict()
    return {}, {}


def _of_call(version, method, path, params):
    methods, in_path = _find(version, path)
    if method not in methods:
        yield "no such route" if not methods else "no such method"
        return
    if not methods[method].get("allowtoken", 1):
        yield "not for tokens"
    known = methods[method]["parameters"].get("properties", {})
    yield from _of_fields(params | in_path, known)


def _of_fields(given, known):
    for name, value in given.items():
        field = known.get(name) or known.get(re.sub(r"\d+$", "[n]", name))
        if field is None:
            yield f"`{name}` is unknown"
            continue
        if (needed := field.get("requires")) and needed not in given:
            yield f"`{name}` needs `{needed}`"
        if value != _HIDDEN:
            yield from (f"`{name}`: {fault}" for fault in _of_value(value, field))
    for name, field in known.items():
        if not (name in given or field.get("optional") or "alias" in field):
            yield f"`{name}` is missing"


def _of_value(value, field):
    kind = field.get("type")
    if kind == "array":
        yield from _of_value(value, field["items"])
    elif kind in _SPELLINGS and not re.fullmatch(_SPELLINGS[kind], value):
        yield f"{value!r} is no {kind}"
    elif kind in ("integer", "number"):
        least, most = float(field.get("minimum", "-inf")), float(field.get("maximum", "inf"))
        if not least <= float(value) <= most:
            yield f"{value} is out of range"
    elif "enum" in field and value not in field["enum"]:
        yield f"{value!r} is none of the choices"
    elif not field.get("minLength", 0) <= len(value) <= field.get("maxLength", len(value)):
        yield f"{value!r} is too long or too short"
    elif "pattern" in field and not re.fullmatch(_from_perl(field["pattern"]), value):
        yield f"{value!r} does not match the pattern"
    elif isinstance(field.get("format"), dict):
        yield from _of_property_string(value, field["format"])


def _of_property_string(text, known):
    default_key = next((name for name, field in known.items() if field.get("default_key")), "")
    given = {}
    for part in filter(None, text.split(",")):
        name, value = part.split("=", 1) if "=" in part else (default_key, part)
        field = known.get(name, {})
        if "keyAlias" in field:
            given[field["keyAlias"]] = name
        name = field.get("alias", name)
        if name in given or not value:
            yield f"`{name}` is empty, or given twice"
        given[name] = value
    yield from _of_fields(given, known)


def _from_perl(pattern):
    """Perl writes a nested expression's flags as `(?^i:`."""
    return pattern.replace("(?^", "(?")
