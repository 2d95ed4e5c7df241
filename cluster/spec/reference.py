"""The tables of docs/config.md, from the models' descriptions and the verdicts.

The page marks each table's place with the prefixes that it lists. A key goes to the table with
the longest prefix that fits it.
"""

import json
import re
from collections.abc import Mapping
from typing import Any, Literal, get_args, get_origin

from pydantic.fields import FieldInfo

from cluster.spec.keys import config_keys, versions_keys
from cluster.spec.schema import written_default
from cluster.spec.verdicts import CONFIG_VERDICTS, VERSIONS_VERDICTS, Verdict

_TABLE = re.compile(r"<!-- generated: (.*?) -->\n.*?<!-- end -->", re.DOTALL)
_TOP_LEVEL, _VERSIONS = "top level", "versions.yaml"
_HEAD = ("| Key | Default | Meaning | Edited |", "|---|---|---|---|")


def with_tables(page: str) -> str:
    prefixes = [prefix for place in _TABLE.findall(page) for prefix in place.split(", ")]

    def home(key: str) -> str:
        fitting = (prefix for prefix in prefixes if key.startswith(f"{prefix}."))
        return max(fitting, key=len, default=_TOP_LEVEL)

    def table(found: re.Match[str]) -> str:
        place = found[1]
        if place == _VERSIONS:
            rows = _rows(versions_keys(), VERSIONS_VERDICTS, "")
        else:
            keys = {k: field for k, field in config_keys().items() if home(k) in place.split(", ")}
            rows = _rows(keys, CONFIG_VERDICTS, f"{place}.")
        return "\n".join([f"<!-- generated: {place} -->", *_HEAD, *rows, "<!-- end -->"])

    return _TABLE.sub(table, page)


def _rows(keys: Mapping[str, FieldInfo], verdicts: Mapping[str, Verdict], prefix: str) -> list[str]:
    rows = (
        (f"`{key.removeprefix(prefix)}`", _default(field), _meaning(field), verdicts.get(key, "?"))
        for key, field in keys.items()
    )
    return ["| " + " | ".join(str(cell).replace("|", r"\|") for cell in row) + " |" for row in rows]


def _default(field: FieldInfo) -> str:
    if field.is_required():
        return "required"
    default = written_default(field)
    if default is None:
        return ""
    return f"`{default if isinstance(default, str) else json.dumps(default)}`"


def _meaning(field: FieldInfo) -> str:
    description, choices = field.description or "", _choices(field.annotation)
    if len(choices) < 2 or all(choice in description for choice in choices):
        return description
    return f"{description} One of {', '.join(f'`{choice}`' for choice in choices)}."


def _choices(annotation: Any) -> list[str]:
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for argument in get_args(annotation) for choice in _choices(argument)]
