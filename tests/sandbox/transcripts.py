"""What a real Talos node answered, from a folder that lies beside the project."""

import json
import re
from dataclasses import dataclass

import pytest

from tests.support import SHARED

FOLDER = SHARED / "data/talos-node"
needs_transcripts = pytest.mark.skipif(
    not FOLDER.is_dir(), reason="the transcripts of a real Talos node are not on this machine"
)

_EXCHANGE = re.compile(
    r"^\$ talosctl --endpoints \S+ --nodes \S+ ([^\n]*)\n\[exit (\d+)\]\n"
    r"--- stdout\n(.*?)--- stderr\n(.*?)(?=^\$ |^--- node console|\Z)",
    re.MULTILINE | re.DOTALL,
)


@dataclass(frozen=True)
class Answer:
    returncode: int
    stdout: str
    stderr: str


def answers(number, command, network="192.0.2."):
    """Return the answers to a command in one transcript, moved to the tests' own network."""
    (file,) = FOLDER.glob(f"{number}-*.txt")
    text = file.read_text().replace("10.0.0.", network)
    found = [
        Answer(int(status), stdout, stderr)
        for asked, status, stdout, stderr in _EXCHANGE.findall(text)
        if asked == command
    ]
    assert found, f"{file.name} has no `{command}`"
    return found


def specs(answer):
    objects = json.loads("[" + answer.stdout.replace("}\n{", "},{") + "]")
    return {each["metadata"]["id"]: each["spec"] for each in objects}
