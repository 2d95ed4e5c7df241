"""The user's Talos patches, read from the config or from files beside it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cluster.spec.named_files import named_file
from cluster.spec.problems import Refused, refuse_errors
from cluster.spec.source import KeyPath, Source, parse_source, read_source


@dataclass(frozen=True)
class Patch:
    documents: tuple[dict[str, Any], ...]
    path: KeyPath
    file: str | None = None
    """The file as the config names it, for a patch that is not inline."""


def read_patch(entry: Any, path: KeyPath, config: Source, folder: Path) -> Patch:
    if isinstance(entry, dict):
        return Patch((entry,), path)
    # talosctl marks files with `@`, and people bring the habit along.
    file = None if "\n" in entry else str(entry).removeprefix("@")
    try:
        if file is None:
            source = parse_source(entry, "the patch")
        else:
            source = read_source(named_file(folder, file))
        refuse_errors(source.problems)
    except Refused as refusal:
        raise Refused(*config.citing(path, refusal.problems)) from None
    if not source.documents or not all(isinstance(each, dict) for each in source.documents):
        raise Refused(
            config.problem(
                path,
                f"{source.name} is not a strategic merge patch.",
                "Write one or more YAML mappings. Talos 1.12 and later take no JSON 6902 patches.",
            )
        )
    return Patch(tuple(source.documents), path, file)
