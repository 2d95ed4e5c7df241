"""YAML that we pass on without a model: Talos patches and Helm values."""

import re
from typing import Any

import yaml

from cluster.spec.source import Unquoted

_OCTAL = re.compile(r"[-+]?0o?[0-7]+$")
_INTEGER = re.compile(r"[-+]?(0|[1-9][0-9_]*|0x[0-9a-fA-F]+|0b[01]+)$")
_FLOAT = re.compile(r"[-+]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][-+]?[0-9]+)?$")
_BOOLEANS = {"true": True, "false": False}
_HELM_BOOLEANS = _BOOLEANS | {"yes": True, "on": True, "no": False, "off": False}


def as_talos_reads(tree: Any) -> Any:
    """Type unquoted scalars as Talos does: `off` is a word."""
    return _typed(tree, _BOOLEANS)


def as_helm_reads(tree: Any) -> Any:
    """Type unquoted scalars as Helm does: `off` is false."""
    return _typed(tree, _HELM_BOOLEANS)


def _typed(tree: Any, booleans: dict[str, bool]) -> Any:
    if isinstance(tree, dict):
        return {key: _typed(value, booleans) for key, value in tree.items()}
    if isinstance(tree, list):
        return [_typed(item, booleans) for item in tree]
    if not isinstance(tree, Unquoted):
        return tree
    if tree.lower() in booleans:
        return booleans[tree.lower()]
    if _OCTAL.match(tree):
        return int(tree, 8)
    if _INTEGER.match(tree):
        return int(tree.replace("_", ""), 0)
    # 1.30 is a version more often than a number, and would lose its zero.
    if _FLOAT.match(tree) and str(float(tree)) == tree:
        return float(tree)
    return str(tree)


class _Dumper(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # Go reads these as numbers or booleans although PyYAML would leave them unquoted.
    ambiguous = _OCTAL.match(text) or _FLOAT.match(text) or text.lower() in ("y", "n")
    style = "|" if "\n" in text else "'" if ambiguous else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def to_yaml(*documents: Any) -> str:
    """Write documents so that text stays text for Go's readers too."""
    return yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=1 << 16)
