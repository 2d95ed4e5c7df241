"""The repository's own files that the package carries, for `init` and `demo`.

setup.py reads this module without the dependencies, so it imports none.
"""

from pathlib import Path

PROJECT_FILES = (
    ".gitignore",
    "Pulumi.yaml",
    "__main__.py",
    "config.schema.json",
    "just",
    "justfile",
    "renovate.json",
    "versions.schema.json",
    "versions.yaml",
)
"""What every project has."""

FILES = (*PROJECT_FILES, "config/config.yml")
FOLDER_IN_WHEEL = "shipped_project"


def folder() -> Path:
    """The wheel's copy, or else the checkout that this package runs from."""
    package = Path(__file__).resolve().parent
    return package / FOLDER_IN_WHEEL if (package / FOLDER_IN_WHEEL).is_dir() else package.parent
