"""A command that changes nothing runs once for the same inputs, and its success is replayed."""

import hashlib
import os
import pickle
import re
import subprocess
import tempfile
from pathlib import Path


def _arguments(command):
    """With what each temporary file holds in place of its name."""
    for argument in command[1:]:
        flag, folder, name = argument.partition(tempfile.gettempdir())
        yield (flag, Path(folder + name).read_bytes()) if folder else argument


def _stack_settings(command):
    """The stacks' files, which stack is selected, and what unlocks it."""
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    files = sorted([*Path.cwd().glob("Pulumi*.yaml"), *home.glob("workspaces/*")])
    variables = sorted(each for each in os.environ.items() if each[0].startswith("PULUMI_"))
    return command, variables, [(file, file.read_bytes()) for file in files]


def _chart_in_this_sandbox(command):
    return command[command.index("helm") :], os.environ["HTTPS_PROXY"]


_INPUTS = {
    r"talosctl (validate|machineconfig patch|version --client)": _arguments,
    r"talosctl gen config .*--with-secrets.*--output-types": _arguments,
    r"talosctl gen secrets --talos-version v1\.6 ": _arguments,
    r"pulumi config --json": _stack_settings,
    r"helm show chart": _chart_in_this_sandbox,
    r"-m pip list": list,
}


def replay_from(folder):
    """From here on, `subprocess.run` keeps such commands' results in this folder."""
    really_run = subprocess.run

    def run(command, **options):
        words = [] if isinstance(command, str) else list(map(str, command))
        inputs = next(
            (of for each, of in _INPUTS.items() if re.search(each, " ".join(words))), None
        )
        if not (inputs and options.get("capture_output")) or options.get("cwd"):
            return really_run(command, **options)
        as_text = bool(options.get("text") or options.get("encoding"))
        key = repr((words[0], list(inputs(words)), options.get("input"), as_text))
        record = Path(folder, hashlib.sha256(key.encode()).hexdigest())
        outputs = [Path(words[-1])] if words[-2] == "--output-file" else []
        if record.exists():
            result, contents = pickle.loads(record.read_bytes())
            for file, content in zip(outputs, contents, strict=True):
                file.write_bytes(content)
            return result
        result = really_run(command, **options)
        if result.returncode == 0:
            with tempfile.NamedTemporaryFile(dir=folder, delete=False) as draft:
                pickle.dump((result, [file.read_bytes() for file in outputs]), draft)
            Path(draft.name).replace(record)
        return result

    subprocess.run = run
