"""Finding a file or a folder that the config names, whatever text stands in for its name."""

import os.path
import re
from pathlib import Path

from cluster.spec.problems import Problem, Refused

_FILE_NAME = re.compile(r"[\w./@+~ -]{1,200}\.(ya?ml|json|pem|crt|cer|txt)")
_YAML = re.compile(r"\s*[{\[]|.*: ", re.DOTALL)


def shown(name: str) -> str:
    """Quote only what is plainly a file's name. Other text may be a patch or a key, pasted in."""
    return repr(str(name)) if _FILE_NAME.fullmatch(name) else "of that name"


def named_file(folder: Path, name: str) -> Path:
    """Return the file, or raise Refused. A device or a pipe is none: reading it might not end."""
    # Unlike Path's method, this takes a NUL or an overlong name for a file that is not there.
    if os.path.isfile(folder / name):  # noqa: PTH113
        return folder / name
    if _YAML.match(name):
        remedy = "Text on one line is taken for a file's name. If it is YAML, remove its quotes."
    else:
        remedy = "Name a file, relative to the config's folder."
    raise Refused(Problem(f"there is no file {shown(name)}, so it cannot be read.", remedy))
