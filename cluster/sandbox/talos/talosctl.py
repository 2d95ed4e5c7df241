"""The real talosctl, which the sandbox asks whatever it should not answer itself."""

import functools
import re
import subprocess

Minor = tuple[int, int]


def minor_of(version: str) -> Minor:
    found = re.search(r"(\d+)\.(\d+)", version)
    if not found:
        raise ValueError(f"error parsing version {version!r}")
    return int(found[1]), int(found[2])


def talosctl(
    *arguments: str, stdin: str = "", timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    return subprocess.run(
        ["talosctl", *arguments], input=stdin, capture_output=True, text=True, timeout=timeout
    )


@functools.cache
def talosctl_minor() -> Minor:
    return minor_of(talosctl("version", "--client", "--short").stdout)
