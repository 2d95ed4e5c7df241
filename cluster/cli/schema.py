"""`schema`: write what is generated from the config's models."""

from pathlib import Path

from cluster.spec.reference import with_tables
from cluster.spec.schema import schema_files

_REFERENCE = Path("docs/config.md")


def schema() -> None:
    """Write the editors' JSON Schemas, and the tables of docs/config.md if it is here."""
    for name, text in schema_files().items():
        Path(name).write_text(text, encoding="utf-8")
        print(f"Wrote {name}")
    if _REFERENCE.exists():
        _REFERENCE.write_text(with_tables(_REFERENCE.read_text("utf-8")), "utf-8")
        print(f"Wrote the tables of {_REFERENCE}")
