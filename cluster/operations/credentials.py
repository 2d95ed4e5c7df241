"""The files with which talosctl and kubectl reach the cluster."""

from pathlib import Path

from cluster.clients.private import write_private
from cluster.clients.stack import PulumiStack
from cluster.spec.problems import Problem, Refused

_OUTPUTS = ("talosconfig", "kubeconfig")


def write_credentials(stack: PulumiStack, folder: Path) -> list[Path]:
    outputs = stack.outputs()
    files = {folder / name: outputs[name] for name in _OUTPUTS if outputs.get(name)}
    if not files:
        raise Refused(Problem("the stack has no cluster yet.", "Run `just up` first."))
    for path, text in files.items():
        write_private(path, text)
    return list(files)
