"""How large the two files may be. A larger one is refused before any work is spent on it."""

from pathlib import Path
from typing import Any

from pydantic import TypeAdapter, ValidationError

from cluster.spec.problems import Refused
from cluster.spec.source import Source, read_source

MOST_MIB = 1
MOST_NODES = 500

_COUNT = TypeAdapter(int)


def read_within_limits(file: Path) -> Source:
    source = read_source(file, MOST_MIB)
    for document in map(_mapping, source.documents):
        pools = [document.get("controlplane"), *_mapping(document.get("workers")).values()]
        if (nodes := sum(map(_size, map(_mapping, pools)))) > MOST_NODES:
            message = f"has {nodes} nodes, and a cluster can have {MOST_NODES}."
            raise Refused(source.problem((), message, "Check each `count`, or split the cluster."))
    return source


def _size(pool: dict[str, Any]) -> int:
    try:
        return len(_mapping(pool.get("nodes"))) or max(_COUNT.validate_python(pool.get("count")), 0)
    except ValidationError:
        return 0


def _mapping(value: Any) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}
