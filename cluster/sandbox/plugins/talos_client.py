"""How the Talos plugin reaches a node, and how long it keeps trying."""

import re
import subprocess
import tempfile
import time
from pathlib import Path

from cluster.sandbox.plugins.base import PluginError, Props
from cluster.sandbox.plugins.talos_configuration import talosconfig
from cluster.sandbox.talos.talosctl import talosctl

_DEFAULT_TIMEOUT = "10m"
_UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_DURATION_PART = r"(\d+(?:\.\d+)?)(ms|h|m|s)"
_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.25, 3


def seconds(duration: str) -> float:
    if not re.fullmatch(f"({_DURATION_PART})+", duration):
        raise PluginError(f'"{duration}" must be a string containing a duration, such as "30s"')
    parts = re.findall(_DURATION_PART, duration)
    return sum(float(amount) * _UNIT_SECONDS[unit] for amount, unit in parts)


class NodeClient:
    def __init__(self, inputs: Props, operation: str) -> None:
        self._credentials = inputs.get("clientConfiguration") or inputs["clientConfigurationWo"]
        self._node = inputs["node"]
        self._endpoint = inputs.get("endpoint") or self._node
        timeout = (inputs.get("timeouts") or {}).get(operation) or _DEFAULT_TIMEOUT
        self._deadline = time.monotonic() + seconds(timeout)

    def once(self, *command: str, config: str = "") -> subprocess.CompletedProcess[str]:
        """A config goes to whoever answers without authentication, if anybody does."""
        try:
            with tempfile.TemporaryDirectory() as folder:
                path = Path(folder, "talosconfig")
                path.write_text(talosconfig("dynamic", self._credentials, {}))
                command = (*command, f"--talosconfig={path}", f"--endpoints={self._endpoint}")
                if config:
                    result = self._run(config, *command, "--insecure", f"--nodes={self._endpoint}")
                    if not (result.returncode and "code = Unavailable" in result.stderr):
                        return result
                return self._run(config, *command, f"--nodes={self._node}")
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(command, 1, "", "context deadline exceeded")

    def until_done(self, failure: str, *command: str, config: str = "") -> str:
        """Only InvalidArgument ends the attempts early. Even AlreadyExists is tried again."""
        pause = _FIRST_PAUSE_SECONDS
        while (result := self.once(*command, config=config)).returncode:
            if (
                "code = InvalidArgument" in result.stderr
                or time.monotonic() + pause > self._deadline
            ):
                raise PluginError(f"{failure}: {result.stderr.strip()}")
            time.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE_SECONDS)
        return result.stdout

    def _run(self, config: str, *command: str) -> subprocess.CompletedProcess[str]:
        # The last attempt gets long enough to say what is wrong.
        return talosctl(*command, stdin=config, timeout=max(self._deadline - time.monotonic(), 10))
