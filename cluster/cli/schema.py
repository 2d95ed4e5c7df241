"""`schema`: write what is generated from the config's models."""

from pathlib import Path

from cluster.spec.schema import schema_files


def schema() -> None:
    """Write the editors' JSON Schemas, and the tables of docs/config.md if it is here."""
    for name, text in schema_files().items():
        Path(name).write_text(text, encoding="utf-8")
        print(f"Wrote {name}")
